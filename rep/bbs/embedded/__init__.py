"""A BBS inside the agent's own process. Start at `bbs`, which puts these parts together.

- Records: `task_records`, `desired_records` and `actual_records`, whose changes are `events`.
- State machines, with no I/O: `task_rules` and `lrp_rules`.
- Operations: `tasks`, `lrps` (what clients ask) and `reports` (what cells say).
- Keeping LRPs running: `instances` and `rolls` decide, and `transitions` and `stops` act.
- `trials` keeps the last good version serving, and `order` makes work wait for what it needs.
- `backlog` spreads a change to many instances over turns of the event loop.
- `convergence` repairs what was lost, and `server` is Diego's protobuf API.
"""
