"""TCP and HTTP health probes, with Diego's rules and texts. A backend supplies the connection."""

import asyncio
import os
import re
from collections.abc import Awaitable, Callable, Collection
from contextlib import closing, suppress
from enum import IntEnum
from typing import Self
from urllib.parse import quote, urljoin, urlsplit

from rep.backends.protocol import Probe
from rep.base.clock import monotonic_s

Exchange = Callable[[str, int, str, float], Awaitable[str]]
"""Connects to an address and port, sends a request, and gives the head of the final reply.

With an empty request it only connects. Raises `TimeoutError` after so many seconds, or `OSError`.
"""


class CheckStatus(IntEnum):
    """The exit statuses of Diego's `healthcheck` program."""

    NO_INTERFACE = 3
    TCP_REFUSED = 4
    HTTP_REFUSED = 5
    HTTP_NOT_OK = 6
    TCP_TIMED_OUT = 64
    HTTP_TIMED_OUT = 65
    UNKNOWN = 127


class Failure(str):
    """Why a probe failed: the text that Diego's program prints, with its exit status."""

    status: CheckStatus

    def __new__(cls, text: str, status: CheckStatus) -> Self:
        failure = super().__new__(cls, text)
        failure.status = status
        return failure


NO_INTERFACE = Failure("failure to find suitable interface", CheckStatus.NO_INTERFACE)

_ANY_PORT = range(1, 65536)
_MAX_REQUESTS = 10
_REDIRECTS = (301, 302, 303, 307, 308)
_URL_SYNTAX = "/?%:@!$&'()*+,;=[]"
_MAX_HEAD_LINES = 200
_DRAIN_S = 0.1
_TIMEOUT_SLICES = 20


async def perform(
    probe: Probe, exchange: Exchange, address: str, port: int, ports: Collection[int] = _ANY_PORT
) -> Failure | None:
    """Makes a probe, and returns why it failed, or None if it passed.

    A redirect is followed only to one of `ports` at `address`.
    """
    try:
        if probe.path is None:
            await exchange(address, port, "", probe.timeout_s)
            return None
        started_s = monotonic_s()
        status = await _get(probe, exchange, address, port, ports)
    except OSError as error:
        return failure(probe, address, port, error)
    took_ms = int((monotonic_s() - started_s) * 1000)
    detail = f"received status code {status} in {took_ms}ms"
    return None if status == 200 else _http_failure(probe, detail, CheckStatus.HTTP_NOT_OK)


def failure(probe: Probe, address: str, port: int, error: OSError) -> Failure:
    """Returns the failure of a probe that could not connect, or timed out."""
    if is_late := isinstance(error, TimeoutError):
        detail = f"timed out after {probe.timeout_s:.2f} seconds"
    elif probe.path is not None:
        detail = "connection refused"
    else:
        cause = os.strerror(error.errno) if error.errno else str(error)
        detail = f"dial tcp {address}:{port}: connect: {cause.lower()}"
    if probe.path is not None:
        status = CheckStatus.HTTP_TIMED_OUT if is_late else CheckStatus.HTTP_REFUSED
        return _http_failure(probe, detail, status)
    status = CheckStatus.TCP_TIMED_OUT if is_late else CheckStatus.TCP_REFUSED
    return Failure(f"failed to make TCP connection to {address}:{port}: {detail}", status)


async def from_agent(address: str, port: int, request: str, timeout_s: float) -> str:
    """The `Exchange` for an address that the agent can reach."""
    head: str | None = None

    async def talk() -> None:
        nonlocal head
        reader, writer = await asyncio.open_connection(address, port)
        with closing(writer):
            writer.write(request.encode())
            head = await _read_head(reader) if request else ""
            # Hanging up on an unread body would put an error in the app's log.
            with suppress(OSError):
                async with asyncio.timeout(_DRAIN_S):
                    while request and await reader.read(65536):
                        pass

    talking = asyncio.create_task(talk())
    try:
        # In slices, so that a stall of the agent's own costs the probe one slice and no more.
        for _ in range(_TIMEOUT_SLICES):
            await asyncio.wait([talking], timeout=timeout_s / _TIMEOUT_SLICES)
            if talking.done():
                talking.result()
                break
    finally:
        talking.cancel()
        await asyncio.gather(talking, return_exceptions=True)
    if head is None:
        raise TimeoutError
    return head


async def _read_head(reader: asyncio.StreamReader) -> str:
    """Reads the status line and headers of the final reply."""
    head = ""
    with suppress(ValueError):  # A line without end.
        for _ in range(_MAX_HEAD_LINES):
            line = (await reader.readline()).decode("latin-1")
            if line.strip():
                head += line
            elif re.match(r"HTTP/\S+ 1", head):
                head = ""  # An interim reply.
            else:
                break
    return head


async def _get(
    probe: Probe, exchange: Exchange, address: str, port: int, ports: Collection[int]
) -> int:
    """Makes the GET, follows its redirects, and returns the last status."""
    target = "/" + (probe.path or "").removeprefix("/").partition("#")[0]
    for _ in range(_MAX_REQUESTS):
        request = (
            f"GET {quote(target, _URL_SYNTAX, errors='replace')} HTTP/1.1\r\n"
            f"Host: {address}:{port}\r\nUser-Agent: diego-healthcheck\r\n"
            "X-Forwarded-Proto: https\r\nConnection: close\r\n\r\n"
        )
        head = await exchange(address, port, request, probe.timeout_s)
        if not (status_line := re.match(r"HTTP/1\.\d +([0-9]{3})\b", head)):
            raise ConnectionError("the reply is not HTTP")
        status = int(status_line[1])
        location = re.search(r"(?im)^location:[ \t]*(\S.*)", head)
        if status not in _REDIRECTS or not location:
            break
        try:
            url = urlsplit(urljoin(f"http://{address}:{port}{target}", location[1].strip()))
            port = url.port or 80
        except ValueError:
            break
        # An app must not be able to aim the cell at anybody else.
        if (url.scheme, url.hostname) != ("http", address) or port not in ports:
            break
        target = (url.path or "/") + (f"?{url.query}" if url.query else "")
    return status


def _http_failure(probe: Probe, detail: str, status: CheckStatus) -> Failure:
    text = f"failed to make HTTP request to '{probe.path}' on port {probe.port}: {detail}"
    return Failure(text, status)
