"""`depends_on`: the workloads that must be ready before another starts.

The names travel in a definition's `network.properties`, with commas between them.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from msgspec import Struct

from rep.base.errors import RepError
from rep.model.definitions import Definition
from rep.model.status import Status

DEPENDS_ON_PROPERTY = "rep.depends_on"
MAX_DEPENDENCIES = 100

_CIRCLE_SHOWN = 10


class Awaited(Struct, frozen=True):
    """A workload that another is waiting for."""

    name: str
    status: Status | None
    """Null if there is no such workload."""
    stuck: bool
    """Whether it has failed, has no cell, is stopped or is missing."""


class DependencyError(RepError):
    """The `depends_on` of `workload` can never be met."""

    def __init__(self, workload: str, why: str) -> None:
        super().__init__(f"depends_on: {why}")
        self.workload = workload


def depends_on(definition: Definition) -> tuple[str, ...]:
    text = definition.network.properties.get(DEPENDS_ON_PROPERTY) if definition.network else None
    return tuple(dict.fromkeys(text.split(",", MAX_DEPENDENCIES))) if text else ()


def check_dependencies(
    wanted: Mapping[str, Sequence[str]],
    existing: Callable[[str], Sequence[str] | None],
    hint: Callable[[str], str] = lambda _: "",
) -> None:
    """Raises `DependencyError` if the `wanted` workloads name an unknown one, or close a circle.

    `existing` gives the dependencies of any other workload, or None if there is no such one.
    """
    graph = dict(wanted)
    for workload, names in wanted.items():
        for name in names:
            if name not in graph:
                if (found := existing(name)) is None:
                    why = f'there is no workload "{name[:300]}"{hint(name)}'
                    raise DependencyError(workload, why)
                graph[name] = found
    unread = [name for names in graph.values() for name in names]
    while unread:
        if (name := unread.pop()) not in graph:
            graph[name] = existing(name) or ()
            unread += graph[name]
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        circle = error.args[1][::-1]
        blamed = next((name for name in circle if name in wanted), next(iter(wanted)))
        shown = [*circle[:_CIRCLE_SHOWN], "..."] if len(circle) > _CIRCLE_SHOWN else circle
        raise DependencyError(blamed, f"goes in a circle: {' -> '.join(shown)}") from None


def dependencies_first(wanted: Mapping[str, Sequence[str]]) -> list[str]:
    """Lists the workloads in their own order, but with each one's dependencies moved before it."""
    ordered: dict[str, None] = {}
    entered: set[str] = set()
    stack = list(reversed(list(wanted)))
    while stack:
        if (name := stack[-1]) in entered:
            ordered[stack.pop()] = None
        else:
            entered.add(name)
            stack += (each for each in reversed(wanted[name]) if each in wanted)
    return list(ordered)


def waiting_words(awaited: Iterable[Awaited]) -> str:
    """Says what a workload waits for, as in `waiting for db (starting)`."""
    return "waiting for " + ", ".join(f"{a.name} ({a.status or 'removed'})" for a in awaited)
