"""`rep simulate`: the real cells, BBS and auctioneer, in virtual time, from a seed."""
