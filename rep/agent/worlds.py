"""The backend and the transfers that a configuration names, real or simulated."""

import asyncio
import random
import ssl
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rep.agent.credentials import OpenCredentials, real_credentials, simulated_credentials
from rep.agent.loggregator import Loggregator
from rep.agent.state_dir import StateDir
from rep.backends.protocol import Backend, Owner
from rep.backends.sim import SimBackend, SimWorld
from rep.base.clock import Clock
from rep.base.pacing import Turnstile
from rep.base.shared import SharedWork
from rep.cell.drivers import drivers_on_disk, no_drivers
from rep.executor.registry import Registry
from rep.executor.transfers.http import HTTPTransfers
from rep.executor.transfers.protocol import Transfers
from rep.executor.transfers.sim import SimTransfers
from rep.executor.volumes.protocol import FindDrivers
from rep.lager.logger import Logger
from rep.model.config import Config
from rep.store.null import NoStore
from rep.store.protocol import Store


@dataclass(frozen=True, slots=True, kw_only=True)
class World:
    """The machine under a cell: all that the cell touches, but for its BBS."""

    backend: Backend
    open_transfers: Callable[[Logger], AbstractAsyncContextManager[Transfers]]
    """Opens the downloads and uploads, given the uploader's log session."""
    find_drivers: FindDrivers
    open_credentials: OpenCredentials
    store: Store
    registry: Registry
    clock: Clock
    rng: random.Random
    files_dir: Path | None = None
    """Holds the files that definitions bring with them. A simulated machine has none."""
    uuid: str | None = None
    """Its store's, which marks its files. None on a simulated machine."""
    output_clock: Clock | None = None
    """Stamps output instead of `clock`, for a simulated clock that advances with each reading."""
    shared_checks: SharedWork | None = None
    """Cells on one runtime that check its health at the same time use one container."""
    turnstile: Turnstile | None = None
    """Paces the operations of all the cells that share a real event loop."""
    loggregator: Loggregator | None = None
    """None on a machine that can have no agent, as in virtual time."""
    wants_names: bool = False
    """Whether its containers are to reach LRPs by name, as those of a cluster do."""


def simulated_world(
    config: Config,
    *,
    clock: Clock,
    rng: random.Random,
    machine: SimWorld | None = None,
    store: Store | None = None,
    loggregator: Loggregator | None = None,
) -> World:
    machine, store = machine or SimWorld(config.sim_profile, rng), store or NoStore()
    return World(
        backend=SimBackend(owner=Owner(config.cell_id, ""), stacks=config.stacks, world=machine),
        open_transfers=lambda log: nullcontext(SimTransfers(log, machine)),
        find_drivers=no_drivers,
        open_credentials=partial(simulated_credentials, clock),
        store=store,
        registry=Registry(store, cell_id=config.cell_id, clock=clock),
        clock=clock,
        rng=rng,
        loggregator=loggregator,
    )


def real_world(
    config: Config,
    backend: Backend,
    *,
    store: Store,
    tls: ssl.SSLContext,
    cache_dir: Path,
    work_dir: Path,
    uuid: str,
    files_dir: Path,
    url_aliases: Mapping[str, str] | None = None,
    shared_checks: SharedWork | None = None,
) -> World:
    """A world with real downloads and the real clock. `tls` is for downloads and uploads."""
    rng = random.Random()

    @asynccontextmanager
    async def open_transfers(log: Logger) -> AsyncIterator[Transfers]:
        for directory in (cache_dir, work_dir):
            await asyncio.to_thread(directory.mkdir, exist_ok=True)
        async with HTTPTransfers(
            cache_path=cache_dir,
            work_dir=work_dir,
            max_cache_size_bytes=config.max_cache_size_in_bytes,
            min_free_bytes=config.min_cache_partition_free_bytes,
            ssl=tls,
            uploader_log=log,
            rng=rng,
            aliases=url_aliases,
        ) as transfers:
            yield transfers

    return World(
        backend=backend,
        open_transfers=open_transfers,
        find_drivers=drivers_on_disk,
        open_credentials=partial(real_credentials, uuid),
        files_dir=files_dir,
        uuid=uuid,
        store=store,
        registry=Registry(store, cell_id=config.cell_id, clock=time.time_ns),
        clock=time.time_ns,
        rng=rng,
        shared_checks=shared_checks,
        loggregator=Loggregator(),
    )


def make_backend(
    config: Config,
    state: StateDir,
    owner: Owner,
    *,
    logger: Logger,
    publish_address: str = "127.0.0.1",
) -> Backend:
    """The backend that `config` names. Blocks, as it imports only that one."""
    if config.backend == "sim":
        return SimBackend(owner=owner, stacks=config.stacks)
    if config.backend == "process":
        from rep.backends.process import ProcessBackend

        root = state.path / "containers"
        return ProcessBackend(owner=owner, root=root, stacks=config.stacks)
    from rep.backends.docker import DockerBackend

    return DockerBackend(
        owner=owner,
        stacks=config.stacks,
        toolbox_image=config.toolbox_image,
        pull_policy=config.image_pull_policy,
        timeout_s=config.docker_timeout,
        work_dir=state.work_dir,
        # A logger of its own, so that it takes none of the root's session numbers.
        logger=logger.with_data({}),
        publish_address=publish_address,
    )
