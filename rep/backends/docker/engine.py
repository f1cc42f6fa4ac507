"""The engine's HTTP API, with one set of errors.

Requests go through aiohttp, because the Docker SDK's client needs a thread for each, and loses
output that arrives together with a reply's headers. The SDK reads logins and contexts.
"""

import asyncio
import json
import math
import re
import ssl
from collections.abc import AsyncIterable, AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

import aiohttp

from rep.backends.docker.endpoint import Endpoint, find_endpoint
from rep.backends.docker.threads import Threads
from rep.backends.protocol import BackendError, BackendUnavailableError
from rep.base.errors import describe

Json = Mapping[str, Any]
Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]

CALL_TIMEOUT_S = 60
_PROBE_TIMEOUT_S = 2
_PING_TIMEOUT_S = 10
_OLDEST_API, _NEWEST_API = (1, 41), (1, 52)

# What an engine says while it, or the containerd below it, is going down.
_GOING_DOWN = re.compile(
    r"containerd\.sock|transport is closing|code = Unavailable|is shutting down|ttrpc: closed"
    r"|client connection is closing"
)
# Podman gives these with status 500, where Docker has a status for each.
_PODMAN_STATUSES = {
    404: re.compile("no such (container|volume|exec session)$|has already been removed$"),
    409: re.compile("that name is already in use|container state improper|volume is being used"),
}


class EngineError(BackendError):
    """The engine answered, and refused."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Engine:
    """A client of one engine. An outage is a `BackendUnavailableError`, never an `EngineError`."""

    def __init__(
        self, endpoint: Endpoint | None, threads: Threads, timeout_s: float = CALL_TIMEOUT_S
    ) -> None:
        self.errors = 0
        self.timeout_s = timeout_s
        self.stall_s = 5 * timeout_s
        """How long a transfer may make no progress. One that moves may take any time."""
        self.is_podman = False
        self.architecture = ""
        """In Go's words, as in `arm64`. Like `is_podman`, known after the first `ping`."""
        self._given = endpoint
        self._threads = threads
        self._ssl: ssl.SSLContext | None = None
        self._version = ""

    @property
    def platform(self) -> str:
        return f"linux/{self.architecture}" if self.architecture else ""

    @property
    def url(self) -> str:
        """Where the engine is. Empty until it has answered a `ping`."""
        return self._endpoint.url if self._version else ""

    @property
    def api_version(self) -> tuple[int, ...]:
        return tuple(map(int, self._version.split(".")))

    async def ping(self, timeout_s: float = _PING_TIMEOUT_S) -> None:
        """Finds the engine and agrees on an API version. It must precede any other call.

        `timeout_s` is for the first sign of life. Podman may take seconds more over its version.
        """
        if not self._version:
            self._endpoint = self._given or await self._threads.run(find_endpoint)
        with self._reaching():
            if self._endpoint.tls and not self._ssl:
                self._ssl = await self._threads.run(self._endpoint.tls.context)
            try:
                async with asyncio.timeout(timeout_s), self._request("GET", "/_ping"):
                    pass
                async with (
                    asyncio.timeout(self.timeout_s),
                    self._request("GET", "/version") as reply,
                ):
                    version = json.loads(await reply.read())
                self._version = negotiate(version)
                self.architecture = version.get("Arch", "")
                components = version.get("Components") or ()
                self.is_podman = any("Podman" in each["Name"] for each in components)
            except (EngineError, ValueError, LookupError, TypeError) as error:
                raise self.unavailable(f"unexpected answer: {describe(error)[:200]}") from error

    async def answers(self) -> bool:
        with suppress(BackendError):
            async with self.stream("GET", "/_ping", stall_s=self.timeout_s):
                return True
        return False

    async def get(self, path: str, params: Mapping[str, str] | None = None) -> Any:
        return await self.call("GET", path, params)

    async def command(
        self, method: str, path: str, params: Mapping[str, str] | None = None
    ) -> None:
        """A short call whose status is all of its answer. Engines differ in the rest."""
        async with self.stream(method, path, params, stall_s=self.timeout_s):
            pass

    async def call(
        self,
        method: str,
        path: str,
        params: Mapping[str, str] | None = None,
        body: Json | None = None,
    ) -> Any:
        """A short call. Gives the reply's JSON."""
        async with self.stream(
            method,
            path,
            params,
            body=None if body is None else json.dumps(body).encode(),
            headers=None if body is None else {"Content-Type": "application/json"},
            stall_s=self.timeout_s,
        ) as reply:
            data = await reply.read()
        try:
            return json.loads(data)
        except ValueError:
            raise self.unavailable("its answer was cut short") from None

    @asynccontextmanager
    async def stream(
        self,
        method: str,
        path: str,
        params: Mapping[str, str] | None = None,
        *,
        body: AsyncIterable[bytes] | bytes | None = None,
        headers: Mapping[str, str] | None = None,
        stall_s: float | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A call whose reply is read as it comes. With an infinite `stall_s` it may be silent."""
        read_s = None if stall_s == math.inf else stall_s or self.stall_s
        timeout = aiohttp.ClientTimeout(connect=self.timeout_s, sock_read=read_s)
        options = {"params": params, "data": body, "headers": headers, "timeout": timeout}
        with self._reaching():
            async with self._request(method, f"/v{self._version}{path}", **options) as reply:
                yield reply

    async def upload(
        self, method: str, path: str, params: Mapping[str, str], tar: AsyncIterable[bytes]
    ) -> bytes:
        """Sends an archive and gives the reply. aiohttp alone would never time a stalled write."""
        loop = asyncio.get_running_loop()
        deadline = asyncio.timeout(self.stall_s)

        async def moving() -> AsyncIterator[bytes]:
            async for chunk in tar:
                deadline.reschedule(loop.time() + self.stall_s)
                yield chunk

        headers = {"Content-Type": "application/x-tar"}
        with self._reaching():
            async with (
                deadline,
                self.stream(method, path, params, body=moving(), headers=headers) as reply,
            ):
                return await reply.read()

    async def hijack(self, path: str, body: bytes = b"") -> Connection:
        """A POST whose connection then carries a process's stdin and output.

        It is written by hand, as aiohttp has no public way to take a connection over.
        """
        with self._reaching():
            async with asyncio.timeout(self.timeout_s):
                if socket_path := self._endpoint.socket_path:
                    reader, writer = await asyncio.open_unix_connection(socket_path)
                else:
                    host, port = self._endpoint.address
                    reader, writer = await asyncio.open_connection(host, port, ssl=self._ssl)
                try:
                    writer.write(
                        f"POST /v{self._version}{path} HTTP/1.1\r\nHost: localhost\r\n"
                        "Connection: Upgrade\r\nUpgrade: tcp\r\nContent-Type: application/json\r\n"
                        f"Content-Length: {len(body)}\r\n\r\n".encode()
                        + body
                    )
                    head = await reader.readuntil(b"\r\n\r\n")
                    if not (line := re.match(rb"HTTP/\S+ (\d{3})", head)):
                        raise self.unavailable("its answer is not HTTP")
                    if (status := int(line[1])) not in (101, 200):
                        signed = b"\napi-version:" in head.lower()
                        raise self._failure(status, _message(await reader.read(4096)), signed)
                except BaseException:
                    writer.transport.abort()
                    raise
        return reader, writer

    @asynccontextmanager
    async def _request(
        self, method: str, path: str, **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        # A session to each request: connecting is cheap, and no idle socket is ever left.
        connector: aiohttp.BaseConnector
        if socket_path := self._endpoint.socket_path:
            connector = aiohttp.UnixConnector(socket_path, force_close=True)
        else:
            connector = aiohttp.TCPConnector(ssl=self._ssl or False, force_close=True)
        # The engine would gzip archives, at a sixth of the speed.
        headers = {"Accept-Encoding": "identity"}
        async with (
            aiohttp.ClientSession(connector=connector, headers=headers) as session,
            session.request(method, self._endpoint.http_url + path, **options) as reply,
        ):
            if reply.status >= 400:
                body = await reply.content.read(4096)
                message = "refused" if method == "HEAD" else _message(body)
                raise self._failure(reply.status, message, "Api-Version" in reply.headers)
            yield reply

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (OSError, EOFError, asyncio.LimitOverrunError, aiohttp.ClientError) as error:
            raise self.unavailable(_cause(error)) from error

    def _failure(self, status: int, message: str, signed: bool) -> BackendError:
        """Tells a refusal from an outage.

        The engine refuses much with 500. Unlike a proxy's 500, its own names the API's version.
        """
        if status >= 500:
            for meant, wording in _PODMAN_STATUSES.items():
                if self.is_podman and wording.search(message):
                    return EngineError(meant, message)
            if not signed or not message or _GOING_DOWN.search(message):
                return self.unavailable(f"status {status} {message[:200]}".strip())
            self.errors += 1
        return EngineError(status, message)

    def unavailable(self, cause: str) -> BackendUnavailableError:
        self.errors += 1
        return BackendUnavailableError(f"no Docker engine answers at {self._endpoint.url}: {cause}")


async def engine_problem() -> str | None:
    """Why no engine answers, or None if one does."""
    threads = Threads()
    try:
        await Engine(None, threads).ping(_PROBE_TIMEOUT_S)
    except BackendUnavailableError as error:
        return str(error)
    finally:
        await threads.close()
    return None


def negotiate(version: Json) -> str:
    """The newest API that both sides know, or the engine's oldest if it has left ours behind."""
    newest, oldest = (
        tuple(map(int, version.get(key, "0").split("."))) for key in ("ApiVersion", "MinAPIVersion")
    )
    if newest < _OLDEST_API or version["Os"] != "linux":
        raise ValueError("rep needs Docker 20.10 or newer, with Linux containers")
    return ".".join(map(str, max(min(newest, _NEWEST_API), oldest)))


def _message(body: bytes) -> str:
    try:
        return str(json.loads(body)["message"])
    except (ValueError, LookupError, TypeError):
        return body.decode(errors="replace").strip()


def _cause(error: BaseException) -> str:
    """Explains the system's own error, which says more than aiohttp's wrapper does."""
    inner: BaseException | None = error
    while inner:
        match inner:
            case FileNotFoundError():
                return "there is no such socket or file; is Docker installed and running?"
            case PermissionError():
                return "permission denied; is this user in the docker group?"
            case ConnectionRefusedError():
                return "connection refused; is Docker running?"
            case TimeoutError():
                return "timed out"
        inner = inner.__cause__ or inner.__context__
    return describe(error)
