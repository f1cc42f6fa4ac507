"""Lets an auctioneer in another process place a simulation's work, over real sockets.

`endpoint` holds the ports that it calls, and `auctions` keeps virtual time still while it works.
"""
