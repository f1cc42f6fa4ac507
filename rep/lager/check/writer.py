"""Tells apart the cells whose lines are mixed in one log."""

from collections.abc import Iterable
from dataclasses import dataclass, field


@dataclass(eq=False, slots=True)
class Writer:
    """What is known of whoever wrote the lines that share a prefix and a source: usually a cell."""

    first_line: int = 1
    run: int = 0
    """How many start-ups have been seen."""
    merged: bool = False
    """It has turned out to be several cells, so session ids and task guids may collide."""
    vocabularies: set[str] = field(default_factory=set)
    unplaced: set[int] = field(default_factory=set)
    """The edges of lines that could not be placed in their session, and so may seem absent."""
    illegible: bool = False
    """A line has lost its message, so any line may seem absent."""

    def may_lack(self, edge: int) -> bool:
        """Whether a line of this edge may be in the log, although it was not placed."""
        return self.illegible or edge in self.unplaced

    def excuse(self, edges: Iterable[int], *, has_triggers: bool) -> None:
        """Allows for a line that has lost its data."""
        self.unplaced.update(edges)
        # Its container's state is now as uncertain as in a log of several cells.
        self.merged = self.merged or has_triggers

    @property
    def one_cell_premise(self) -> object:
        """The premise, for `Findings.hold`, that this writer is a single cell."""
        return self, "one cell"

    @property
    def of_2024_premise(self) -> object:
        """The premise, for `Findings.hold`, that this writer uses the vocabulary of 2024."""
        return self, "2024"
