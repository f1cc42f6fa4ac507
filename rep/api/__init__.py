"""The JSON API under `/api`, its OpenAPI document, and the dashboard.

Start at `routes`, which lists the routes of a cluster; `single_cell` has those of `rep serve`.
Each other module serves one group of them, and `replies` has what they share.
"""
