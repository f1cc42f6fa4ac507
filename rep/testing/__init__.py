"""A real cell or cluster for your tests, also as the fixtures `rep_cell` and `rep_cluster`.

Start with `RepCell` for one cell, or `RepCluster` for all that `rep up` runs.
`assert_conforms` checks a log, and the fixture `generate_log` generates one.
`RepConformance` puts an auctioneer on trial.
"""

from rep.testing.assertions import assert_conforms
from rep.testing.cell import RepCell
from rep.testing.cluster import RepCluster
from rep.testing.conformance import RepConformance

__all__ = ["RepCell", "RepCluster", "RepConformance", "assert_conforms"]
