"""The one machine under all of a cluster's cells: its engine, its memory and its disk."""

import asyncio
import dataclasses
import random
import ssl
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from rep.agent.clean import clean_cell
from rep.agent.loggregator import Loggregator
from rep.agent.state_dir import StateDir
from rep.agent.worlds import World, make_backend, real_world, simulated_world
from rep.backends.protocol import Backend, Capacity, Owner
from rep.base.pacing import Turnstile
from rep.base.shared import SharedWork
from rep.config.tls import transfer_context
from rep.executor.errors import ExecutorError
from rep.executor.extensions.mounted_files import remove_strays
from rep.executor.ledger import total_resources
from rep.executor.registry import stored_cells
from rep.lager.logger import Logger
from rep.model.api import BLOB_URL
from rep.model.cluster_config import ClusterConfig
from rep.model.config import Config
from rep.model.identity import FEATURE
from rep.store.protocol import Store

_SCRATCH = "cluster"
"""The cell id that owns the containers in which images are built."""


@dataclass(frozen=True, slots=True)
class Machine:
    """What a cluster needs to start its cells: a configuration and a world for each."""

    backend: Backend
    """The cluster's own backend, which handles images and runs no work."""
    cell_configs: list[Config]
    world_for: Callable[[Config], World]


@asynccontextmanager
async def open_machine(
    config: ClusterConfig, state: StateDir, store: Store, *, blobs_url: str, logger: Logger
) -> AsyncIterator[Machine]:
    """Prepares the backend, and removes the containers of cells that are no longer configured."""
    if config.identity:
        config = await asyncio.to_thread(_with_identity, config, state)
    stacks = tuple(map(":".join, config.all_stacks().items()))
    whole = replace(config, preloaded_root_fs=stacks)
    rng, checks = random.Random(), SharedWork()
    backend = await asyncio.to_thread(
        make_backend, whole, state, Owner(_SCRATCH, state.owner.uuid), logger=logger
    )

    def backend_for(cell: Config) -> Backend:
        owner = Owner(cell.cell_id, state.owner.uuid)
        if sibling := getattr(backend, "sibling", None):
            found: Backend = sibling(owner)
            return found
        return make_backend(cell, state, owner, logger=logger)

    def world_for(tls: ssl.SSLContext, cell: Config) -> World:
        world = real_world(
            cell,
            backend_for(cell),
            store=store,
            tls=tls,
            cache_dir=state.cache_dir / cell.cell_id,
            work_dir=state.work_dir / cell.cell_id,
            uuid=state.owner.uuid,
            files_dir=state.files_dir / cell.cell_id,
            url_aliases={BLOB_URL: blobs_url},
            shared_checks=checks,
        )
        return dataclasses.replace(world, wants_names=True)

    def simulated(cell: Config) -> World:
        agent = Loggregator()
        return simulated_world(cell, clock=time.time_ns, rng=rng, store=store, loggregator=agent)

    async with AsyncExitStack() as stack:
        stack.push_async_callback(backend.close)
        tls = None
        if config.backend != "sim":  # Loading the system's CAs is slow, so it runs alongside.
            tls = asyncio.create_task(asyncio.to_thread(transfer_context, config))
            stack.push_async_callback(asyncio.wait, [tls])
        await backend.ping()
        await backend.prepare()
        for handle in await backend.handles():
            await backend.destroy(handle)
        if config.identity:  # Whoever asks for it by its flag does not want to go without.
            await backend.check_live_mounts(Path(config.instance_identity_cred_dir), FEATURE)
        cells = list(config.cell_configs())
        wanted = {cell.cell_id for cell in cells}
        for cell_id in stored_cells(store):
            if cell_id not in wanted:  # An earlier run had it, and may have been killed.
                await (former := backend_for(replace(cells[0], cell_id=cell_id))).prepare()
                await clean_cell(former, store, cell_id)
        await asyncio.to_thread(remove_strays, state.files_dir, wanted)
        if tls is None:
            yield Machine(backend, cells, _taking_turns(simulated))
        else:
            shares = share_out(cells, await backend.capacity())
            yield Machine(backend, shares, _taking_turns(partial(world_for, await tls)))


def _taking_turns(world_for: Callable[[Config], World]) -> Callable[[Config], World]:
    """Gives every cell's world the same turnstile."""
    turnstile = Turnstile()
    return lambda cell: dataclasses.replace(world_for(cell), turnstile=turnstile)


def _with_identity(config: ClusterConfig, state: StateDir) -> ClusterConfig:
    from rep.cluster.identity import with_identity  # Slow to import, and seldom needed.

    return with_identity(config, state.path)


def share_out(cells: list[Config], capacity: Capacity) -> list[Config]:
    """Divides the machine among cells. Those of size `auto` share what the others leave."""
    cache_bytes = cells[0].max_cache_size_in_bytes // len(cells)
    shares = [replace(cell, max_cache_size_in_bytes=cache_bytes) for cell in cells]
    for key in ("memory_mb", "disk_mb"):
        given = [int(size) for cell in cells if (size := getattr(cell, key)) != "auto"]
        if len(given) == len(cells):
            continue
        whole = replace(cells[0], **{"memory_mb": 1, "disk_mb": 1, key: "auto"})
        total_mb = getattr(total_resources(whole, capacity), key)
        if (each_mb := (total_mb - sum(given)) // (len(cells) - len(given))) <= 0:
            raise ExecutorError(
                f"{key}: the cells with a size take {sum(given)} of the {total_mb} MB, "
                "and leave nothing for the others. Give those a size too"
            )
        shares = [replace(c, **{key: each_mb}) if getattr(c, key) == "auto" else c for c in shares]
    return shares
