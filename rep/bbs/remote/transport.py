"""Posts bytes to the BBS, with Diego's retries."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus
from ssl import SSLContext

import aiohttp

from rep.base.errors import describe
from rep.base.retry import retry
from rep.bbs.errors import BBSError
from rep.bbs.wire.routes import CONTENT_TYPE, TASKS
from rep.bbs.wire.task_listing import take_tasks
from rep.lager.logger import Logger
from rep.model.tracing import TRACE_HEADER, sendable

ATTEMPTS = 3
RETRY_PAUSE_S = 0.5
MAX_CONNECTIONS = 8
"""Enough to keep the event loop busy. Each costs a TLS handshake, and over 100 KiB."""
MAX_REPLY_BYTES = 128 * 2**20
"""The limit on what is kept of a reply. A list of tasks is kept without the tasks' files."""


class UnknownRouteError(BBSError):
    """The BBS answered 404: it lacks the route, so the call is not retried."""


class Transport:
    """A pool of connections to one BBS. `errors` counts the attempts that failed."""

    def __init__(self, session: aiohttp.ClientSession, address: str, *, timeout_s: float) -> None:
        self.errors = 0
        self._session = session
        self._address = address.rstrip("/")
        self._timeout_s = timeout_s
        self._connections = asyncio.Semaphore(MAX_CONNECTIONS)

    async def post(self, path: str, body: bytes, *, logger: Logger, trace_id: str) -> bytes:
        headers = {"Content-Type": CONTENT_TYPE, TRACE_HEADER: sendable(trace_id)}

        async def attempt() -> bytes:
            try:
                return await self._attempt(self._address + path, body, headers)
            except UnknownRouteError:
                raise
            except BBSError as error:
                self.errors += 1
                logger.error("failed-doing-request", error)
                raise

        pauses = [RETRY_PAUSE_S] * (ATTEMPTS - 1)
        return await retry(attempt, on=BBSError, unless=UnknownRouteError, pauses=pauses)

    async def _attempt(self, url: str, body: bytes, headers: dict[str, str]) -> bytes:
        try:
            # In this order, so that waiting for a connection does not use up the time-out.
            async with (
                self._connections,
                asyncio.timeout(self._timeout_s),
                self._session.post(url, data=body, headers=headers, allow_redirects=False) as reply,
            ):
                return await _read(url, reply)
        except TimeoutError as error:
            raise BBSError(f'Post "{url}": no answer in {self._timeout_s:g}s') from error
        except (aiohttp.ClientError, OSError) as error:
            raise BBSError(f'Post "{url}": {describe(error)}') from error


async def _read(url: str, reply: aiohttp.ClientResponse) -> bytes:
    if reply.status != HTTPStatus.OK:
        kind = UnknownRouteError if reply.status == HTTPStatus.NOT_FOUND else BBSError
        raise kind(f'Post "{url}": status {reply.status}')
    # An empty body is a success with no records. Only a BBS may be taken to mean that.
    if reply.content_type != CONTENT_TYPE:
        raise BBSError(f'Post "{url}": the reply is {reply.content_type}, not {CONTENT_TYPE}')
    body, arrived = bytearray(), bytearray()
    async for chunk in reply.content.iter_any():
        arrived += chunk
        if url.endswith(TASKS.path):
            body += take_tasks(arrived)
        if len(body) + len(arrived) > MAX_REPLY_BYTES:
            raise BBSError(f'Post "{url}": the reply is over {MAX_REPLY_BYTES} bytes')
    return b"".join((body, arrived))


@asynccontextmanager
async def open_transport(
    address: str, *, ssl: SSLContext, timeout_s: float
) -> AsyncIterator[Transport]:
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=ssl, limit=MAX_CONNECTIONS),
        timeout=aiohttp.ClientTimeout(),  # None of its own: each attempt has one.
        trust_env=False,
    ) as session:
        yield Transport(session, address, timeout_s=timeout_s)
