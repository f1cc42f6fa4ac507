"""A cell on real sockets, a real disk and the real clock."""

import asyncio
import importlib
import random
import socket
import ssl
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial

from aiohttp import web
from aiohttp.typedefs import Middleware

from rep.agent.loggregator import Loggregator
from rep.agent.logs import root_logger
from rep.agent.shutdown import Shutdown
from rep.agent.state_dir import StateDir, open_state_dir
from rep.agent.worlds import World, make_backend, real_world, simulated_world
from rep.api.replies import api_errors
from rep.base.errors import RepError, describe
from rep.cell.cell import Cell
from rep.cell.routes import CellRoutes
from rep.config.tls import callback_context, server_context, transfer_context
from rep.executor.health import UnhealthyError
from rep.executor.steps.errors import StoppedError
from rep.lager.logger import Logger, Sink
from rep.model.config import Config
from rep.server.disk_check import DiskCheck
from rep.server.metrics import Metrics
from rep.store.disk import open_store
from rep.store.null import NoStore
from rep.store.protocol import Store
from rep.web.listeners import bind, guard_for, listening, url_of


@dataclass(frozen=True, slots=True)
class Server:
    """A cell that is listening, and its two addresses."""

    cell: Cell
    api_url: str
    rep_url: str


@asynccontextmanager
async def serving(
    config: Config, *, sink: Sink, shutdown: Shutdown, insecure: bool = False
) -> AsyncIterator[Server]:
    """Starts a cell and its listeners. Leaving shuts it down.

    A `shutdown` during start-up raises `StoppedError`.
    """
    logger = root_logger(config, sink, clock=time.time_ns)
    disks = DiskCheck(config)
    try:
        async with AsyncExitStack() as stack:
            async with shutdown.stop.interrupts():
                server = await _start(stack, config, logger, insecure=insecure)
            logger.info("started", {"cell-id": config.cell_id})
            if config.disk_health_check_paths:
                server.cell.spawn_loop(disks.run(server.cell.evacuate, logger))
            try:
                yield server
            finally:
                await server.cell.shut_down(shutdown.cause, hurry=shutdown.hurry)
        if isinstance(failure := server.cell.failure, UnhealthyError):
            raise failure
        if failure:
            raise RepError(f"internal error: {describe(failure)}") from failure
        if disks.problem:
            raise RepError(disks.problem)
    except StoppedError:
        logger.info("exited")
        raise
    except RepError as error:
        logger.error("exited-with-failure", error)
        raise
    logger.info("exited")


async def _start(
    stack: AsyncExitStack, config: Config, logger: Logger, *, insecure: bool
) -> Server:
    # Certificates and ports come first, so that a mistake is reported before anything changes.
    guard = await asyncio.to_thread(_guard, config, insecure=insecure)
    scheme = "https" if config.cert_file else "http"
    admin, securable = [
        stack.enter_context(
            await asyncio.to_thread(
                bind, key, getattr(config, key), any_address=insecure or scheme == "https"
            )
        )
        for key in ("listen_addr", "listen_addr_securable")
    ]
    state = None
    store: Store = NoStore()
    if config.backend != "sim" or config.state_dir or config.bbs_address:
        state = await asyncio.to_thread(stack.enter_context, open_state_dir(config))
        store = await stack.enter_async_context(open_store(state.file, logger))
    if state and config.bbs_address:
        cell = await _join(
            stack, config, state, store, admin=admin, securable=securable, logger=logger
        )
        routes = CellRoutes(cell)
        admin_routes, cell_routes = routes.admin(), routes.securable()
    else:
        world = await _world(config, state, store, logger)
        cell, admin_routes, cell_routes = await _stand_alone(
            stack, config, world, rep_url=url_of(securable, scheme), logger=logger
        )
    metrics = Metrics(lambda: [cell])
    cell.spawn_loop(metrics.watch_loop())
    admin_routes.append(metrics.route())
    await stack.enter_async_context(listening(admin, admin_routes, guard=guard, errors=api_errors))
    await stack.enter_async_context(
        listening(securable, cell_routes, guard=guard, errors=api_errors)
    )
    return Server(cell, api_url=url_of(admin, scheme), rep_url=url_of(securable, scheme))


async def _stand_alone(
    stack: AsyncExitStack, config: Config, world: World, *, rep_url: str, logger: Logger
) -> tuple[Cell, list[web.RouteDef], list[web.RouteDef]]:
    """Starts a cell with a BBS of its own. Also gives the routes of its two listeners."""
    # Only a cell by itself pays for the embedded BBS and `/api`.
    for module in ("rep.api.single_cell", "rep.bbs.embedded.http_callbacks"):
        await asyncio.to_thread(importlib.import_module, module)
    from rep.agent.standalone import open_standalone
    from rep.api.single_cell import single_cell_routes
    from rep.bbs.embedded.http_callbacks import HTTPCallbacks

    callbacks = HTTPCallbacks(partial(callback_context, config))
    standalone = await stack.enter_async_context(
        open_standalone(config, world, rep_url=rep_url, callbacks=callbacks, logger=logger)
    )
    return standalone.cell, single_cell_routes(standalone), standalone.cell_routes()


async def _join(
    stack: AsyncExitStack,
    config: Config,
    state: StateDir,
    store: Store,
    *,
    admin: socket.socket,
    securable: socket.socket,
    logger: Logger,
) -> Cell:
    """Starts a cell that belongs to a real Diego."""
    # Only a joined cell pays for protobuf and gRPC.
    await asyncio.to_thread(importlib.import_module, "rep.agent.joined")
    from rep.agent.joined import advertised_address, open_joined

    address = await asyncio.to_thread(advertised_address, config)
    world = await _world(config, state, store, logger, address)
    joined = open_joined(
        config,
        world,
        owner=state.owner.uuid,
        rep_address=f"http://{address}:{admin.getsockname()[1]}",
        rep_url=config.rep_url or f"https://{config.rep_host}:{securable.getsockname()[1]}",
        logger=logger,
    )
    return await stack.enter_async_context(joined)


async def _world(
    config: Config, state: StateDir | None, store: Store, logger: Logger, address: str = "127.0.0.1"
) -> World:
    """The real or simulated machine. `address` is where containers' ports are published."""
    if state is None or config.backend == "sim":
        return simulated_world(
            config, clock=time.time_ns, rng=random.Random(), store=store, loggregator=Loggregator()
        )
    backend = await asyncio.to_thread(
        make_backend, config, state, state.owner, logger=logger, publish_address=address
    )
    tls = await asyncio.to_thread(transfer_context, config)
    return real_world(
        config,
        backend,
        store=store,
        tls=tls,
        cache_dir=state.cache_dir,
        work_dir=state.work_dir,
        uuid=state.owner.uuid,
        files_dir=state.files_dir,
    )


def _guard(config: Config, *, insecure: bool) -> Middleware | ssl.SSLContext:
    """What protects the listeners: mutual TLS, or else a check of each request."""
    if config.cert_file:
        return server_context(config)
    return guard_for(config, (config.listen_addr, config.listen_addr_securable), insecure=insecure)
