"""Makes the reproducible logs of `rep lager generate`: the real cell, simulated in virtual time.

Start at `stage`, which sets the cell up. `scripts` holds the scenarios, and `auctioneer` sends
their work to the cell.
"""
