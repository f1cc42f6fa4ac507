"""Builds and starts a cell from the parts that it is handed, real or simulated."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from msgspec.structs import replace

from rep.agent.egress import open_egress
from rep.agent.identity import open_identity
from rep.agent.proxy import open_proxy
from rep.agent.worlds import World
from rep.bbs.protocol import BBS
from rep.cell.admission import Admission
from rep.cell.cell import Cell
from rep.cell.startup import prepare_runtime
from rep.executor.executor import Executor
from rep.executor.extensions.mounted_files import remove_strays
from rep.executor.extensions.volumes import Volumes
from rep.executor.volumes.claims import VolumeClaims
from rep.executor.volumes.mounts import DriverMounts
from rep.lager.logger import Logger
from rep.model.auction import Resources
from rep.model.config import Config
from rep.model.presence import CellCapacity, CellPresence, Provider
from rep.model.rootfs import PRELOADED_SCHEMES
from rep.output.envelope import OutputSink
from rep.output.meter import NO_METER


@dataclass(frozen=True, slots=True, kw_only=True)
class ControlPlane:
    """What a cell reports to: a real Diego, or the BBS in its own process."""

    bbs: BBS
    admission: Admission
    output: OutputSink
    register: Callable[[Cell], AbstractAsyncContextManager[bool]]
    """Makes the started cell known while the context lasts. Gives whether the BBS has any work."""


@asynccontextmanager
async def open_cell(
    config: Config,
    world: World,
    plane: ControlPlane,
    *,
    rep_url: str,
    logger: Logger,
    volume_claims: VolumeClaims | None = None,
) -> AsyncIterator[Cell]:
    """Gives a started cell, which has taken up the containers of its last run.

    Leaving only detaches from the containers. `Cell.shut_down` is what removes them.
    """
    async with AsyncExitStack() as stack:
        stack.push_async_callback(world.backend.close)
        restored = world.registry.load()
        await world.registry.commit()
        known = [record.guid for record in restored]
        total = await prepare_runtime(
            world.backend, known=known, config=config, clock=world.clock, logger=logger
        )
        if world.files_dir:
            await asyncio.to_thread(remove_strays, world.files_dir, set(known))
        forwarding = world.loggregator and await world.loggregator.start(
            stack, config, world.store, world.clock, logger
        )
        meter = forwarding.meter if forwarding else NO_METER
        has_identity, identity = await open_identity(
            config, world, restored, logger=logger, meter=meter
        )
        if config.instance_identity_cred_dir and not has_identity:
            config = replace(config, instance_identity_cred_dir="")
        has_proxy, proxy = await open_proxy(config, world, identity, restored, logger)
        if config.enable_container_proxy and not has_proxy:
            config = replace(config, enable_container_proxy=False)
        egress = await open_egress(config, world.backend, logger)
        opening = world.open_transfers(logger.session("URLUploader"))
        transfers = await stack.enter_async_context(opening)
        drivers = DriverMounts(world.registry, logger, meter)
        executor = Executor(
            config,
            total,
            backend=world.backend,
            transfers=transfers,
            files_dir=world.files_dir,
            volumes=Volumes(config, drivers, volume_claims, on_disk=world.files_dir is not None),
            registry=world.registry,
            optional=[each for each in (egress, identity, proxy) if each],
            wants_names=world.wants_names,
            output=forwarding.beside(plane.output) if forwarding else plane.output,
            meter=meter,
            clock=world.output_clock or world.clock,
            rng=world.rng,
            logger=logger,
        )
        cell = Cell(
            config,
            executor,
            bbs=plane.bbs,
            admission=plane.admission,
            store=world.store,
            find_drivers=world.find_drivers,
            shared_checks=world.shared_checks,
            turnstile=world.turnstile,
            rng=world.rng,
            rep_url=rep_url,
            logger=logger,
        )
        stack.push_async_callback(cell.detach)
        await executor.restore(restored)
        if forwarding:
            await forwarding.report_on(cell)
        await cell.start()
        if await stack.enter_async_context(plane.register(cell)):
            cell.bulker.sync_now()  # Some of that work may have lost its container meanwhile.
        await transfers.sweep()
        yield cell


def presence_of(
    config: Config,
    total: Resources,
    rep_address: str,
    rep_url: str,
    versions: Mapping[str, str] | None = None,
) -> CellPresence:
    """What a cell tells the BBS of itself. `versions` are those of its stacks, if known."""
    names = {stack: stack for stack in config.stacks}
    names |= {stack: f"{stack}@{version}" for stack, version in (versions or {}).items()}
    extra = tuple(names.pop(stack) for stack in config.extra_stacks)
    preloaded = [Provider(scheme, tuple(names.values())) for scheme in PRELOADED_SCHEMES]
    if extra:
        preloaded.append(Provider("extra", extra))
    return CellPresence(
        cell_id=config.cell_id,
        rep_address=rep_address,
        zone=config.zone,
        capacity=CellCapacity(total.memory_mb, total.disk_mb, total.containers),
        rootfs_provider_list=(*preloaded, *map(Provider, config.providers)),
        placement_tags=config.placement_tags,
        optional_placement_tags=config.optional_placement_tags,
        rep_url=rep_url,
        # The BBS would not list a cell with an empty one.
        annotations={key: value for key, value in config.cell_annotations.items() if key and value},
    )
