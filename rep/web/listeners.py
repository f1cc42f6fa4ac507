"""Binds ports and serves routes, with guards that make plain HTTP safe on a developer's machine.

Whoever can post to `/work` can run commands. So without mutual TLS a listener binds to loopback,
and refuses what a web page could make a browser send to it.
"""

import asyncio
import errno
import ipaddress
import logging
import socket
import ssl
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import ExitStack, asynccontextmanager, closing
from functools import partial
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler, Middleware

from rep.base.errors import RepError
from rep.model.config import Address, Config
from rep.web.connections import IDLE_S, ConnectionLimits
from rep.web.http import MAX_BODY_BYTES, error_reply, go_statuses
from rep.web.switch import AnswerNotifier, Apps, Switch, app_guard

BACKLOG = 1024
MAX_LINE_BYTES = 2**16
"""The limit on a URL, and on one header. A browser sends us every cookie of `localhost`."""
_DRAIN_S = 1.0


def _is_our_fault(record: logging.LogRecord) -> bool:
    """Leaves out malformed requests. Their sender is told, and the error quotes their headers."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, HttpProcessingError | web.RequestPayloadError)


_SERVER_LOG = logging.getLogger(__name__)
_SERVER_LOG.addFilter(_is_our_fault)


class ListenError(RepError):
    def __init__(self, problem: str, remedy: str = "") -> None:
        super().__init__(f"{problem}. {remedy}" if remedy else problem)
        self.problem = problem
        self.remedy = remedy


def bind(key: str, text: str, *, any_address: bool) -> socket.socket:
    """Binds a socket to `text`, the HOST:PORT in the setting `key`.

    The address must be loopback unless `any_address` is set. The call blocks, to look the name up.
    Connections are refused until the socket is passed to `listening`.
    """
    address = Address.parse(text)
    try:
        found = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
        family, _, _, _, endpoint = min(found, key=lambda each: each[0] != socket.AF_INET)
        if not (any_address or _is_loopback(str(endpoint[0]))):
            raise ListenError(
                f"{key}: anyone who reaches {address} could run commands here",
                "Listen on 127.0.0.1, set up mutual TLS, or pass --insecure",
            )
        with ExitStack() as on_failure:
            sock = on_failure.enter_context(socket.socket(family))
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            sock.bind(endpoint)
            on_failure.pop_all()
        return sock
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            flag = key.replace("_", "-")
            raise ListenError(
                f"{key}: {address} is already in use",
                f"Stop what holds it, or pass --{flag} {address._replace(port=0)} for a free port",
            ) from error
        raise ListenError(f"{key}: cannot listen on {address}: {error}") from error


def url_of(sock: socket.socket, scheme: str = "http") -> str:
    """The URL at which this machine reaches a bound socket."""
    host, port = sock.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"{scheme}://{Address(host, port)}"


@asynccontextmanager
async def listening(
    sock: socket.socket,
    routes: Iterable[web.RouteDef],
    *,
    guard: Middleware | ssl.SSLContext,
    router: Apps | None = None,
    errors: Middleware | None = None,
) -> AsyncIterator[None]:
    """Serves `routes` on a bound socket until the context ends.

    `guard` decides who may call: it is a `browser_guard`, or a context for mutual TLS.
    A `router` takes apps' requests before the guard or any route sees them. `errors` turns the
    routes' exceptions into replies.
    """
    tls, check = (guard, None) if isinstance(guard, ssl.SSLContext) else (None, guard)
    limits = ConnectionLimits(partial(Switch, router) if router else None)
    no_apps = app_guard(router) if router else None
    middlewares = filter(None, [limits.middleware, no_apps, check, errors, go_statuses])
    app = web.Application(middlewares=middlewares, client_max_size=MAX_BODY_BYTES)
    app.add_routes(routes)
    # Without handler_cancellation, a stream with nothing to send would outlive its client.
    runner = web.AppRunner(
        app,
        logger=_SERVER_LOG,
        access_log=_SERVER_LOG if router else None,
        access_log_class=AnswerNotifier,
        max_line_size=MAX_LINE_BYTES,
        max_field_size=MAX_LINE_BYTES,
        shutdown_timeout=_DRAIN_S,
        handler_cancellation=True,
        keepalive_timeout=IDLE_S,
        auto_decompress=router is None,
    )
    await runner.setup()
    limits.server = runner.server
    try:
        try:
            server = await asyncio.get_running_loop().create_server(
                limits, sock=sock, backlog=BACKLOG, ssl=tls
            )
        except OSError as error:  # Another process was quicker between its bind and its listen.
            raise ListenError(f"cannot listen on {url_of(sock)}: {error.strerror}") from error
        with closing(server):
            yield
    finally:
        limits.close()
        await runner.cleanup()


def guard_for(config: Config, listened: Iterable[str], *, insecure: bool) -> Middleware:
    """A `browser_guard` that allows `allowed_hosts` and the hosts that are listened on."""
    return browser_guard(own_names(config, listened, insecure=insecure), any_address=insecure)


def own_names(config: Config, listened: Iterable[str], *, insecure: bool) -> set[str]:
    """The names, besides `localhost` and addresses, at which our own routes answer."""
    names = [*config.allowed_hosts, *(Address.parse(text).host for text in listened)]
    if insecure:
        names.append(socket.gethostname())
    return {name.lower() for name in names}


def browser_guard(names: Collection[str], *, any_address: bool) -> Middleware:
    """A middleware that refuses cross-site requests, and a `Host` that is not in `names`.

    Loopback always passes, and with `any_address` so does every IP address: DNS rebinding needs a
    name.
    """
    allowed = {"localhost", *(name.lower() for name in names)}

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        authority = request.headers.get("Host", "localhost")
        host = host_of(authority)
        if not (host in allowed or _is_loopback(host) or (any_address and as_address(host))):
            return error_reply(403, f'the Host "{authority}" is not listed in allowed_hosts')
        own = f"http://{authority}"
        site = request.headers.get("Sec-Fetch-Site", "none")
        foreign = request.headers.get("Origin", own) != own or site not in ("none", "same-origin")
        if foreign and not _follows_link(request):
            return error_reply(403, "cross-site browser requests are refused")
        return await handler(request)

    return guard


def _follows_link(request: web.Request) -> bool:
    """Whether a link is opening the dashboard, in a tab of its own and not in a frame."""
    to_front_page = (request.method, request.path) == ("GET", "/")
    return to_front_page and request.headers.get("Sec-Fetch-Dest") == "document"


def host_of(authority: str) -> str:
    """The host in `HOST[:PORT]`, or "" if that is malformed."""
    try:
        return urlsplit(f"//{authority}").hostname or ""
    except ValueError:
        return ""


def as_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _is_loopback(host: str) -> bool:
    address = as_address(host)
    return address is not None and address.is_loopback
