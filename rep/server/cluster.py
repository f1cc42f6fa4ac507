"""A cluster on real sockets, a real disk and the real clock."""

import asyncio
import dataclasses
import random
import socket
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from aiohttp import web
from msgspec.structs import replace

from rep.agent.faults import Faults
from rep.agent.logs import root_logger
from rep.agent.shutdown import Shutdown
from rep.agent.state_dir import StateDir, open_state_dir
from rep.api.census import Census
from rep.api.faults import fault_routes
from rep.api.history import History
from rep.api.replies import api_errors
from rep.api.routes import api_routes
from rep.base.errors import RepError, describe
from rep.bbs.clients import AuctioneerClient
from rep.bbs.embedded import server as bbs_server
from rep.bbs.embedded.http_callbacks import HTTPCallbacks
from rep.cluster.blobs import BlobStore
from rep.cluster.cell_routes import cell_routes
from rep.cluster.core import CLUSTER_LOG, Cluster, open_cluster
from rep.cluster.faults import start_faults, zones_of
from rep.cluster.log_files import LogFiles
from rep.cluster.machine import open_machine
from rep.cluster.pinning import Pinning
from rep.cluster.router import Router
from rep.cluster.routing import RoutingTable
from rep.cluster.snapshot.fleet import SnapshotConfig
from rep.cluster.snapshot.restore import restore
from rep.config.tls import callback_context
from rep.model.cluster_config import ClusterConfig
from rep.server.metrics import Metrics
from rep.server.mutual_tls import MutualTLS, bind_tls, listen, prepare_tls
from rep.store.disk import open_store
from rep.store.null import NoStore
from rep.store.protocol import Store
from rep.web.listeners import guard_for, listening, own_names, url_of


@dataclass(frozen=True, slots=True)
class Served:
    """A cluster that is listening, and where to find it."""

    cluster: Cluster
    url: str
    state_dir: Path
    logs: LogFiles
    cfdot_env: dict[str, str]
    """The variables that point Diego's `cfdot` command at the cluster. Empty without TLS."""
    discard: Callable[[], None] | None = None
    """Removes the files of a cluster that keeps nothing, for a process about to exit. Blocks."""
    auctioneer_config: Path | None = None
    """With TLS, the `auctioneer.json` that points Diego's own auctioneer at the cluster."""
    faults: Faults | None = None
    """None unless the cells are simulated."""


@dataclass(frozen=True, slots=True)
class Harness:
    """What `rep conformance` puts into a cluster. That then leaves stored records and blobs be."""

    auctioneer: AuctioneerClient
    wrap: Callable[[web.RouteDef], web.RouteDef]
    """Is applied to each route of the BBS and the cells."""


@dataclass(slots=True)
class _Prepared:
    """A cluster's sockets, directories and certificates, which take blocking calls to set up."""

    plain: socket.socket
    state: StateDir
    blobs: BlobStore
    logs: LogFiles
    tls: MutualTLS | None = None


@asynccontextmanager
async def serving_cluster(
    config: ClusterConfig,
    *,
    shutdown: Shutdown,
    warn: Callable[[str], None],
    insecure: bool = False,
    harness: Harness | None = None,
) -> AsyncIterator[Served]:
    """Starts a cluster and its listeners. Leaving shuts it down.

    A `shutdown` during start-up raises `StoppedError`.
    """
    async with AsyncExitStack() as stack:
        blocking = ExitStack()
        stack.push_async_callback(asyncio.to_thread, blocking.close)
        prepared = await asyncio.to_thread(_prepare, blocking, config, warn, insecure=insecure)
        async with shutdown.stop.interrupts():
            served = await _start(stack, config, prepared, harness, insecure=insecure)
        if _is_ephemeral(config):
            served = dataclasses.replace(served, discard=blocking.close)
        try:
            yield served
        finally:
            await served.cluster.shut_down(shutdown.cause, hurry=shutdown.hurry)
    if failure := served.cluster.failure:
        raise RepError(f"internal error: {describe(failure)}") from failure


def _prepare(
    stack: ExitStack, config: ClusterConfig, warn: Callable[[str], None], *, insecure: bool
) -> _Prepared:
    # Ports come first, so that a mistake is reported before anything changes.
    plain = listen(stack, "listen", config.listen, any_address=insecure)
    secure = bind_tls(stack, config) if config.tls else None
    if _is_ephemeral(config):
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="rep-up-"))
        config = replace(config, state_dir=scratch)
    state = stack.enter_context(open_state_dir(config, cluster=True))
    logs = stack.enter_context(LogFiles(state.path / "logs", on_loss=warn))
    prepared = _Prepared(plain, state, BlobStore(state.path / "blobs", time.time_ns), logs)
    if secure:
        prepared.tls = prepare_tls(secure, config, state.path)
    return prepared


def _is_ephemeral(config: ClusterConfig) -> bool:
    return config.backend == "sim" and not config.state_dir


async def _start(
    stack: AsyncExitStack,
    config: ClusterConfig,
    prepared: _Prepared,
    harness: Harness | None,
    *,
    insecure: bool,
) -> Served:
    enter, url, tls = stack.enter_async_context, url_of(prepared.plain), prepared.tls
    logger = root_logger(config, prepared.logs.sink(CLUSTER_LOG), clock=time.time_ns)
    store: Store = NoStore()
    if not (_is_ephemeral(config) or harness or config.snapshot):
        store = await enter(open_store(prepared.state.file, logger))
    machine = await enter(
        open_machine(config, prepared.state, store, blobs_url=f"{url}/api/blobs/", logger=logger)
    )
    cluster = await enter(
        open_cluster(
            config,
            machine.world_for,
            cell_configs=machine.cell_configs,
            sink_for=prepared.logs.sink,
            store=store,
            clock=time.time_ns,
            rng=random.Random(),
            url=tls.url if tls else url,
            callbacks=HTTPCallbacks(partial(callback_context, tls.config if tls else config)),
            auctioneer_tls=tls.client if tls else None,
            auctioneer_client=harness.auctioneer if harness else None,
        )
    )
    if isinstance(config, SnapshotConfig):
        await restore(cluster, config.fleet)
    bbs = cluster.bbs
    table = RoutingTable(cluster, port=prepared.plain.getsockname()[1], logger=logger)
    router = await enter(
        Router(
            table,
            own_names=own_names(config, [config.listen], insecure=insecure),
            clock=cluster.clock,
            logger=logger,
            simulated=config.backend == "sim",
        )
    )
    metrics = Metrics(
        cluster.present, engine=machine.backend if config.backend == "docker" else None
    )
    cluster.spawn_loop(metrics.watch_loop())
    diego = [*bbs_server.routes(bbs, store, logger), *cell_routes(cluster)]
    if harness:
        diego = [harness.wrap(route) for route in diego]
    else:
        cluster.spawn_loop(prepared.blobs.sweep_for_ever(cluster.versions.in_use))
    history = History(cluster)
    census = Census(bbs, cluster.auctioneer.reason if cluster.auctioneer else None)
    pinning = Pinning(cluster, machine.backend, prepared.blobs)
    stack.push_async_callback(pinning.close)
    api = api_routes(
        cluster,
        url=url,
        state_dir=prepared.state.path,
        logs=prepared.logs,
        blobs=prepared.blobs,
        pinning=pinning,
        images=machine.backend,
        table=table,
        history=history,
        census=census,
    )
    guard = guard_for(config, [config.listen], insecure=insecure)
    faults = start_faults(cluster, random.Random()) if config.backend == "sim" else None
    routes = [*diego, *api, *fault_routes(faults, zones_of(cluster)), metrics.route()]
    await enter(listening(prepared.plain, routes, guard=guard, router=router, errors=api_errors))
    served = Served(cluster, url, prepared.state.path, prepared.logs, {}, faults=faults)
    if tls:
        from rep.server.locket import serving_locket

        await enter(listening(tls.sockets.bbs, diego, guard=tls.server, errors=api_errors))
        await enter(serving_locket(tls, lambda: bbs.cells))
        served = dataclasses.replace(
            served, cfdot_env=tls.cfdot_env, auctioneer_config=tls.auctioneer_config
        )
    return served
