"""Rebuilds a real fleet, in simulated cells, from what Diego's `cfdot` prints.

`files` reads the two listings, `fleet` checks one against the other and gives the cluster's
settings, and `restore` puts each instance where it was.
"""
