"""Fetches the state of every cell, at the start of an auction."""

import asyncio
from collections.abc import Awaitable, Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from msgspec.structs import replace

from rep.bbs.clients import CellClient, CellUnreachableError
from rep.model.auction import CellState, Item, Resources

T = TypeVar("T")

_TRIES = 4
_CALLS_PER_SLICE = 16


@dataclass(slots=True)
class CellStates:
    """What the cells reported, in order of cell id."""

    by_id: dict[str, CellState] = field(default_factory=dict)
    """The state of every cell that answered. An evacuating one still holds its ports."""
    excluded: dict[str, str] = field(default_factory=dict)
    """The cells that take no work, each with the reason."""

    @property
    def size(self) -> int:
        return sum(1 + len(state.lrps) + len(state.tasks) for state in self.by_id.values())

    @property
    def usable(self) -> list[str]:
        return [cell_id for cell_id in self.by_id if cell_id not in self.excluded]

    @property
    def complete(self) -> bool:
        """Whether every cell answered."""
        return all(cell_id in self.by_id for cell_id in self.excluded)

    def without(self, work: Container[tuple[str, bool]]) -> "CellStates":
        """Returns the states as if some work had gone, given as `(guid, is_task)` pairs."""
        states = {cell_id: _without(state, work) for cell_id, state in self.by_id.items()}
        return CellStates(states, self.excluded)


async def fetch_cell_states(client: CellClient, cells: Mapping[str, object]) -> CellStates:
    """Asks every cell, and tries again a few times if some did not answer and none is usable."""
    for _ in range(_TRIES):
        found = await _ask(client, sorted(cells))
        if found.complete or found.usable:
            break
    return found


async def for_each(
    items: Iterable[T],
    call: Callable[[T], Awaitable[None]],
    effort: Callable[[T], float] = lambda _: 1,
) -> None:
    """Runs `call` on all items concurrently.

    The calls start in batches, so that those which never wait cannot hold the event loop. `effort`
    says for how many ordinary calls an item counts.
    """

    async def run(item: T) -> None:
        await call(item)

    async with asyncio.TaskGroup() as group:
        spent = 0.0
        for item in items:
            group.create_task(run(item))
            if (spent := spent + effort(item)) >= _CALLS_PER_SLICE:
                spent = 0
                await asyncio.sleep(0)


def _without(state: CellState, work: Container[tuple[str, bool]]) -> CellState:
    gone: list[Item] = [lrp for lrp in state.lrps if (lrp.process_guid, False) in work]
    gone += [task for task in state.tasks if (task.guid, True) in work]
    free, guids = state.available_resources, {item.guid for item in gone}
    return replace(
        state,
        lrps=[lrp for lrp in state.lrps if lrp.guid not in guids],
        tasks=[task for task in state.tasks if task.guid not in guids],
        available_resources=Resources(
            free.memory_mb + sum(item.memory_mb for item in gone),
            free.disk_mb + sum(item.disk_mb for item in gone),
            free.containers + len(gone),
        ),
    )


async def _ask(client: CellClient, cell_ids: list[str]) -> CellStates:
    answers: dict[str, CellState | str] = dict.fromkeys(cell_ids, "")

    async def ask(cell_id: str) -> None:
        try:
            answers[cell_id] = await client.state(cell_id)
        except CellUnreachableError as error:
            answers[cell_id] = f"unreachable: {error}"

    await for_each(cell_ids, ask)
    found = CellStates()
    for cell_id, answer in answers.items():
        if isinstance(answer, str):
            found.excluded[cell_id] = answer
        elif answer.cell_id not in ("", cell_id):
            found.excluded[cell_id] = f'answers as "{answer.cell_id}"'
        else:
            found.by_id[cell_id] = answer
            if answer.evacuating:
                found.excluded[cell_id] = "evacuating"
    return found
