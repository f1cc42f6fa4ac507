"""One trial under way: the work and the faults that it can set up, and what it can expect."""

import asyncio
import secrets
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any, NoReturn

from msgspec.structs import asdict, replace

from rep.agent.faults import Faults
from rep.base.errors import RepError
from rep.base.nursery import Nursery
from rep.bbs.embedded.auctions import start_request, task_item
from rep.cluster.core import Cluster
from rep.conformance.caller import Caller
from rep.conformance.record import Job, named
from rep.conformance.results import Exchange
from rep.conformance.tap import Tap
from rep.model import gojson
from rep.model.auction import Item, LRPItem, LRPStartRequest, TaskItem, Work
from rep.model.definitions import DesiredLRP
from rep.model.profile import Fault
from rep.model.records import Task, TaskState

STALL_FACTOR = 4
"""By how much the patience grows while a cell is silent. Diego gives up on one after 10 s."""
_QUIET_S = 0.15
_SET_UP_S = 10
_POLL_S = 0.005
HELD = {"run": {"path": "work", "user": "vcap", "env": [{"name": "SIM_HOLD", "value": "1"}]}}


class TrialFailedError(RepError):
    """The auctioneer did not do what the trial expects. The text says what it did."""


class Play:
    """What a trial's script is given. It plays the BBS's part, and judges by the tap's record."""

    def __init__(
        self,
        cells: list[str],
        *,
        cluster: Cluster,
        faults: Faults,
        tap: Tap,
        caller: Caller,
        patience_s: float,
    ) -> None:
        self.cells = cells
        """The ids of the trial's cells, in the order of its fleet."""
        self.record = tap.record
        self.items: dict[Job, Item] = {}
        """Each job as it should reach a cell."""
        self._cluster = cluster
        self._faults = faults
        self._tap = tap
        self._caller = caller
        self._patience_s = patience_s
        # An auctioneer may remember guids, so none is used again in a later run.
        self._suffix = secrets.token_hex(3)
        self._starts: dict[str, LRPStartRequest] = {}
        self._nursery = Nursery(on_error=lambda _: None)  # `_check_calls` raises them.
        self._calls: list[asyncio.Task[None]] = []

    # Setting up.

    def lrp(
        self, name: str, instances: int, *, drivers: tuple[str, ...] = (), **fields: Any
    ) -> list[Job]:
        """Desires an LRP, and returns its instances. The auctioneer is not yet asked."""
        guid = f"{name}-{self._suffix}"
        own = {"process_guid": guid, "instances": instances}
        tags = {"metric_tags": {"source_id": {"static": guid}}}
        desired = gojson.convert(self._definition() | own | tags | fields, DesiredLRP)
        self._cluster.bbs.desire_lrp(desired)
        start = self._starts[guid] = replace(start_request(desired, ()), volume_drivers=drivers)
        shared = {key: value for key, value in asdict(start).items() if key != "indices"}
        return self._add(LRPItem(**shared, index=index) for index in range(instances))

    def tasks(
        self, name: str, count: int, *, drivers: tuple[str, ...] = (), **fields: Any
    ) -> list[Job]:
        """Desires tasks that run until the trial ends. The auctioneer is not yet asked."""
        model = gojson.convert(self._definition() | fields, Task)
        tasks = [replace(model, task_guid=f"{name}{n}-{self._suffix}") for n in range(count)]
        for task in tasks:
            self._cluster.bbs.desire_task(task)
        return self._add(replace(task_item(task), volume_drivers=drivers) for task in tasks)

    def both_kinds(self, name: str, count: int, **fields: Any) -> list[Job]:
        """Desires that many instances of an LRP, and as many tasks."""
        return [*self.lrp(name, count, **fields), *self.tasks(f"{name}-task", count, **fields)]

    async def occupy(self, cell_id: str, **fields: Any) -> None:
        """Runs a task on the cell, with no auction."""
        (job,) = self.tasks(f"on-{cell_id}-", 1, **fields)
        item = self.items.pop(job)
        assert isinstance(item, TaskItem)
        del self.record.offers[job]
        await self._cluster.cells.perform(cell_id, Work(tasks=[item]))
        await _until(lambda: self._cluster.bbs.tasks[job.guid].state is TaskState.RUNNING)

    async def evacuate(self, cell_id: str) -> None:
        """Has the cell evacuate, with a task that keeps it from leaving."""
        await self.occupy(cell_id)
        cell = self._cluster.members[cell_id].cell
        assert cell
        cell.evacuate()

    async def make_unhealthy(self, cell_id: str) -> None:
        cell = self._cluster.members[cell_id].cell
        assert cell
        self._faults.inject(cell_id, Fault(kind="engine-outage"))
        await _until(lambda: not cell.health.healthy)

    def give_drivers(self, cell_id: str, *drivers: str) -> None:
        self._tap.drivers[cell_id] = drivers

    def break_state(self, cell_id: str, fault: Fault) -> None:
        """Has a fault of `/state` strike each such request to the cell.

        It is in force only for the moment of a request, so that `/api/cells` does not give it away.
        """

        def trap(asked: str, offered: list[Job] | None) -> None:
            if asked == cell_id and offered is None:
                self._faults.inject(cell_id, replace(fault, count=1))

        self._tap.traps.append(trap)

    def break_first_choice(
        self, jobs: Sequence[Job], fault: Fault, *, for_good: bool = False
    ) -> None:
        """Has a fault strike the first cell that is offered the jobs, so no strategy misses it."""
        chosen: list[str] = []

        def trap(asked: str, offered: list[Job] | None) -> None:
            concerned = any(job in jobs for job in offered or ())
            if concerned and (not chosen or (for_good and asked in chosen)):
                chosen[:] = [asked]
                self._faults.inject(asked, replace(fault, count=1))

        self._tap.traps.append(trap)

    # Asking the auctioneer.

    def ask(self, jobs: Sequence[Job]) -> None:
        """Asks for an auction in the background: for the LRPs in one request, then the tasks."""
        self._calls.append(self._nursery.spawn(self._ask(jobs)))

    async def answers(self) -> None:
        """Waits until the auctioneer has answered all that it was asked, or has timed out."""
        if self._calls:
            await asyncio.wait(self._calls)
        self._check_calls()

    async def post(self, path: str, body: bytes, sent: str, jobs: Iterable[Job] = ()) -> Exchange:
        """Sends the auctioneer one request, and waits for its answer. `sent` describes it."""
        exchange = self.record.begin("BBS", "POST", path)
        exchange.sent = sent
        self.record.concerns(exchange, jobs)
        try:
            await self._caller.post(exchange, body)
        finally:
            self.record.changed.set()
        return exchange

    async def _ask(self, jobs: Sequence[Job]) -> None:
        instances = [job for job in jobs if job.number is not None]
        starts = [
            replace(self._starts[guid], indices=tuple(job.number or 0 for job in group))
            for guid, group in groupby(instances, lambda job: job.guid)
        ]
        if starts:
            await self.post("/v1/lrps", gojson.encode(starts), named(instances), instances)
        if tasks := [job for job in jobs if job.number is None]:
            body = gojson.encode([self.items[job] for job in tasks])
            await self.post("/v1/tasks", body, named(tasks), tasks)

    # Waiting and judging.

    def placed(self, job: Job) -> bool:
        return bool(self.record.cells_of(job))

    def attempted(self, job: Job) -> bool:
        """Whether the auctioneer has offered the job to a cell, or has reported it."""
        return bool(self.record.offers[job]) or job in self.record.reported

    async def wait(
        self,
        jobs: Sequence[Job],
        done: Callable[[Job], bool],
        *,
        count: int | None = None,
        stalled: bool = False,
    ) -> list[Job]:
        """Waits until `done` holds for all the jobs, or for `count`. Returns those that it is not.

        It gives up when no further job has been done for as long as its patience.
        """
        spare = 0 if count is None else len(jobs) - count
        patience_s = self._patience_s * (STALL_FACTOR if stalled else 1)
        loop, fewest = asyncio.get_running_loop(), len(jobs)
        with suppress(TimeoutError):
            async with asyncio.timeout(patience_s) as limit:
                while (left := sum(1 for job in jobs if not done(job))) > spare:
                    if left < fewest:
                        fewest = left
                        limit.reschedule(loop.time() + patience_s)
                    self.record.changed.clear()
                    self._check_calls()
                    await self.record.changed.wait()
        return [job for job in jobs if not done(job)]

    async def settle(self, quiet_s: float = _QUIET_S) -> None:
        """Waits for the auctioneer's answers and for its offers to stop, to see any wrong ones."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self._patience_s + quiet_s):
                await self.answers()
                while True:
                    before = self.record.offer_count
                    await asyncio.sleep(quiet_s)
                    if self.record.offer_count == before:
                        break
        self._check_calls()

    async def expect_placed(
        self, jobs: Sequence[Job], *, count: int | None = None, stalled: bool = False
    ) -> None:
        """Waits until cells have taken all the jobs, or `count` of them."""
        left = await self.wait(jobs, self.placed, count=count, stalled=stalled)
        wanted, got = len(jobs) if count is None else count, len(jobs) - len(left)
        if got < wanted:
            reason = f"placed {got} of the {wanted} that fit; no cell took {named(left)}"
            self.fail(reason, left[0], *self.cells)

    def expect_only_on(self, jobs: Iterable[Job], cells: Sequence[str], otherwise: str) -> None:
        """Expects that no other cell was offered the jobs. `otherwise` says what such a one is."""
        for job in jobs:
            for offer in self.record.offers[job]:
                if offer.cell_id not in cells:
                    reason = f"{job} was offered to {offer.cell_id}, which {otherwise}"
                    self.fail(reason, job, offer.cell_id)

    def expect_no_refusal(self) -> None:
        for job, offers in self.record.offers.items():
            for offer in offers:
                if offer.outcome == "refused":
                    reason = f"{job} was offered to {offer.cell_id}, which had no room for it"
                    taken = (j for j in self.items if offer.cell_id in self.record.cells_of(j))
                    self.fail(reason, job, offer.cell_id, *taken)

    def expect_none_twice(self) -> None:
        for job in self.items:
            if len(cells := self.record.cells_of(job)) > 1:
                self.fail(f"{job} was placed {len(cells)} times: on {' and '.join(cells)}", job)

    def fail(self, reason: str, *subjects: Job | str) -> NoReturn:
        """Ends the trial. The requests about these jobs and cells are shown as the evidence."""
        self.record.mark(subjects)
        raise TrialFailedError(reason)

    async def close(self) -> None:
        await self._nursery.close()

    def _check_calls(self) -> None:
        for call in self._calls:
            if call.done():
                call.result()

    def _definition(self) -> dict[str, Any]:
        stack = self._cluster.members[self.cells[0]].config.default_stack
        sizes = {"memory_mb": 128, "disk_mb": 128, "max_pids": 100}
        return {"domain": "conformance", "rootfs": f"preloaded:{stack}", "action": HELD, **sizes}

    def _add(self, items: Iterable[Item]) -> list[Job]:
        added = {Job.of(item): item for item in items}
        self.items |= added
        self.record.offers |= {job: [] for job in added}
        return list(added)


async def _until(condition: Callable[[], bool]) -> None:
    """Waits for the bench's own cells to reach a state."""
    for _ in range(round(_SET_UP_S / _POLL_S)):
        if condition():
            return
        await asyncio.sleep(_POLL_S)
    raise RepError(f"internal error: the trial's fleet was not ready within {_SET_UP_S}s")
