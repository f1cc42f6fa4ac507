"""Builds and starts a cell from the parts that it is handed, real or simulated."""

import random
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from rep.backends.protocol import Backend
from rep.base.clock import Clock
from rep.base.shared import SharedWork
from rep.bbs.protocol import BBS
from rep.cell.admission import Admission
from rep.cell.cell import Cell
from rep.cell.drivers import FindDrivers
from rep.cell.startup import prepare_runtime
from rep.executor.app_log import OutputSink
from rep.executor.facilities import Facilities
from rep.executor.registry import Registry, Restored
from rep.executor.transfers.protocol import Transfers
from rep.lager.logger import Logger
from rep.model.auction import Resources
from rep.model.config import Config
from rep.model.presence import CellCapacity, CellPresence, Provider
from rep.model.rootfs import PRELOADED_SCHEMES
from rep.store.protocol import Store, commit_if_possible


@dataclass(frozen=True, slots=True, kw_only=True)
class World:
    """The machine under a cell."""

    backend: Backend
    open_transfers: Callable[[Logger], AbstractAsyncContextManager[Transfers]]
    """Takes the uploader's log session."""
    find_drivers: FindDrivers
    store: Store
    clock: Clock
    rng: random.Random
    shared_checks: SharedWork | None = None
    """Cells on one runtime that check its health at the same time use one container."""


@asynccontextmanager
async def open_cell(
    config: Config,
    world: World,
    *,
    bbs: BBS,
    admission: Admission,
    output: OutputSink,
    rep_url: str,
    logger: Logger,
    inherited: list[Restored] | None = None,
) -> AsyncIterator[Cell]:
    """Leaving only detaches: `Cell.shut_down` is what removes the containers."""
    async with AsyncExitStack() as stack:
        backend = world.backend
        stack.push_async_callback(backend.close)
        registry = Registry(world.store, cell_id=config.cell_id, clock=world.clock)
        restored = registry.load() if inherited is None else inherited
        await commit_if_possible(world.store)
        known = [each.record.guid for each in restored]
        total = await prepare_runtime(
            backend, known=known, config=config, clock=world.clock, logger=logger
        )
        transfers = world.open_transfers(logger.session("URLUploader"))
        facilities = Facilities(
            config=config,
            backend=backend,
            transfers=await stack.enter_async_context(transfers),
            output=output,
            store=world.store,
            registry=registry,
            rng=world.rng,
            shared_checks=world.shared_checks,
        )
        cell = Cell(
            total,
            facilities=facilities,
            bbs=bbs,
            admission=admission,
            rep_url=rep_url,
            logger=logger,
        )
        stack.push_async_callback(cell.detach)
        await cell.start(world.find_drivers, restored)
        yield cell


def presence_of(config: Config, total: Resources, rep_address: str, rep_url: str) -> CellPresence:
    preloaded = (Provider(scheme, tuple(config.stacks)) for scheme in PRELOADED_SCHEMES)
    return CellPresence(
        cell_id=config.cell_id,
        rep_address=rep_address,
        zone=config.zone,
        capacity=CellCapacity(total.memory_mb, total.disk_mb, total.containers),
        rootfs_provider_list=(*preloaded, *map(Provider, config.providers)),
        placement_tags=config.placement_tags,
        optional_placement_tags=config.optional_placement_tags,
        rep_url=rep_url,
    )
