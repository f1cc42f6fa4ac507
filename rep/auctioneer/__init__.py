"""The scheduler of `rep up`: picks a cell for each task and each instance of an LRP.

An LRP is a long-running process, and a cell is a machine that runs containers. Work is placed as
Diego places it, with placement rules, plug-ins and explanations on top.

Start at `auctioneer`, which decides when to hold an auction: one round of scheduling. It fetches
the `cell_states`, turns unplaced work into `jobs`, has an `auction` assign them to the cells of a
`fleet`, and sends the cells their work in `commit`. A cell is picked by `evaluation`, which checks
the `criteria` on every cell, or by `ranking`, its fast equivalent. Both score with `diego`.
`history` keeps the outcomes, from which `queries` and `explanations` say why.
"""
