"""One attempt at an HTTP request: its redirects, proxy and time limits, and safe error texts."""

import asyncio
import errno
import ssl
import urllib.request
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

import aiohttp
from aiohttp.http import HttpProcessingError

from rep.base.errors import describe
from rep.executor.transfers.endpoint import Endpoint
from rep.executor.transfers.protocol import TransferError
from rep.model.urls import without_credentials

MAX_REDIRECTS = 10

_BROKEN = (errno.ECONNRESET, errno.EPIPE)
_REDIRECTS = (301, 302, 303, 307, 308)
_REDIRECTS_TO_GET = (302, 303)


@dataclass(frozen=True, slots=True, kw_only=True)
class Timing:
    """The time limits of a transfer, and the pauses between its attempts."""

    connect_s: float = 20
    """The limit on connecting, TCP and TLS together. Diego gives each 10 s."""
    idle_s: float = 10
    upload_idle_s: float = 60
    """How long the receiver may take to accept a chunk. Once it has all, it may take its time."""
    attempt_s: float = 600
    download_pauses_s: tuple[float, ...] = (0.5, 1, 2)
    jitter_s: float = 0.2


@dataclass(frozen=True, slots=True)
class Body:
    """A request's body, which can be sent more than once."""

    headers: Mapping[str, str]
    chunks: Callable[[], AsyncIterator[bytes]]


class AttemptError(TransferError):
    """One attempt has failed, and another may succeed."""


class _Stall:
    """A time-out that runs while a chunk of a body waits to be sent. aiohttp has none."""

    def __init__(self, timing: Timing) -> None:
        self.timeout = asyncio.timeout(None)
        self._idle_s = timing.upload_idle_s

    async def watch(self, chunks: Callable[[], AsyncIterator[bytes]]) -> AsyncIterator[bytes]:
        async for chunk in chunks():
            self._set(asyncio.get_running_loop().time() + self._idle_s)
            yield chunk
            self.stop()

    def stop(self) -> None:
        self._set(None)

    def _set(self, when: float | None) -> None:
        with suppress(RuntimeError):  # aiohttp's writer may outlast the attempt by a moment.
            self.timeout.reschedule(when)


class Client:
    """An HTTP client that follows redirects and picks proxies itself.

    aiohttp honours proxy variables only together with `~/.netrc`, which would lend the operator's
    credentials to any workload, and it sends loopback requests to the proxy too.
    """

    def __init__(self, *, ssl: ssl.SSLContext, timing: Timing) -> None:
        self._timing = timing
        self._proxies = urllib.request.getproxies_environment()
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=ssl, force_close=True, limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            # Checksums are of the bytes as stored.
            headers={"Accept-Encoding": "identity"},
            auto_decompress=False,
            max_field_size=64 * 1024,  # A redirect to a signed URL can be long.
        )

    async def close(self) -> None:
        await self._session.close()

    @asynccontextmanager
    async def attempt(
        self, verb: str, endpoint: Endpoint, headers: Mapping[str, str], body: Body | None = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A GET, or a POST of `body`. Errors, also in reading the response, start with `verb`."""
        idle_s = None if body else self._timing.idle_s
        deadline, stall = asyncio.timeout(self._timing.attempt_s), _Stall(self._timing)
        if body:
            body = replace(body, chunks=partial(stall.watch, body.chunks))
        try:
            async with deadline, stall.timeout:
                for _ in range(MAX_REDIRECTS + 1):
                    async with await self._send(endpoint, headers, body, idle_s) as response:
                        stall.stop()
                        if response.status not in _REDIRECTS or "Location" not in response.headers:
                            yield response
                            return
                    endpoint = endpoint.redirected(response.headers["Location"])
                    body = None if response.status in _REDIRECTS_TO_GET else body
        except TimeoutError as error:
            if deadline.expired():
                why = f"it took more than {self._timing.attempt_s:g} s"
            elif stall.timeout.expired():
                why = f"it accepted nothing for {self._timing.upload_idle_s:g} s"
            elif isinstance(error, aiohttp.SocketTimeoutError):
                why = f"it sent nothing for {self._timing.idle_s:g} s"
            else:
                why = "no connection"
            raise AttemptError(f"{verb} failed: {endpoint.resource} timed out: {why}") from error
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise AttemptError(f"{verb} failed: {_explain(error, endpoint)}") from error
        raise AttemptError(f"{verb} failed: stopped after {MAX_REDIRECTS} redirects")

    async def _send(
        self,
        endpoint: Endpoint,
        headers: Mapping[str, str],
        body: Body | None,
        idle_s: float | None,
    ) -> aiohttp.ClientResponse:
        headers = {**headers, **(body.headers if body else {})}
        if endpoint.authorization:
            headers["Authorization"] = endpoint.authorization
        return await self._session.request(
            "POST" if body else "GET",
            endpoint.url,
            headers=headers,
            data=body.chunks() if body else None,
            allow_redirects=False,
            proxy=endpoint.proxy(self._proxies),
            timeout=aiohttp.ClientTimeout(connect=self._timing.connect_s, sock_read=idle_s),
        )


def _explain(error: Exception, endpoint: Endpoint) -> str:
    """An error in plain words, with no query or credentials."""
    if isinstance(error, aiohttp.ServerDisconnectedError):
        return f"{endpoint.resource} closed the connection before it had answered"
    # A write to a connection that is closing has no errno.
    unwritten = type(error) is aiohttp.ClientOSError and error.errno is None
    if unwritten or isinstance(error, ConnectionError) or getattr(error, "errno", 0) in _BROKEN:
        return f"the connection to {endpoint.resource} broke"
    if isinstance(error, aiohttp.ClientPayloadError):
        return f"the response from {endpoint.resource} ended early"
    if isinstance(error.__cause__, HttpProcessingError):  # Its text may quote a cookie.
        return f"the headers from {endpoint.resource} are malformed or too large"
    if isinstance(error, aiohttp.InvalidURL):  # The endpoint's own has been checked.
        return "the proxy's URL is invalid"
    text = describe(error)
    if query := endpoint.url.raw_query_string:
        text = text.replace(f"?{query}", "?REDACTED")
    return without_credentials(text)
