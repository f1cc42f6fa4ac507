"""Diego's rep itself: takes work from an auctioneer, and keeps the BBS informed of it.

The BBS is Diego's database of work. A task runs once; an LRP (long-running process) has instances
that are kept running. Start at `cell.Cell`. A task goes this way:

1. `POST /work` reaches `routes`, `requests` and `allocation`, which reserves its resources.
2. `events` hears of the reservation and queues one of `operations`, as it will for each change.
3. That calls `task_processor`, which fetches the definition and has `rep.executor` run it.
4. Once it has completed, `task_processor` reports the outcome and deletes the container.

An instance goes the same way through `lrp_processor`. `bulker` repairs whatever was missed.
"""
