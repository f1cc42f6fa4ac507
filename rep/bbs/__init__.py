"""The BBS: Diego's database of the work that should run, and of what is running.

Start at `protocol`, the calls that a cell makes. `embedded` is a BBS inside this process, `remote`
is the client of a real one, and `wire` is the protobuf that both speak. `clients` has the calls to
cells and to an auctioneer.
"""
