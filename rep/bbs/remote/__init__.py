"""The clients of a real Diego: of its BBS, its auctioneer, and Locket, its registry of cells.

Start at `client`, which is the `BBS` protocol. `presence` keeps a cell registered in Locket.
"""
