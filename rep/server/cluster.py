"""A cluster on real sockets, a real disk and the real clock."""

import asyncio
import dataclasses
import random
import socket
import ssl
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from rep.agent.logs import root_logger
from rep.agent.shutdown import Shutdown
from rep.agent.state_dir import StateDir, open_state_dir
from rep.api.census import Census
from rep.api.dashboard.routes import dashboard_routes
from rep.api.faults import fault_routes
from rep.api.history import History
from rep.api.replies import api_errors
from rep.api.routes import api_routes
from rep.base.errors import RepError, describe
from rep.bbs.embedded import server as bbs_server
from rep.bbs.embedded.http_callbacks import HTTPCallbacks
from rep.cluster.blobs import BlobStore
from rep.cluster.cell_routes import cell_routes
from rep.cluster.core import CLUSTER_LOG, Cluster, open_cluster
from rep.cluster.faults import start_faults, zones_of
from rep.cluster.log_files import LogFiles
from rep.cluster.machine import open_machine
from rep.cluster.router import Router
from rep.cluster.routing import RoutingTable
from rep.config.tls import bbs_context, server_context
from rep.model.cluster_config import ClusterConfig
from rep.model.config import Address
from rep.server.metrics import Metrics
from rep.store.disk import open_store
from rep.store.null import NoStore
from rep.store.protocol import Store
from rep.web.listeners import BACKLOG, ListenError, bind, guard_for, listening, url_of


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


@dataclass(slots=True)
class _Prepared:
    """A cluster's sockets, directories and certificates, which take blocking calls to set up."""

    plain: socket.socket
    state: StateDir
    blobs: BlobStore
    logs: LogFiles
    secure: tuple[socket.socket, ssl.SSLContext] | None = None
    client_tls: ssl.SSLContext | None = None
    cfdot_env: dict[str, str] = field(default_factory=dict)


@asynccontextmanager
async def serving_cluster(
    config: ClusterConfig,
    *,
    shutdown: Shutdown,
    warn: Callable[[str], None],
    insecure: bool = False,
) -> AsyncIterator[Served]:
    """Starts a cluster and its listeners. Leaving shuts it down.

    A `shutdown` during start-up raises `StoppedError`.
    """
    async with AsyncExitStack() as stack:
        blocking = ExitStack()
        stack.push_async_callback(asyncio.to_thread, blocking.close)
        prepared = await asyncio.to_thread(_prepare, blocking, config, warn, insecure=insecure)
        async with shutdown.stop.interrupts():
            served = await _start(stack, config, prepared, insecure=insecure)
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
    plain = _listen(stack, "listen", config.listen, any_address=insecure)
    secure = (
        _listen(stack, "listen_tls", config.listen_tls, any_address=True) if config.tls else None
    )
    if _is_ephemeral(config):
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="rep-up-"))
        config = replace(config, state_dir=scratch)
    state = stack.enter_context(open_state_dir(config, cluster=True))
    logs = stack.enter_context(LogFiles(state.path / "logs", on_loss=warn))
    prepared = _Prepared(plain, state, BlobStore(state.path / "blobs", time.time_ns), logs)
    if secure:
        from rep.cluster.certificates import ensure_certificates

        url = url_of(secure, "https")
        hosts = [Address.parse(url.removeprefix("https://")).host, *config.allowed_hosts]
        files = ensure_certificates(state.path / "tls", hosts)
        config = replace(config, **files)
        prepared.secure = secure, server_context(config)
        prepared.client_tls = bbs_context(config)
        prepared.cfdot_env = {
            "BBS_URL": url,
            "CA_CERT_FILE": config.ca_cert_file,
            "CLIENT_CERT_FILE": config.cert_file,
            "CLIENT_KEY_FILE": config.key_file,
        }
    return prepared


def _listen(stack: ExitStack, key: str, address: str, *, any_address: bool) -> socket.socket:
    """Binds and listens at once, so a restored container's download waits for the blob store."""
    sock = stack.enter_context(bind(key, address, any_address=any_address))
    try:
        sock.listen(BACKLOG)
    except OSError as error:
        raise ListenError(f"{key}: cannot listen on {address}: {error.strerror}") from error
    return sock


def _is_ephemeral(config: ClusterConfig) -> bool:
    return config.backend == "sim" and not config.state_dir


async def _start(
    stack: AsyncExitStack, config: ClusterConfig, prepared: _Prepared, *, insecure: bool
) -> Served:
    enter, url = stack.enter_async_context, url_of(prepared.plain)
    logger = root_logger(config, prepared.logs.sink(CLUSTER_LOG), clock=time.time_ns)
    store: Store = NoStore()
    if not _is_ephemeral(config):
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
            url=prepared.cfdot_env.get("BBS_URL", url),
            callbacks=HTTPCallbacks(),
            auctioneer_tls=prepared.client_tls,
        )
    )
    bbs = cluster.bbs
    table = RoutingTable(cluster, port=prepared.plain.getsockname()[1])
    router = await enter(Router(table, clock=cluster.clock, simulated=config.backend == "sim"))
    metrics = Metrics(
        cluster.present, engine=machine.backend if config.backend == "docker" else None
    )
    cluster.spawn_loop(metrics.watch_loop())
    cluster.spawn_loop(
        prepared.blobs.sweep_for_ever(lambda: [*bbs.desired.values(), *bbs.tasks.values()])
    )
    diego = [*bbs_server.routes(bbs, store), *cell_routes(cluster)]
    history = History(cluster)
    census = Census(bbs, cluster.auctioneer.reason if cluster.auctioneer else None)
    api = api_routes(
        cluster,
        url=url,
        state_dir=prepared.state.path,
        logs=prepared.logs,
        blobs=prepared.blobs,
        images=machine.backend,
        table=table,
        history=history,
        census=census,
    )
    guard = guard_for(config, [config.listen], insecure=insecure)
    faults = start_faults(cluster, random.Random()) if config.backend == "sim" else None
    api += fault_routes(faults, zones_of(cluster))
    routes = [*diego, *api, *dashboard_routes(cluster, history, census), metrics.route()]
    await enter(
        listening(prepared.plain, routes, guard=guard, router=router.middleware, errors=api_errors)
    )
    if prepared.secure:
        await enter(
            listening(prepared.secure[0], diego, guard=prepared.secure[1], errors=api_errors)
        )
    return Served(cluster, url, prepared.state.path, prepared.logs, prepared.cfdot_env)
