"""A standalone cell on real sockets, a real disk and the real clock."""

import asyncio
import random
import socket
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from msgspec.structs import replace

from rep.base.errors import RepError, describe
from rep.cell.cell import Cell
from rep.cell.drivers import drivers_on_disk, no_drivers
from rep.cluster.listeners import bind, browser_guard, listening, url_of
from rep.cluster.logs import root_logger
from rep.cluster.runtime import new_backend, new_transfers
from rep.cluster.shutdown import Shutdown
from rep.cluster.standalone import open_standalone
from rep.cluster.state_dir import open_state_dir
from rep.executor.steps.errors import StoppedError
from rep.executor.transfers.protocol import Transfers
from rep.lager.logger import Logger, Sink
from rep.model.config import Address, Config


@dataclass(frozen=True, slots=True)
class Server:
    cell: Cell
    api_url: str
    rep_url: str


@asynccontextmanager
async def serving(
    config: Config, *, sink: Sink, shutdown: Shutdown, insecure: bool = False
) -> AsyncIterator[Server]:
    """Leaving removes every container. A `shutdown` during start-up raises `StoppedError`."""
    logger = root_logger(config, sink, clock=time.time_ns)
    try:
        async with AsyncExitStack() as stack:
            async with shutdown.stop.interrupts():
                server = await _start(stack, config, logger, insecure=insecure)
            logger.info("started", {"cell-id": config.cell_id})
            try:
                yield server
            finally:
                await server.cell.shut_down(shutdown.cause, hurry=shutdown.hurry)
        if failure := server.cell.failure:
            raise RepError(f"internal error: {describe(failure)}") from failure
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
    if config.supported_providers is None:
        config = replace(
            config, supported_providers=() if config.backend == "process" else ("docker",)
        )
    # The sockets come first, so that a taken port is reported before anything has changed.
    admin, securable = [
        stack.enter_context(
            await asyncio.to_thread(bind, key, getattr(config, key), insecure=insecure)
        )
        for key in ("listen_addr", "listen_addr_securable")
    ]
    state = None
    if config.backend != "sim" or config.state_dir:
        state = await asyncio.to_thread(stack.enter_context, open_state_dir(config))
    rng = random.Random()

    @asynccontextmanager
    async def open_transfers(log: Logger) -> AsyncIterator[Transfers]:
        made = await asyncio.to_thread(new_transfers, config, state, rng=rng, uploader_log=log)
        async with made as transfers:
            yield transfers

    standalone = await stack.enter_async_context(
        open_standalone(
            config,
            backend=await asyncio.to_thread(new_backend, config, state, logger),
            open_transfers=open_transfers,
            find_drivers=no_drivers if config.backend == "sim" else drivers_on_disk,
            rep_url=url_of(securable),
            clock=time.time_ns,
            rng=rng,
            logger=logger,
        )
    )
    guard = browser_guard(_host_names(config, insecure=insecure), any_address=insecure)
    await stack.enter_async_context(listening(admin, standalone.all_routes(), guard=guard))
    await stack.enter_async_context(listening(securable, standalone.cell_routes(), guard=guard))
    return Server(standalone.cell, api_url=url_of(admin), rep_url=url_of(securable))


def _host_names(config: Config, *, insecure: bool) -> list[str]:
    listened = (config.listen_addr, config.listen_addr_securable)
    own = [socket.gethostname()] if insecure else []
    return [*config.allowed_hosts, *own, *(Address.parse(text).host for text in listened)]
