"""Records each `/work` item in the embedded BBS, so that curl is all the auctioneer one needs."""

import asyncio
from collections import deque
from contextlib import suppress
from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from rep.base.clock import Clock
from rep.base.pacing import paced
from rep.bbs.embedded.bbs import EmbeddedBBS
from rep.bbs.errors import RefusedError
from rep.config.definitions import Defaults, read_definition
from rep.executor.container import State
from rep.executor.executor import Executor
from rep.model.api import Verdict
from rep.model.auction import Item, LRPItem, TaskItem, Work
from rep.model.config import Config
from rep.model.definitions import DesiredLRP
from rep.model.records import ActualLRP, ActualLRPState, Task
from rep.model.validation import InvalidDefinitionError
from rep.output.store import OutputStore

MAX_VERDICTS = 1000
_MAX_TEXT = 300
_DESTROY_ALLOWANCE_S = 5


class WorkLog:
    """What `/api/work` shows."""

    def __init__(self, clock: Clock) -> None:
        self.verdicts: deque[Verdict] = deque(maxlen=MAX_VERDICTS)
        self._clock = clock

    def note(self, item: Item, reason: str, cell_id: str) -> None:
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


class RecordingAdmission:
    """For work that the BBS knows before the cell does. It only takes notes."""

    def __init__(self, *, output: OutputStore, log: WorkLog, cell_id: str = "") -> None:
        self._output = output
        self._log = log
        self._cell_id = cell_id

    async def prepare(self, work: Work, executor: Executor) -> Work:
        refuse_definitions(work)
        return work

    def objection(self, item: Item) -> str:
        return ""

    def accepted(self, item: Item) -> None:
        self._output.open(item.guid, alias=item.process_guid if isinstance(item, LRPItem) else "")
        self._log.note(item, "", self._cell_id)

    def withdrawn(self, item: Item, reason: str) -> None:
        self._log.note(item, reason, self._cell_id)

    def refused(self, item: Item, reason: str) -> None:
        self._log.note(item, reason, self._cell_id)

    def cancel_task(self, guid: str) -> None:
        pass


class EmbeddedAdmission(RecordingAdmission):
    def __init__(
        self,
        config: Config,
        *,
        bbs: EmbeddedBBS,
        output: OutputStore,
        log: WorkLog,
        defaults: Defaults,
        cell_id: str = "",
    ) -> None:
        super().__init__(output=output, log=log, cell_id=cell_id)
        self._bbs = bbs
        self._defaults = defaults
        self._patience_s = config.graceful_shutdown_interval + _DESTROY_ALLOWANCE_S

    async def prepare(self, work: Work, executor: Executor) -> Work:
        async for i, task in paced(enumerate(work.tasks or ())):
            if task.definition is not UNSET:
                read_definition(task.definition, Task, where=f"Tasks[{i}].definition")
        work = replace(work, lrps=work.lrps and await _share_definitions(work.lrps))
        # An outcome is reported before its container is destroyed, so a caller who posts the
        # same work again as soon as it sees the outcome would otherwise be refused.
        with suppress(TimeoutError):
            async with asyncio.timeout(self._patience_s):
                for item in (*(work.lrps or ()), *(work.tasks or ())):
                    old = executor.find(self._container_of(item))
                    if old and (old.stopped or old.deleting or old.state is State.COMPLETED):
                        await executor.wait_gone(old.guid)
        return work

    def objection(self, item: Item) -> str:
        actual = self._actual(item) if isinstance(item, LRPItem) else None
        if actual and actual.state is not ActualLRPState.CRASHED:
            return f"index {actual.index} of {actual.process_guid} is already on this cell"
        return ""

    def accepted(self, item: Item) -> None:
        if isinstance(item, TaskItem):
            task = self._defaults.task
            if item.definition is not UNSET:
                task = read_definition(item.definition, Task)
            self._bbs.desire_task(replace(task, task_guid=item.guid, **_from_item(item, task)))
        else:
            desired = self._desired(item)
            fields = _from_item(item, desired)
            desired = replace(desired, process_guid=item.process_guid, **fields)
            self._bbs.desire_instance(desired, item.index)
        super().accepted(item)

    def withdrawn(self, item: Item, reason: str) -> None:
        self._bbs.withdraw(item, reason)
        super().withdrawn(item, reason)

    def cancel_task(self, guid: str) -> None:
        with suppress(RefusedError):  # Unknown or finished: the route answers 202 all the same.
            self._bbs.cancel_task(guid)

    def _desired(self, item: LRPItem) -> DesiredLRP:
        if item.definition is not UNSET:
            return read_definition(item.definition, DesiredLRP)
        siblings = self._bbs.actuals.get(item.process_guid, {}).values()
        if any(actual.state is not ActualLRPState.CRASHED for actual in siblings):
            return self._bbs.desired[item.process_guid]
        return self._defaults.lrp

    def _actual(self, item: LRPItem) -> ActualLRP | None:
        return self._bbs.actuals.get(item.process_guid, {}).get(item.index)

    def _container_of(self, item: Item) -> str:
        if isinstance(item, TaskItem):
            return item.guid
        actual = self._actual(item)
        return actual.instance_guid if actual else ""


def refuse_definitions(work: Work) -> None:
    if any(item.definition is not UNSET for item in (*(work.lrps or ()), *(work.tasks or ()))):
        raise InvalidDefinitionError(
            "definition: this cell takes definitions from its BBS; desire the work there"
        )


async def _share_definitions(lrps: list[LRPItem]) -> list[LRPItem]:
    """A process has one definition, whichever of its items brings it."""
    found: dict[str, dict[str, Any]] = {}
    async for i, lrp in paced(enumerate(lrps)):
        if lrp.definition is not UNSET:
            where = f"LRPs[{i}].definition"
            read_definition(lrp.definition, DesiredLRP, where=where)
            if found.setdefault(lrp.process_guid, lrp.definition) != lrp.definition:
                raise InvalidDefinitionError(
                    f"{where}: differs from an earlier one with the same process_guid"
                )
    return [replace(lrp, definition=found.get(lrp.process_guid, UNSET)) for lrp in lrps]


def _from_item(item: Item, definition: Task | DesiredLRP) -> dict[str, Any]:
    return {
        "domain": item.domain,
        "rootfs": item.rootfs or definition.rootfs,
        "memory_mb": item.memory_mb,
        "disk_mb": item.disk_mb,
        "max_pids": item.max_pids,
        "placement_tags": item.placement_tags or (),
    }
