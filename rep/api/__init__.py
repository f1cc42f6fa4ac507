"""The JSON API under `/api`, its OpenAPI document, and the dashboard.

Start at `routes`, which lists the routes of a cluster; `single_cell` has those of `rep serve`.
Most other modules serve one group of routes, and `replies` has what they share. `census` and
`history` follow the BBS's events, so that statuses and timelines are cheap to read.
The bodies of requests and replies are in `rep.model.api`.
"""
