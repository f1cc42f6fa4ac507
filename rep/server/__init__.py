"""Runs a cell or a cluster on real sockets, a real disk and the real clock.

`cell.serving` is `rep serve`, and `cluster.serving_cluster` is `rep up`.
`footprint` keeps the process of `rep serve` small.
"""
