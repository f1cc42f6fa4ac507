"""A real cell for your tests. Installing rep also installs the `rep_cell` pytest fixture."""

from rep.testing.assertions import assert_conforms
from rep.testing.cell import RepCell

__all__ = ["RepCell", "assert_conforms"]
