"""The summary of a whole log, gathered as its containers stream by."""

from collections import Counter
from collections.abc import Iterable, Iterator

from rep.base.text import count
from rep.lager.timeline.model import Container, Phase

_LONGEST_KEPT = 5


class Summary:
    """Counts containers by outcome, and keeps the longest phases."""

    def __init__(self) -> None:
        self.outcomes: Counter[str] = Counter()
        self.routine = 0
        self.longest: list[tuple[Phase, Container]] = []

    def notable(self, containers: Iterable[Container], *, every: bool) -> Iterator[Container]:
        """Counts all containers, and yields those that are not routine, or with `every`, all."""
        for container in containers:
            if container.is_routine and not every:
                self.routine += 1
                continue
            self.outcomes[container.outcome] += 1
            self.longest += [(phase, container) for phase in container.awaited()]
            self.longest.sort(key=lambda pair: -pair[0].duration_ns)
            del self.longest[_LONGEST_KEPT:]
            yield container

    def totals(self) -> str:
        """Returns the counts as text, such as `3 containers: 2 completed, 1 failed.`"""
        total = self.outcomes.total()
        outcomes = ", ".join(f"{n:,} {name}" for name, n in self.outcomes.most_common())
        text = f"{count(total, 'container')}: {outcomes}." if total else "No container started."
        if self.routine:
            text += f" Not shown: {self.routine:,} that only went on running."
        return text
