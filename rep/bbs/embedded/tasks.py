"""The operations on tasks, for clients and cells."""

from collections.abc import Iterable
from functools import partial

from msgspec.structs import replace

from rep.base.clock import Clock
from rep.bbs.clients import AuctioneerClient, CellClient
from rep.bbs.embedded import task_rules
from rep.bbs.embedded.auctions import task_item
from rep.bbs.embedded.callbacks import CallbackClient, deliver
from rep.bbs.embedded.order import Order
from rep.bbs.embedded.outbox import Outbox
from rep.bbs.embedded.task_records import TaskRecords
from rep.bbs.reasons import stored_reason
from rep.lager.logger import Logger
from rep.model.cause import Cause
from rep.model.dependencies import depends_on
from rep.model.records import Task, TaskState
from rep.model.retention import take_expired
from rep.model.versions import VersionTag

PENDING_LIMIT_NS = 30 * 60 * 10**9
KICK_NS = 30 * 10**9
"""How long a task may stay unresolved before convergence tries its callback again."""


class Tasks:
    """Takes each task from its submission to its deletion: auction, outcome and callback."""

    def __init__(
        self,
        records: TaskRecords,
        *,
        order: Order,
        clock: Clock,
        logger: Logger,
        auctioneer: AuctioneerClient | None,
        cells: CellClient | None,
        to_cells: Outbox,
        callbacks: CallbackClient | None,
        to_owners: Outbox,
    ) -> None:
        self._records = records
        self._order = order
        self._clock = clock
        self._logger = logger
        self._auctioneer = auctioneer
        self._cells = cells
        self._to_cells = to_cells
        self._callbacks = callbacks
        self._to_owners = to_owners
        self._rejected_this_round: set[str] = set()
        self._spared: set[str] = set()
        """Tasks that have expired, and are kept because another workload depends on them."""

    def desire(self, task: Task, trace_id: str, tag: VersionTag | None = None) -> None:
        """Adds a pending task, in place of any with its guid, and asks for an auction."""
        task = task_rules.pending(task, self._records.all.get(task.task_guid), self._clock())
        self._rejected_this_round.discard(task.task_guid)
        self._spared.discard(task.task_guid)
        self._records.set_tag(task.task_guid, tag)
        self._records.put(task)
        self._auction([task], trace_id)

    def release(self, task: Task) -> None:
        """Asks for the auction of a task that has been waiting for its dependencies."""
        self._auction([task])

    def adopt(self, task: Task, cell_id: str) -> None:
        """Adds a task that runs on a cell already."""
        now_ns = self._clock()
        self._records.put(task_rules.start(task_rules.pending(task, None, now_ns), cell_id, now_ns))

    def cancel(self, guid: str) -> None:
        cell_id = self._records.get(guid).cell_id
        self.fail(guid, "task was cancelled")
        if cell_id and self._cells:
            # If this is lost, the cell's next sync finds the task completed.
            call = partial(self._cells.cancel_task, cell_id, guid)
            self._to_cells.send(cell_id, ("cancel", guid), call)

    def fail(self, guid: str, reason: str) -> None:
        self._put(task_rules.fail(self._records.get(guid), reason, self._clock()))

    def resolving(self, guid: str) -> None:
        self._records.put(task_rules.resolving(self._records.get(guid), self._clock()))

    def delete(self, guid: str) -> None:
        task_rules.require_resolving(self._records.get(guid))
        self._records.delete(guid)

    async def on_cell(self, cell_id: str) -> list[Task]:
        return list(self._records.by_cell.get(cell_id, {}).values())

    async def get(self, guid: str) -> Task:
        return self._records.get(guid)

    async def start(self, guid: str, cell_id: str) -> bool:
        before = self._records.get(guid)
        self._records.put(task_rules.start(before, cell_id, self._clock()))
        return before.state is TaskState.PENDING

    async def complete(
        self,
        guid: str,
        cell_id: str,
        *,
        failure_reason: str = "",
        result: str = "",
        cause: Cause | None = None,
    ) -> None:
        task, now_ns = self._records.get(guid), self._clock()
        task = task_rules.complete(
            task, cell_id, now_ns, failure_reason=failure_reason, result=result
        )
        self._put(replace(task, failure_cause=cause) if cause else task)

    async def reject(self, guid: str, reason: str) -> None:
        """Records a failure to place the task, which fails after too many."""
        task = self._records.get(guid)
        if self._auctioneer and task.state is TaskState.PENDING:
            # Only one rejection counts for each convergence. We auction whenever room appears,
            # and the task must get as long to find some as it would with Diego.
            if guid in self._rejected_this_round:
                if (reason := stored_reason(reason)) != task.rejection_reason:
                    self._put(replace(task, rejection_reason=reason, updated_at=self._clock()))
                return
            self._rejected_this_round.add(guid)
        self._put(task_rules.reject(task, reason, self._clock()))

    def auction_pending(self) -> None:
        self._auction(self._records.pending.values())

    def abandon(self, cell_id: str) -> None:
        """Fails the tasks that were running on a missing cell."""
        for task in list(self._records.by_cell.get(cell_id, {}).values()):
            if task.state is TaskState.RUNNING:
                self.fail(task.task_guid, "cell disappeared before completion")

    def converge(self) -> None:
        now_ns = self._clock()
        self._rejected_this_round.clear()
        for task in list(self._records.pending.values()):
            if now_ns - task.created_at > PENDING_LIMIT_NS and not depends_on(task):
                self.fail(task.task_guid, "not started within time limit")
        self.auction_pending()
        self._forget_old()
        for guid in [each for each in self._spared if not self._order.is_needed(each)]:
            self._spared.remove(guid)
            if guid in self._records.all:
                self._records.delete(guid)
        self.kick(unchanged_ns=KICK_NS)

    def kick(self, *, unchanged_ns: int) -> None:
        """Puts unresolved tasks that are that old back to Completed, and retries callbacks."""
        now_ns = self._clock()
        for task in list(self._records.unresolved.values()):
            if now_ns - task.updated_at >= unchanged_ns:
                if task.state is TaskState.RESOLVING:
                    self._records.put(replace(task, state=TaskState.COMPLETED, updated_at=now_ns))
                self._queue_callback(task)

    def _put(self, task: Task) -> None:
        self._records.put(task)
        if task.state is TaskState.COMPLETED:
            self._queue_callback(task)
            self._forget_old()

    def _forget_old(self) -> None:
        for guid in take_expired(self._records.finished, self._clock()):
            if self._order.is_needed(guid):
                self._spared.add(guid)
            else:
                self._records.delete(guid)

    def _auction(self, tasks: Iterable[Task], trace_id: str = "") -> None:
        ready = (task for task in tasks if not self._order.holds_task(task.task_guid))
        if self._auctioneer and (items := [task_item(task) for task in ready]):
            self._auctioneer.request_task_auctions(items, trace_id)

    def _queue_callback(self, task: Task) -> None:
        if task.completion_callback_url and self._callbacks:
            guid = task.task_guid
            self._to_owners.send(guid, guid, partial(self._call_back, self._callbacks, guid))

    async def _call_back(self, client: CallbackClient, guid: str) -> None:
        task = self._records.unresolved.get(guid)
        if task is None or task.state is not TaskState.COMPLETED:
            return
        self.resolving(guid)
        if await deliver(client, task, self._logger):
            # Meanwhile the guid may have come to name another run.
            current = self._records.unresolved.get(guid)
            if current and current.created_at == task.created_at:
                self._records.delete(guid)
