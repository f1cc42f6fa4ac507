"""A cluster's cell, which may be away, and the calls that reach it with no socket between."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass, field, replace

from rep.agent.auction_faults import REFUSAL, distorted
from rep.agent.faults import ABSENCES
from rep.agent.worlds import World
from rep.backends.sim import SimBackend, SimWorld
from rep.bbs.clients import CellUnreachableError
from rep.cell import requests
from rep.cell.cell import Cell
from rep.executor.errors import UnknownContainerError
from rep.lager.logger import Logger
from rep.model.api import CellStatus
from rep.model.auction import CellState, LRPUpdate, Work
from rep.model.config import Config
from rep.model.presence import CellPresence
from rep.model.profile import Fault, FaultKind
from rep.model.records import ActualLRPInstanceKey, ActualLRPKey
from rep.model.status import Fate

STATE_TIMEOUT_S = 1
_BLOCKING = ("fail-state", "wrong-cell-id", "fail-work", "refuse-work", "fail-creates")
WORK_TIMEOUT_S = 10


@dataclass(slots=True, kw_only=True, eq=False)
class Member:
    """One of a cluster's cells, through all its restarts."""

    config: Config
    new_world: Callable[[], World]
    new_logger: Callable[[], Logger]
    rep_url: str
    cell: Cell | None = None
    """None while it is away."""
    world: World = field(init=False)
    logger: Logger = field(init=False)
    presence: CellPresence = field(init=False)
    """Set at its first start."""
    stack: AsyncExitStack = field(default_factory=AsyncExitStack)
    """Closing it detaches the cell."""
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held while its cell is being started or stopped."""
    fate: Fate = ""
    deadline_ns: int = 0
    """When its evacuation times out, or 0. It stays set while a restart calls that off."""
    timed_out: bool = False
    """Whether its last evacuation stopped work at the deadline."""
    closing: bool = False
    """Whether it is shutting down with the cluster."""

    def __post_init__(self) -> None:
        self.world, self.logger = self.new_world(), self.new_logger()

    def renew(self) -> None:
        """Makes a new world and logger for a restart, and keeps the registry.

        A real backend cannot be reopened, and log sessions count from 1 again.
        """
        if self.config.backend != "sim":
            self.world = replace(self.new_world(), registry=self.world.registry)
        level, self.logger = self.logger.level, self.new_logger()
        self.logger.level = level

    @property
    def status(self) -> CellStatus:
        if self.cell is None:
            return "evacuating" if self.deadline_ns else "away"
        if self.closing:
            return "stopping"
        if self.cell.evacuating.is_set():
            return "evacuating"
        return "unhealthy" if self.problem else "ready"

    @property
    def faults(self) -> Mapping[FaultKind, Fault]:
        """The injected faults that are in force."""
        backend = self.world.backend
        return backend.world.faults if isinstance(backend, SimBackend) else {}

    @property
    def problem(self) -> str:
        """All that is wrong with it, in words, or an empty string."""
        cell, faults = self.cell, self.faults
        if cell and cell.health.healthy and not (faults or self.timed_out or cell.store.problem):
            return ""  # As nearly always, and `/api/info` asks every cell.
        problems = ["its evacuation timed out, and work was stopped"] if self.timed_out else []
        if cell:
            problems += cell.health.problem, cell.store.problem
        # Once the cell is back, a fault that took it away is about to be lifted.
        if kinds := [kind for kind in faults if not (cell and kind in ABSENCES)]:
            problems.append(f"injected fault: {', '.join(kinds)}")
        return "; ".join(filter(None, problems))

    @property
    def takes_work(self) -> bool:
        """Whether an auction can count on its room."""
        cell, faults = self.cell, self.faults
        if cell is None or self.closing or cell.evacuating.is_set():
            return False
        return cell.health.healthy and not (
            cell.store.problem or any(map(_blocks, faults.values()))
        )


def _blocks(fault: Fault) -> bool:
    """Whether a fault keeps all work from starting on its cell."""
    if fault.share or fault.count:
        return False
    if fault.kind == "slow-state":
        return fault.delay is not None and fault.delay.low_s >= STATE_TIMEOUT_S
    return fault.kind in _BLOCKING


class LocalCells:
    """The `CellClient` of a cluster. It calls what the cells' HTTP routes would call."""

    def __init__(self, members: Mapping[str, Member]) -> None:
        self.machines: Mapping[str, SimWorld] = {}
        """The simulated machines whose faults show in the cells' answers, by cell id."""
        self._members = members

    async def state(self, cell_id: str) -> CellState:
        if machine := self.machines.get(cell_id):
            await _await_answer(machine.answers_state(), STATE_TIMEOUT_S)
        state, healthy = requests.fetch_state(*self._request(cell_id, "GET", "/state"))
        if not healthy:
            raise CellUnreachableError("its runtime is unhealthy")
        if machine:
            state = distorted(state, machine)
            if machine.strikes("garbage-state"):
                raise CellUnreachableError("its state is not valid JSON")
        return state

    async def perform(self, cell_id: str, work: Work, trace_id: str = "") -> Work:
        # Else a large auction's reservations would expire in line, and be auctioned again.
        if (member := self._members.get(cell_id)) and (turnstile := member.world.turnstile):
            await turnstile.hold_back(len(work.lrps or ()) + len(work.tasks or ()))
        if machine := self.machines.get(cell_id):
            await _await_answer(machine.answers_work(), WORK_TIMEOUT_S)
        cell, logger = self._request(cell_id, "POST", "/work", trace_id)
        if machine and machine.strikes("refuse-work"):
            return cell.refuse(work, REFUSAL)
        refused = await requests.perform_work(cell, work, requests.work_session(logger), trace_id)
        if machine and machine.strikes("lose-work-reply"):
            raise CellUnreachableError("the connection was cut")
        return refused

    async def stop_lrp_instance(self, key: ActualLRPKey, instance: ActualLRPInstanceKey) -> None:
        with self._instance_request(key, instance, "POST", "/v1/{}/stop", "stop") as (cell, logger):
            await requests.stop_instance(cell, instance.instance_guid, logger)

    async def update_lrp_instance(
        self, key: ActualLRPKey, instance: ActualLRPInstanceKey, update: LRPUpdate
    ) -> None:
        with self._instance_request(key, instance, "PUT", "/v2/{}", "update") as (cell, logger):
            await requests.update_instance(cell, instance.instance_guid, update, logger)

    async def cancel_task(self, cell_id: str, guid: str) -> None:
        cell, logger = self._request(cell_id, "POST", f"/v1/tasks/{guid}/cancel")
        await requests.cancel_task(cell, guid, logger)

    def _request(
        self, cell_id: str, method: str, path: str, trace_id: str = ""
    ) -> tuple[Cell, Logger]:
        member = self._members.get(cell_id)
        if member is None or member.cell is None:
            raise CellUnreachableError("the cell is away")
        return member.cell, requests.request_session(member.cell, method, path, trace_id)

    @contextmanager
    def _instance_request(
        self, key: ActualLRPKey, instance: ActualLRPInstanceKey, method: str, form: str, verb: str
    ) -> Iterator[tuple[Cell, Logger]]:
        """Like `_request`, for one about an instance. An unknown one counts as unreachable."""
        guids = key.process_guid, instance.instance_guid
        path = form.format("lrps/{}/instances/{}".format(*guids))
        cell, logger = self._request(instance.cell_id, method, path)
        try:
            yield cell, requests.instance_session(logger, verb, *guids)
        except UnknownContainerError as error:
            raise CellUnreachableError(str(error)) from error


async def _await_answer(answers: Awaitable[bool], timeout_s: float) -> None:
    """Waits for a simulated cell, and raises what an HTTP client would if it is late or fails."""
    try:
        async with asyncio.timeout(timeout_s):
            if not await answers:
                raise CellUnreachableError("status 500")
    except TimeoutError:
        raise CellUnreachableError(f"no answer in {timeout_s}s") from None
