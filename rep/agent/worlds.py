"""The backend and the transfers that a configuration names, real or simulated."""

import random
import time
from contextlib import nullcontext

from rep.agent.assembly import World
from rep.agent.state_dir import StateDir
from rep.backends.protocol import Backend, Owner
from rep.backends.sim import SimBackend, SimWorld
from rep.base.clock import Clock
from rep.cell.drivers import drivers_on_disk, no_drivers
from rep.config.tls import transfer_context
from rep.executor.transfers.sim import SimTransfers
from rep.lager.logger import Logger
from rep.model.config import Config
from rep.store.null import NoStore
from rep.store.protocol import Store


def simulated_world(
    config: Config,
    *,
    clock: Clock,
    rng: random.Random,
    machine: SimWorld | None = None,
    store: Store | None = None,
) -> World:
    machine = machine or SimWorld(config.sim_profile, rng)
    return World(
        backend=SimBackend(owner=Owner(config.cell_id, ""), stacks=config.stacks, world=machine),
        open_transfers=lambda log: nullcontext(SimTransfers(log, machine)),
        find_drivers=no_drivers,
        store=store or NoStore(),
        clock=clock,
        rng=rng,
    )


def real_world(
    config: Config,
    state: StateDir | None,
    store: Store,
    *,
    logger: Logger,
    publish_address: str = "127.0.0.1",
) -> World:
    """On the real clock. Blocks, to load certificates and to import only what is used."""
    rng = random.Random()
    if state is None or config.backend == "sim":
        return simulated_world(config, clock=time.time_ns, rng=rng, store=store)
    from rep.executor.transfers.http import HTTPTransfers

    tls = transfer_context(config)
    return World(
        backend=make_backend(
            config, state, state.owner, logger=logger, publish_address=publish_address
        ),
        open_transfers=lambda log: HTTPTransfers(
            cache_path=state.cache_dir,
            work_dir=state.work_dir,
            max_cache_size_bytes=config.max_cache_size_in_bytes,
            ssl=tls,
            uploader_log=log,
            rng=rng,
        ),
        find_drivers=drivers_on_disk,
        store=store,
        clock=time.time_ns,
        rng=rng,
    )


def make_backend(
    config: Config,
    state: StateDir,
    owner: Owner,
    *,
    logger: Logger,
    publish_address: str = "127.0.0.1",
) -> Backend:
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
