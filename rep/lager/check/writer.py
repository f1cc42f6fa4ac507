"""What is known of whoever wrote the lines that share a prefix and a source."""

from dataclasses import dataclass, field


@dataclass(eq=False, slots=True)
class Writer:
    run: int = 0
    """How many start-ups have been seen."""
    merged: bool = False
    """It has turned out to be several cells, so session ids and task guids may collide."""
    vocabularies: set[str] = field(default_factory=set)
    lost: set[int] = field(default_factory=set)
    """The edges of lines that could not be placed in their session, and so may seem absent."""

    @property
    def is_one_cell(self) -> object:
        """A premise for `Findings.hold`."""
        return self, "one cell"

    @property
    def is_of_2024(self) -> object:
        """A premise for `Findings.hold`."""
        return self, "2024"
