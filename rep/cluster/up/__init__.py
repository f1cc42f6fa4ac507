"""`rep up`: cells, an auctioneer and the embedded BBS in one process."""
