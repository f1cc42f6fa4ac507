"""Tells apart the cells whose lines are mixed in one log."""

from dataclasses import dataclass, field


@dataclass(eq=False, slots=True)
class Writer:
    """What is known of whoever wrote the lines that share a prefix and a source: usually a cell."""

    run: int = 0
    """How many start-ups have been seen."""
    merged: bool = False
    """It has turned out to be several cells, so session ids and task guids may collide."""
    vocabularies: set[str] = field(default_factory=set)
    unplaced: set[int] = field(default_factory=set)
    """The edges of lines that could not be placed in their session, and so may seem absent."""

    @property
    def one_cell_premise(self) -> object:
        """The premise, for `Findings.hold`, that this writer is a single cell."""
        return self, "one cell"

    @property
    def of_2024_premise(self) -> object:
        """The premise, for `Findings.hold`, that this writer uses the vocabulary of 2024."""
        return self, "2024"
