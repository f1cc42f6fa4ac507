"""One cell with an embedded BBS and no auctioneer: what `rep serve` runs, less the sockets."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from aiohttp import web

from rep.agent.admission import EmbeddedAdmission, WorkLog
from rep.agent.assembly import World, open_cell
from rep.agent.faults import Faults
from rep.agent.sim_routes import LoneHost, sim_routes, with_faults
from rep.backends.protocol import Backend
from rep.backends.sim import SimBackend
from rep.base.clock import ticks
from rep.bbs.embedded.bbs import EmbeddedBBS
from rep.bbs.embedded.callbacks import CallbackClient
from rep.cell.cell import Cell
from rep.cell.cleanup import delete_all
from rep.cell.routes import CellRoutes
from rep.config.definitions import Defaults
from rep.lager.logger import Logger
from rep.model.config import Config
from rep.output.store import OutputStore

_EXPIRY_INTERVAL_S = 30


@dataclass(frozen=True, slots=True, kw_only=True)
class Standalone:
    cell: Cell
    backend: Backend
    bbs: EmbeddedBBS
    output: OutputStore
    work: WorkLog
    faults: Faults | None

    def cell_routes(self) -> list[web.RouteDef]:
        if isinstance(self.backend, SimBackend):
            routes = CellRoutes(self.cell, reset=self._reset).securable()
            routes = [with_faults(route, self.backend.world) for route in routes]
            return routes + sim_routes(self.cell, self.backend)
        return CellRoutes(self.cell).securable()

    async def _reset(self, logger: Logger) -> None:
        executor = self.cell.executor
        while containers := executor.containers():
            await delete_all(executor, containers, logger)
        self.bbs.clear()
        self.output.clear()
        self.work.verdicts.clear()


@asynccontextmanager
async def open_standalone(
    config: Config,
    world: World,
    *,
    rep_url: str,
    callbacks: CallbackClient | None = None,
    logger: Logger,
) -> AsyncIterator[Standalone]:
    bbs = EmbeddedBBS(clock=world.clock, rng=world.rng, store=world.store, callbacks=callbacks)
    output = OutputStore(world.clock, store=world.store)
    work = WorkLog(world.clock)
    admission = EmbeddedAdmission(
        config, bbs=bbs, output=output, log=work, defaults=Defaults.of(config)
    )
    async with open_cell(
        config, world, bbs=bbs, admission=admission, output=output, rep_url=rep_url, logger=logger
    ) as cell:
        faults = None
        if isinstance(world.backend, SimBackend):
            machines = {config.cell_id: world.backend.world}
            faults = Faults(machines, LoneHost(cell), clock=world.clock, rng=world.rng)
            cell.spawn_loop(faults.run())
        standalone = Standalone(
            cell=cell,
            backend=world.backend,
            bbs=bbs,
            output=output,
            work=work,
            faults=faults,
        )
        output.end_all_but(container.guid for container in cell.executor.containers())
        await cell.facilities.transfers.sweep()
        cell.spawn_loop(bbs.run())
        cell.spawn_loop(expire_output(output))
        if bbs.tasks or bbs.actuals:  # Some may have lost their containers since the last run.
            cell.bulker.sync_now()
        yield standalone


async def expire_output(output: OutputStore) -> None:
    async for _ in ticks(_EXPIRY_INTERVAL_S):
        output.expire()
