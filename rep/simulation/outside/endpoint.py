"""The ports at which an outside auctioneer finds a simulation's BBS, cells and Locket."""

import asyncio
import socket
import ssl
import tempfile
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Middleware

from rep.api.cells import CellAPI
from rep.api.replies import api_errors
from rep.base.errors import RepError
from rep.base.tls import system_context
from rep.bbs.embedded import server as bbs_server
from rep.cluster.cell_routes import cell_routes
from rep.cluster.core import Cluster
from rep.model.cluster_config import ClusterConfig
from rep.model.urls import without_credentials
from rep.server.mutual_tls import MutualTLS, bind_tls, listen, prepare_tls
from rep.web.http import MAX_BODY_BYTES, go_statuses
from rep.web.listeners import BACKLOG, guard_for, url_of

START_TIMEOUT_S = 60
_FOR_EVER_S = 10**9


@dataclass(frozen=True, slots=True, kw_only=True)
class Endpoint:
    """An auctioneer's URL, and the sockets on which one run answers it."""

    auctioneer_url: str
    client_tls: ssl.SSLContext
    plain: socket.socket
    url: str
    guard: Middleware
    tls: MutualTLS | None

    @property
    def bbs_url(self) -> str:
        return self.tls.url if self.tls else self.url

    def await_auctioneer(self, on_wait: Callable[[], None]) -> None:
        """Blocks until the auctioneer listens. Calls `on_wait` once if it does not at first."""
        url, deadline_s = urlsplit(self.auctioneer_url), time.monotonic() + START_TIMEOUT_S
        address = url.hostname, url.port or (443 if url.scheme == "https" else 80)
        has_waited = False
        while True:
            try:
                return socket.create_connection(address, timeout=5).close()
            except OSError as error:
                if time.monotonic() > deadline_s or isinstance(error, socket.gaierror):
                    shown = without_credentials(self.auctioneer_url)
                    raise RepError(f"no auctioneer at {shown}: {error.strerror or error}") from None
            if not has_waited:
                on_wait()
            has_waited = True
            time.sleep(0.1)

    @asynccontextmanager
    async def serving(self, cluster: Cluster, watch: Middleware) -> AsyncIterator[None]:
        """Serves what an auctioneer needs of a cluster. `watch` sees each request."""
        diego = [*bbs_server.routes(cluster.bbs, cluster.store), *cell_routes(cluster)]
        listings = [each for each in CellAPI(cluster, None).routes() if each.method == "GET"]
        async with _listening(self.plain, [*diego, *listings], [self.guard, watch], None):
            if self.tls is None:
                yield
                return
            async with _listening(self.tls.sockets.bbs, diego, [watch], self.tls.server):
                yield


@contextmanager
def open_endpoint(config: ClusterConfig) -> Iterator[Endpoint]:
    """Binds the ports that `config` names. With `tls`, Locket answers from now on. Blocks."""
    with ExitStack() as stack:
        plain, tls = listen(stack, "listen", config.listen, any_address=False), None
        if config.tls:
            sockets = bind_tls(stack, config)
            tls = prepare_tls(sockets, config, _directory(stack, config.state_dir))
            stack.enter_context(_locket_in_thread(tls))
        yield Endpoint(
            auctioneer_url=config.auctioneer.rstrip("/"),
            client_tls=tls.client if tls else system_context(),
            plain=plain,
            url=url_of(plain),
            guard=guard_for(config, [config.listen], insecure=False),
            tls=tls,
        )


def _directory(stack: ExitStack, given: str) -> Path:
    if not given:
        return Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rep-simulate-")))
    try:
        (path := Path(given).expanduser()).mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise RepError(f"--state-dir: cannot use {given}: {error.strerror}") from error
    return path


@contextmanager
def _locket_in_thread(tls: MutualTLS) -> Iterator[None]:
    """Serves Locket in real time: the auctioneer renews its lock by the real clock."""
    from rep.server.locket import serving_locket

    done = threading.Event()

    async def serve() -> None:
        async with serving_locket(tls):
            await asyncio.to_thread(done.wait)

    with ThreadPoolExecutor(1) as pool:
        served = pool.submit(asyncio.run, serve())
        try:
            yield
        finally:
            done.set()
        served.result()


@asynccontextmanager
async def _listening(
    sock: socket.socket,
    routes: list[web.RouteDef],
    middlewares: list[Middleware],
    tls: ssl.SSLContext | None,
) -> AsyncIterator[None]:
    """Like `rep.web.listeners.listening`, but no connection times out.

    In virtual time, one would be closed a real instant before its client uses it again.
    """
    app = web.Application(
        middlewares=[*middlewares, api_errors, go_statuses], client_max_size=MAX_BODY_BYTES
    )
    app.add_routes(routes)
    runner = web.AppRunner(
        app,
        access_log=None,
        shutdown_timeout=0.001,
        handler_cancellation=True,
        keepalive_timeout=_FOR_EVER_S,
    )
    await runner.setup()
    assert runner.server
    try:
        server = await asyncio.get_running_loop().create_server(
            runner.server,
            sock=sock,
            backlog=BACKLOG,
            ssl=tls,
            ssl_handshake_timeout=_FOR_EVER_S if tls else None,
        )
        with closing(server):
            yield
    finally:
        await runner.cleanup()
