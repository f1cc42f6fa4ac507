"""Admits `/work` items under the embedded BBS.

A "bare" BBS has no auctioneer: users post to `/work` themselves, with curl if they like.
"""

import asyncio
from collections import deque
from contextlib import suppress
from copy import copy
from typing import Any, NamedTuple, Self

from msgspec import UNSET
from msgspec.structs import replace

from rep.base.clock import Clock
from rep.base.pacing import paced
from rep.bbs.embedded import events
from rep.bbs.embedded.bbs import EmbeddedBBS
from rep.bbs.errors import RefusedError
from rep.cell.admission import Admission
from rep.config.definitions import Defaults, DefinitionReader
from rep.executor.container import State
from rep.executor.executor import Executor
from rep.model.api import Verdict
from rep.model.auction import Item, LRPItem, TaskItem, Work
from rep.model.config import Config
from rep.model.definitions import DesiredLRP
from rep.model.records import ActualLRP, ActualLRPState, Task, TaskState
from rep.model.validation import InvalidDefinitionError
from rep.output.store import OutputStore

MAX_VERDICTS = 1000
_MAX_TEXT = 300
_DESTROY_ALLOWANCE_S = 5
_CREATIONS = events.TaskCreated | events.DesiredLRPCreated

_Key = tuple[str, int | None]
"""A task's guid and None, or an LRP's process guid and an index."""


class WorkLog:
    """What became of the latest `/work` items, for `/api/work`."""

    def __init__(self, clock: Clock) -> None:
        self.verdicts: deque[Verdict] = deque(maxlen=MAX_VERDICTS)
        self._clock = clock

    def note(self, item: Item, reason: str, cell_id: str) -> None:
        """Records an item as accepted, or as refused if there is a `reason`."""
        lrp = item if isinstance(item, LRPItem) else None
        self.verdicts.append(
            Verdict(
                kind="lrp" if lrp else "task",
                guid=(lrp.process_guid if lrp else item.guid)[:_MAX_TEXT],
                index=lrp.index if lrp else None,
                instance_guid=item.guid if lrp and not reason else "",
                accepted=not reason,
                reason=reason[:_MAX_TEXT],
                received_at=self._clock(),
                cell_id=cell_id,
            )
        )


class _Reservation(NamedTuple):
    cell_id: str
    was_desired: bool
    """Whether the BBS had the work before it was posted. If so, a withdrawal leaves it there."""


class EmbeddedAdmission(Admission):
    """Opens each accepted item's output, and notes what became of every item.

    If the BBS is bare, it also creates ("desires") the work there, since no client has.
    """

    def __init__(
        self, config: Config, *, bbs: EmbeddedBBS, output: OutputStore, log: WorkLog
    ) -> None:
        self._bbs = bbs
        self._output = output
        self._log = log
        self._cell_id = ""
        self._defaults = Defaults.of(config)
        self._reader = DefinitionReader()
        self._longest_wait_s = config.graceful_shutdown_interval + _DESTROY_ALLOWANCE_S
        self._reserved: dict[_Key, _Reservation] = {}
        """Under a bare BBS, the cell of each item whose record does not name it yet."""
        bbs.listen(self._on_event, events.Event if bbs.bare else _CREATIONS)

    def for_cell(self, cell_id: str) -> Self:
        """This admission for one cell, sharing its state. A process's only cell has an empty id."""
        other = copy(self)
        other._cell_id = cell_id
        return other

    async def prepare(self, work: Work, executor: Executor) -> Work:
        if not self._bbs.bare:
            return await super().prepare(work, executor)
        async for i, task in paced(enumerate(work.tasks or ())):
            if task.definition is not UNSET:
                self._reader.read(task.definition, Task, where=f"Tasks[{i}].definition")
        work = replace(work, lrps=work.lrps and await _share_definitions(work.lrps, self._reader))
        # An outcome is reported before its container is destroyed, so a caller who posts the
        # same work again as soon as it sees the outcome would otherwise be refused.
        with suppress(TimeoutError):
            async with asyncio.timeout(self._longest_wait_s):
                for item in (*(work.lrps or ()), *(work.tasks or ())):
                    old = executor.find(self._container_of(item))
                    if old and (old.stopped or old.deleting or old.state is State.COMPLETED):
                        await executor.wait_gone(old.guid)
        return work

    def objection(self, item: Item) -> str:
        holder = self._holder(item) if self._bbs.bare else None
        if holder is None:
            return ""
        is_here = self._cell_id in ("", holder)
        if isinstance(item, LRPItem):
            where = "this cell" if is_here else holder
            return f"index {item.index} of {item.process_guid} is already on {where}"
        # On this cell, the ledger refuses it in Diego's words.
        return "" if is_here else f"task {item.guid} is already on {holder}"

    def accepted(self, item: Item) -> None:
        if self._bbs.bare:
            # Only a cluster has routes by which a client could have desired it.
            was_desired = (
                bool(self._cell_id) and item.definition is UNSET and self._is_waiting(item)
            )
            if not was_desired:
                self._desire(item)
            self._reserved[_key(item)] = _Reservation(self._cell_id, was_desired)
        if isinstance(item, LRPItem):
            self._output.open(item.guid, alias=item.process_guid, index=item.index)
        # An auctioneer may send a task twice, or one that has finished. That keeps its output.
        elif item.guid not in self._bbs.tasks or self._is_waiting(item):
            self._output.open(item.guid, cell_id=self._cell_id)
        self._log.note(item, "", self._cell_id)

    def withdrawn(self, item: Item, reason: str) -> None:
        reservation = self._reserved.pop(_key(item), None)
        if self._bbs.bare and not (reservation and reservation.was_desired):
            self._bbs.withdraw(item, reason)
        self.refused(item, reason)

    def refused(self, item: Item, reason: str) -> None:
        self._log.note(item, reason, self._cell_id)

    def interrupted(self, guid: str, reason: str) -> None:
        task = self._bbs.tasks.get(guid)
        if task and task.state is TaskState.RUNNING and self._cell_id in ("", task.cell_id):
            self._bbs.fail_task(guid, reason)

    def cancel_task(self, guid: str) -> None:
        if self._bbs.bare:
            with suppress(RefusedError):  # Unknown or finished: the route answers 202 anyway.
                self._bbs.cancel_task(guid)

    def _on_event(self, event: events.Event) -> None:
        match event:
            case events.TaskCreated(task) if not self._bbs.bare:
                self._output.forget(task.task_guid)  # It was an earlier task's.
            case events.DesiredLRPCreated(desired) if not self._bbs.bare:
                for guid in list(self._output.last_ended(desired.process_guid).values()):
                    self._output.forget(guid)  # It was an earlier LRP's.
            case events.TaskChanged(_, task) | events.TaskRemoved(task):
                self._reserved.pop((task.task_guid, None), None)
            case events.ActualLRPInstanceChanged(_, lrp) | events.ActualLRPInstanceRemoved(lrp):
                self._reserved.pop((lrp.process_guid, lrp.index), None)

    def _holder(self, item: Item) -> str | None:
        """The cell that has this task, or this index of an LRP, already."""
        if isinstance(item, LRPItem):
            if (actual := self._actual(item)) and actual.placed:
                return actual.cell_id
        elif (task := self._bbs.tasks.get(item.guid)) and task.state is TaskState.RUNNING:
            return task.cell_id
        reservation = self._reserved.get(_key(item))
        return reservation.cell_id if reservation else None

    def _is_waiting(self, item: Item) -> bool:
        """Whether the BBS has it, and on no cell."""
        if isinstance(item, LRPItem):
            actual = self._actual(item)
            return actual is not None and actual.state is ActualLRPState.UNCLAIMED
        task = self._bbs.tasks.get(item.guid)
        return task is not None and task.state is TaskState.PENDING

    def _desire(self, item: Item) -> None:
        if isinstance(item, TaskItem):
            task = self._defaults.task
            if item.definition is not UNSET:
                task = self._reader.read(item.definition, Task)
            self._bbs.desire_task(replace(task, task_guid=item.guid, **_from_item(item, task)))
        else:
            desired = self._definition_of(item)
            fields = _from_item(item, desired)
            desired = replace(desired, process_guid=item.process_guid, **fields)
            self._bbs.desire_instance(desired, item.index)

    def _definition_of(self, item: LRPItem) -> DesiredLRP:
        """The item's own definition, or else that of its live siblings, or else the default."""
        if item.definition is not UNSET:
            return self._reader.read(item.definition, DesiredLRP)
        siblings = self._bbs.actuals.get(item.process_guid, {}).values()
        if any(actual.state is not ActualLRPState.CRASHED for actual in siblings):
            return self._bbs.desired[item.process_guid]
        return self._defaults.lrp

    def _actual(self, item: LRPItem) -> ActualLRP | None:
        return self._bbs.actuals.get(item.process_guid, {}).get(item.index)

    def _container_of(self, item: Item) -> str:
        """The guid that an earlier container for this item would have."""
        if isinstance(item, TaskItem):
            return item.guid
        actual = self._actual(item)
        return actual.instance_guid if actual else ""


def _key(item: Item) -> _Key:
    return (item.process_guid, item.index) if isinstance(item, LRPItem) else (item.guid, None)


async def _share_definitions(lrps: list[LRPItem], reader: DefinitionReader) -> list[LRPItem]:
    """Gives every item of an LRP the definition that one of them brings."""
    found: dict[str, dict[str, Any]] = {}
    async for i, lrp in paced(enumerate(lrps)):
        if lrp.definition is not UNSET:
            where = f"LRPs[{i}].definition"
            reader.read(lrp.definition, DesiredLRP, where=where)
            if found.setdefault(lrp.process_guid, lrp.definition) != lrp.definition:
                raise InvalidDefinitionError(
                    f"{where}: differs from an earlier one with the same process_guid"
                )
    return [replace(lrp, definition=found.get(lrp.process_guid, UNSET)) for lrp in lrps]


def _from_item(item: Item, definition: Task | DesiredLRP) -> dict[str, Any]:
    """The fields in which an item overrides its definition."""
    return {
        "domain": item.domain,
        "rootfs": item.rootfs or definition.rootfs,
        "memory_mb": item.memory_mb,
        "disk_mb": item.disk_mb,
        "max_pids": item.max_pids,
        "placement_tags": item.placement_tags or (),
    }
