"""Diego's vocabulary as typed values, with Go-compatible JSON. Nothing here does I/O.

A *cell* is a machine that runs containers. A *task* runs once. An *LRP* (long-running process) is
kept running, as numbered instances. The *BBS* is the database of both, and the *auctioneer* picks
the cell for each. "cfdot's JSON" is the form that Diego's command-line client prints.

Start at `definitions` (what to run) and `records` (what became of it). `auction` has the bodies of
a cell's routes, `api` those of `/api`, and `config` the settings. `gojson` reads and writes JSON as
Go does.
"""
