"""One cell with an embedded BBS and no auctioneer: what `rep serve` runs, less the sockets."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from aiohttp import web

from rep.agent.assembly import open_cell
from rep.agent.embedded import EmbeddedPlane
from rep.agent.faults import Faults
from rep.agent.sim_routes import LoneHost, empty_cell, sim_routes, with_faults
from rep.agent.worlds import World
from rep.backends.protocol import Backend
from rep.backends.sim import SimBackend
from rep.bbs.embedded.bbs import EmbeddedBBS
from rep.bbs.embedded.callbacks import CallbackClient
from rep.cell.cell import Cell
from rep.cell.routes import CellRoutes
from rep.lager.logger import Logger
from rep.model.config import Config


@dataclass(frozen=True, slots=True, kw_only=True)
class Standalone:
    """A started cell, and its embedded control plane."""

    cell: Cell
    plane: EmbeddedPlane
    backend: Backend
    faults: Faults | None
    """None unless the cell is simulated."""

    def cell_routes(self) -> list[web.RouteDef]:
        if isinstance(self.backend, SimBackend):
            routes = CellRoutes(self.cell, reset=self._reset).securable()
            routes = [with_faults(route, self.cell, self.backend.world) for route in routes]
            return routes + sim_routes(self.cell, self.backend)
        return CellRoutes(self.cell).securable()

    async def _reset(self, logger: Logger) -> None:
        await empty_cell(self.cell, logger)
        self.plane.clear()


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
    plane = EmbeddedPlane(config, bbs, store=world.store, clock=world.clock)
    async with open_cell(config, world, plane.for_cell(), rep_url=rep_url, logger=logger) as cell:
        faults = None
        if isinstance(world.backend, SimBackend):
            machines = {config.cell_id: world.backend.world}
            faults = Faults(machines, LoneHost(cell), clock=world.clock, rng=world.rng)
            cell.spawn_loop(faults.run())
        plane.start(cell.spawn_loop, [cell])
        yield Standalone(cell=cell, plane=plane, backend=world.backend, faults=faults)
