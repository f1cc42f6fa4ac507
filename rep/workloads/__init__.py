"""Workload files: what `rep apply` and `rep plan` read, and what `rep run` makes of its flags."""
