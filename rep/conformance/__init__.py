"""`rep conformance`: plays trials against an auctioneer, and judges what it asks of the cells.

Start at `trials`, which lists them. `bench` runs the cluster and gives each trial its fleet, `play`
is what a trial can do and expect, and `tap` records the auctioneer's requests.
"""
