"""The embedded BBS's records, and the `BBS` protocol over them."""

import random
from collections import OrderedDict
from typing import Self

from msgspec.structs import replace

from rep.base.clock import Clock
from rep.bbs.embedded import lrp_rules, task_rules
from rep.bbs.errors import ResourceNotFoundError
from rep.lager.logger import Logger
from rep.model.definitions import DesiredLRP, ModificationTag
from rep.model.guids import new_guid
from rep.model.records import (
    ActualLRP,
    ActualLRPInstanceKey,
    ActualLRPKey,
    ActualLRPStart,
    ActualLRPState,
    Task,
    TaskState,
)

KEEP_FINISHED_NS = 3600 * 10**9
MAX_FINISHED = 10_000
PENDING_LIMIT_NS = 30 * 60 * 10**9


class EmbeddedBBS:
    def __init__(self, *, clock: Clock, rng: random.Random) -> None:
        self._clock = clock
        self._rng = rng
        self.tasks: dict[str, Task] = {}
        self.desired: dict[str, DesiredLRP] = {}
        self.actuals: dict[str, dict[int, ActualLRP]] = {}
        # When each finished task, and each LRP with no records left, got so. Oldest first.
        self._finished: OrderedDict[str, int] = OrderedDict()
        self._vacated: OrderedDict[str, int] = OrderedDict()

    def desire_task(self, task: Task) -> None:
        """Replaces a finished task. One that was rejected keeps its count."""
        now_ns = self._clock()
        task = replace(task, state=TaskState.PENDING, created_at=now_ns, updated_at=now_ns)
        if (old := self.tasks.get(task.task_guid)) and old.state is TaskState.PENDING:
            task = replace(
                task, rejection_count=old.rejection_count, rejection_reason=old.rejection_reason
            )
        self._finished.pop(task.task_guid, None)
        self.tasks[task.task_guid] = task

    def cancel_task(self, guid: str) -> None:
        self._put_task(task_rules.fail(self._task(guid), "task was cancelled", self._clock()))

    def desire_instance(self, desired: DesiredLRP, index: int) -> None:
        """Records that one instance, and none of the others that `desired` may count."""
        guid = desired.process_guid
        old = self.desired.get(guid)
        self.desired[guid] = replace(
            desired,
            instances=max(index + 1, old.instances if old else 0),
            modification_tag=self._new_tag(),
        )
        self._vacated.pop(guid, None)
        key = ActualLRPKey(guid, index, desired.domain)
        actual = self.actuals.get(guid, {}).get(index) or self._new_actual(key)
        self._put_actual(lrp_rules.unclaim(replace(actual, domain=key.domain), self._clock()))

    def converge(self) -> None:
        """Fails tasks that nobody posts again, and forgets what ended long ago."""
        now_ns = self._clock()
        for task in list(self.tasks.values()):
            if task.state is TaskState.PENDING and now_ns - task.created_at > PENDING_LIMIT_NS:
                self._put_task(task_rules.fail(task, "not started within time limit", now_ns))
        self._forget_old()

    def clear(self) -> None:
        for records in (self.tasks, self.desired, self.actuals, self._finished, self._vacated):
            records.clear()

    def caller(self, logger: Logger, trace_id: str = "") -> Self:
        return self

    async def tasks_on(self, cell_id: str) -> list[Task]:
        return [task for task in self.tasks.values() if task.cell_id == cell_id]

    async def task(self, guid: str) -> Task:
        return self._task(guid)

    async def start_task(self, guid: str, cell_id: str) -> bool:
        before = self._task(guid)
        self._put_task(task_rules.start(before, cell_id, self._clock()))
        return before.state is TaskState.PENDING

    async def complete_task(
        self, guid: str, cell_id: str, *, failure_reason: str = "", result: str = ""
    ) -> None:
        task = task_rules.complete(
            self._task(guid), cell_id, self._clock(), failure_reason=failure_reason, result=result
        )
        self._put_task(task)

    async def reject_task(self, guid: str, reason: str) -> None:
        self._put_task(task_rules.reject(self._task(guid), reason, self._clock()))

    async def desired_lrp(self, process_guid: str) -> DesiredLRP:
        if process_guid not in self.desired:
            raise ResourceNotFoundError
        return self.desired[process_guid]

    async def actual_lrps_on(self, cell_id: str) -> list[ActualLRP]:
        everywhere = (each for indexes in self.actuals.values() for each in indexes.values())
        return [actual for actual in everywhere if actual.cell_id == cell_id]

    async def claim_actual_lrp(self, key: ActualLRPKey, instance: ActualLRPInstanceKey) -> None:
        self._put_actual(lrp_rules.claim(self._actual(key), instance, self._clock()))

    async def start_actual_lrp(
        self, key: ActualLRPKey, instance: ActualLRPInstanceKey, start: ActualLRPStart
    ) -> None:
        actual = self.actuals.get(key.process_guid, {}).get(key.index) or self._new_actual(key)
        self._put_actual(lrp_rules.start(actual, instance, start, self._clock()))

    async def crash_actual_lrp(
        self, key: ActualLRPKey, instance: ActualLRPInstanceKey, reason: str
    ) -> None:
        self._put_actual(lrp_rules.crash(self._actual(key), instance, reason, self._clock()))

    async def remove_actual_lrp(self, key: ActualLRPKey, instance: ActualLRPInstanceKey) -> None:
        actual = self._actual(key)
        # An instance that was stopped before its claim has no other way to withdraw.
        if actual.instance_key != instance and actual.state is not ActualLRPState.UNCLAIMED:
            raise ResourceNotFoundError
        indexes = self.actuals[key.process_guid]
        del indexes[key.index]
        if not indexes:
            del self.actuals[key.process_guid]
            self._vacated[key.process_guid] = self._clock()
            self._forget_old()

    # With no auctioneer there is nowhere to evacuate to, so a running instance keeps its place.

    async def evacuate_claimed_actual_lrp(
        self, key: ActualLRPKey, instance: ActualLRPInstanceKey
    ) -> None:
        if (actual := self._actual(key)).instance_key == instance:
            self._put_actual(lrp_rules.unclaim(actual, self._clock()))

    async def evacuate_running_actual_lrp(
        self, key: ActualLRPKey, instance: ActualLRPInstanceKey, start: ActualLRPStart
    ) -> bool:
        await self.start_actual_lrp(key, instance, start)
        return True

    evacuate_stopped_actual_lrp = remove_evacuating_actual_lrp = remove_actual_lrp
    evacuate_crashed_actual_lrp = crash_actual_lrp

    def _task(self, guid: str) -> Task:
        if guid not in self.tasks:
            raise ResourceNotFoundError
        return self.tasks[guid]

    def _put_task(self, task: Task) -> None:
        self.tasks[task.task_guid] = task
        if task.state is TaskState.COMPLETED:
            self._finished[task.task_guid] = task.first_completed_at
            self._forget_old()

    def _actual(self, key: ActualLRPKey) -> ActualLRP:
        if (actual := self.actuals.get(key.process_guid, {}).get(key.index)) is None:
            raise ResourceNotFoundError
        return actual

    def _put_actual(self, actual: ActualLRP) -> None:
        self.actuals.setdefault(actual.process_guid, {})[actual.index] = actual

    def _new_actual(self, key: ActualLRPKey) -> ActualLRP:
        return ActualLRP(
            process_guid=key.process_guid,
            index=key.index,
            domain=key.domain,
            since=self._clock(),
            modification_tag=self._new_tag(),
        )

    def _new_tag(self) -> ModificationTag:
        return ModificationTag(epoch=new_guid(self._rng))

    def _forget_old(self) -> None:
        for guid in self._take_expired(self._finished):
            del self.tasks[guid]
        for guid in self._take_expired(self._vacated):
            self.desired.pop(guid, None)

    def _take_expired(self, ended: OrderedDict[str, int]) -> list[str]:
        cutoff_ns = self._clock() - KEEP_FINISHED_NS
        expired = []
        while ended and (len(ended) > MAX_FINISHED or next(iter(ended.values())) < cutoff_ns):
            expired.append(ended.popitem(last=False)[0])
        return expired
