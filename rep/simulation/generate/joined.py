"""A simulated cell that belongs to a simulated Diego, with the controls that a scenario needs."""

import asyncio
import dataclasses
import random
import signal
import socket
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    asynccontextmanager,
    contextmanager,
    nullcontext,
    suppress,
)
from pathlib import Path
from typing import Any, cast

import aiohttp
from msgspec.structs import replace

from rep.agent.assembly import open_cell, presence_of
from rep.agent.joined import joined_plane
from rep.agent.logs import root_logger
from rep.agent.worlds import World, simulated_world
from rep.backends.protocol import Backend
from rep.backends.sim import SimWorld
from rep.base.errors import RepError
from rep.base.nursery import Nursery, cancel
from rep.bbs.clients import CellUnreachableError
from rep.bbs.embedded.bbs import EmbeddedBBS
from rep.cell.cell import Cell
from rep.cell.routes import CellRoutes
from rep.executor.identity.sim import SimCredentials
from rep.executor.registry import Registry
from rep.executor.transfers.sim import SimTransfers
from rep.executor.volumes.sim import SimDriver
from rep.lager.logger import MUTED, Logger, Sink
from rep.model import gojson
from rep.model.auction import Resources
from rep.model.config import Config
from rep.model.definitions import DesiredLRP
from rep.model.guids import new_guid
from rep.model.records import ActualLRP, ActualLRPState, Task, TaskState
from rep.server.disk_check import DiskCheck
from rep.simulation.generate.clock import TickingClock
from rep.simulation.generate.failures import Disk, DistantBBS, Network, Unreliable
from rep.simulation.generate.peers import OTHER_CELL, Callers, SimLocket
from rep.simulation.generate.truth import InjectedFault, Truth, Witness
from rep.web.listeners import browser_guard, listening

Json = dict[str, Any]
Script = Callable[["JoinedStage"], Awaitable[None]]
Fit = Callable[[World, Logger], AbstractAsyncContextManager[World]]

_POLL_S = 0.1
_PATIENCE_S = 3600
_ADDRESS = "http://10.0.16.5:1800"


class JoinedStage:
    """One cell's machine, and the Diego around it. The cell's agent can be started and killed."""

    def __init__(
        self,
        config: Config,
        http: aiohttp.ClientSession,
        socket_path: Path,
        *,
        rng: random.Random,
        sink: Sink,
    ) -> None:
        self.config = config
        self.rng = rng
        self.truth = Truth()
        self.cell: Cell | None = None
        """None while the agent is not running."""
        self._socket_path = socket_path
        self._sink = sink
        self._clock = clock = TickingClock(random.Random(rng.random()))
        self._failures: list[BaseException] = []
        self._tasks = Nursery(on_error=self._failures.append)
        self._agent: asyncio.Task[None] | None = None
        self._killed = False
        self._owner = new_guid(rng)

        self.callers = Callers(http, config.cell_id, rng=rng, spawn=self._tasks.spawn)
        self.bbs = self.callers.bbs = EmbeddedBBS(
            clock=clock.peek, rng=rng, auctioneer=self.callers, cells=self.callers
        )
        other = replace(config, cell_id=OTHER_CELL)
        self.bbs.add_cell(presence_of(other, Resources(0, 0, 0), "", ""))
        self.network = Network("https://bbs.service.cf.internal:8889")
        self.locket = SimLocket(self.bbs)
        self.machine = SimWorld(config.sim_profile, rng)
        self.failing: set[str] = set()
        """The names of the runtime's calls that fail just now, such as `destroy`."""
        self.disk = Disk()
        self.fit: Fit = lambda world, _: nullcontext(world)
        """Changes parts of the machine for each run of the agent, given that run's log."""
        self.credentials = SimCredentials(clock.peek, config.instance_identity_validity_period)
        self.driver = SimDriver("nfsv3driver", installed=False)
        self._world = self._new_world()
        Witness(self.truth, self.bbs, lambda _: self.cell, clock.peek)
        self._tasks.spawn(self.bbs.run())

    # The cell's agent.

    async def start(self, **settings: Any) -> None:
        """Starts the agent with these settings changed, and returns once it is up or has failed."""
        self.config = replace(self.config, **settings)
        self._agent = agent = self._tasks.spawn(self._run_agent())
        await self.until(lambda: self.cell or agent.done())

    async def terminate(self) -> None:
        """Sends the agent SIGTERM, if it is running, and waits until it has exited."""
        if self.cell:
            self.cell.ended.set()
        await self.exit()

    async def exit(self) -> None:
        if self._agent:
            await asyncio.wait([self._agent])

    async def kill(self, *, lose_records: bool = False) -> None:
        """Ends the agent as SIGKILL does. With `lose_records`, its `state_dir` is gone too."""
        assert self.cell
        assert self._agent
        self._killed = True
        self.cell.failure = RepError("killed")  # So it leaves its presence and its containers.
        await cancel(self._agent)
        self._killed = False
        if lose_records:
            self._owner = new_guid(self.rng)
            registry = Registry(self.disk, cell_id=self.config.cell_id, clock=self._clock.peek)
            self._world = dataclasses.replace(self._world, registry=registry)

    async def request(self, method: str, path: str, body: bytes = b"", trace_id: str = "") -> None:
        """Makes a request of the cell, which may well refuse it."""
        with suppress(CellUnreachableError):
            await self.callers.send(method, path, body, trace_id)

    @contextmanager
    def fault(self, kind: str) -> Iterator[None]:
        """Notes in the truth that a fault lasts as long as the block."""
        fault = InjectedFault(self.config.cell_id, kind, self._clock.peek())
        self.truth.faults.append(fault)
        yield
        fault.until_ns = self._clock.peek()

    # Work, as a client of the BBS desires it.

    def task(self, action: Json, **definition: object) -> str:
        """Desires a task, and returns its guid."""
        guid = new_guid(self.rng)
        fields = {"task_guid": guid, "domain": "cf-tasks", "log_source": "APP/TASK"}
        task = gojson.convert(self._common(action) | fields | definition, Task)
        self.bbs.desire_task(task, self.callers.new_trace_id())
        return guid

    def app(self, action: Json, *, checked: bool = True, **definition: object) -> str:
        """Desires an LRP of one instance, and returns its process guid.

        Unless `checked`, it may have a mistake that ours would refuse and a real BBS lets through.
        """
        guid = new_guid(self.rng)
        fields = {
            "process_guid": guid,
            "domain": "cf-apps",
            "instances": 1,
            "ports": [8080],
            "log_source": "APP/PROC/WEB",
            "metric_tags": {"source_id": {"static": guid}},
        }
        lrp = gojson.convert(self._common(action) | fields | definition, DesiredLRP)
        if checked:
            self.bbs.desire_lrp(lrp, self.callers.new_trace_id())
        else:
            self.bbs.desire_instance(lrp, 0)
            self.bbs.auction_unplaced()
        return guid

    def about(self, seconds: float) -> str:
        """Returns a random duration within a tenth of `seconds`."""
        return f"{seconds * self.rng.uniform(0.9, 1.1):.3f}s"

    async def until(self, condition: Callable[[], object]) -> None:
        async with asyncio.timeout(_PATIENCE_S):
            while not condition():  # noqa: ASYNC110 - in virtual time, polling costs nothing.
                await asyncio.sleep(_POLL_S)

    async def task_is(self, guid: str, state: TaskState = TaskState.COMPLETED) -> None:
        await self.until(lambda: self.bbs.tasks[guid].state is state)

    async def app_is(self, guid: str, state: ActualLRPState = ActualLRPState.RUNNING) -> ActualLRP:
        await self.until(lambda: self.bbs.actuals[guid][0].state is state)
        return self.bbs.actuals[guid][0]

    async def empty(self) -> None:
        """Removes every app, and waits until the cell has no container."""
        for guid in list(self.bbs.desired):
            self.bbs.remove_lrp(guid)
        await self.until(lambda: not (self.cell and self.cell.executor.containers()))

    def write(self, line: bytes) -> None:
        """Takes the agent's lines. One that has been killed writes no more."""
        if not self._killed:
            self._sink.write(line)

    async def close(self) -> None:
        await self._tasks.close()
        if self._failures:
            raise self._failures[0]
        self.truth.containers[:] = (c for c in self.truth.containers if c.cell_id != OTHER_CELL)

    def _common(self, action: Json) -> Json:
        rootfs = f"preloaded:{self.config.default_stack}"
        return {"rootfs": rootfs, "memory_mb": 256, "disk_mb": 1024, "action": action}

    def _new_world(self) -> World:
        world = simulated_world(
            self.config, clock=self._clock.peek, rng=self.rng, machine=self.machine, store=self.disk
        )
        return dataclasses.replace(
            world,
            backend=cast(Backend, Unreliable(world.backend, self.failing)),
            open_credentials=self._open_credentials,
            find_drivers=self.driver.find,
            open_transfers=lambda log: nullcontext(SimTransfers(log, self.machine, in_full=True)),
        )

    async def _open_credentials(self, config: Config) -> SimCredentials:
        self.credentials.validity_s = config.instance_identity_validity_period
        return self.credentials

    async def _run_agent(self) -> None:
        logger = root_logger(self.config, self, clock=self._clock)
        disks = DiskCheck(self.config, self.disk.mount_flags)
        try:
            async with self._serving(logger) as cell:
                self.cell = cell
                logger.info("started", {"cell-id": self.config.cell_id})
                if self.config.disk_health_check_paths:
                    cell.spawn_loop(disks.run(cell.evacuate, logger))
                await cell.ended.wait()
                await cell.shut_down(signal.SIGTERM, hurry=asyncio.Event())
            if disks.problem:
                raise RepError(disks.problem)
        except RepError as error:
            logger.error("exited-with-failure", error)
        else:
            logger.info("exited")
        finally:
            self.cell = None

    @asynccontextmanager
    async def _serving(self, logger: Logger) -> AsyncIterator[Cell]:
        url = f"https://{self.config.rep_host}:1801"
        bbs = DistantBBS(self.bbs, self.network, MUTED).caller(logger)
        plane = joined_plane(
            bbs, self.locket, owner=self._owner, rep_address=_ADDRESS, rep_url=url, rng=self.rng
        )
        async with (
            self.fit(self._world, logger) as world,
            open_cell(self.config, world, plane, rep_url=url, logger=logger) as cell,
        ):
            routes, guard = CellRoutes(cell), browser_guard((), any_address=False)
            with _bound(self._socket_path) as sock:
                async with listening(sock, routes.admin() + routes.securable(), guard=guard):
                    yield cell


@asynccontextmanager
async def open_stage(config: Config, *, seed: int, sink: Sink) -> AsyncIterator[JoinedStage]:
    """Gives a stage whose agent has not started. It needs a `VirtualLoop`."""
    with tempfile.TemporaryDirectory(prefix="rep-") as directory:
        path = Path(directory, "s")
        connector = aiohttp.UnixConnector(str(path), force_close=True)
        async with aiohttp.ClientSession("http://localhost", connector=connector) as http:
            stage = JoinedStage(config, http, path, rng=random.Random(seed), sink=sink)
            try:
                yield stage
            finally:
                await stage.close()


@contextmanager
def _bound(path: Path) -> Iterator[socket.socket]:
    path.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as sock:
        sock.bind(str(path))
        yield sock
