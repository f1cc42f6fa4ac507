"""The client of `/api`, for the commands and for tests.

It is built on `http.client`, and blocks, because aiohttp is slow to import.
"""

import _thread
import http.client
import socket
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from functools import partial
from typing import IO, Any, TypeVar
from urllib.parse import quote, urlencode, urlsplit

import msgspec

from rep.base.errors import RepError, describe, did_you_mean
from rep.base.text import one_line
from rep.base.tls import system_context
from rep.model import gojson
from rep.model.api import CellView, Workload

T = TypeVar("T")

_CONNECT_TIMEOUT_S = 5.0
_SLOW_S = 5.0
_WATCH_S = 1.0
_CHUNK_BYTES = 2**16


class APIError(RepError):
    """The cluster answered with an error status."""

    def __init__(self, text: str, status: int) -> None:
        super().__init__(text)
        self.status = status


class UnreachableError(RepError):
    """No cluster answers: nothing listens, the connection broke, or it is another server."""


class Client:
    """Calls a cluster's `/api`, with a new connection for each call.

    A path is given as its segments below `/api`, and a query as keywords:
    `client.get("lrps", name, into=LRPView, limit=10)`.
    `warn` is called, from another thread, the first time that an answer is a few seconds late,
    and whenever the cluster hangs during an endless reply.
    """

    def __init__(
        self, url: str, *, timeout_s: float = 60.0, warn: Callable[[str], None] | None = None
    ) -> None:
        self.timeout_s = timeout_s
        self._warn = warn
        self._has_warned = False
        self._parts = parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError(url)
        if not (url.isascii() and url.isprintable()) or " " in url or "@" in parts.netloc:
            raise ValueError(url)
        self._prefix = parts.path.rstrip("/").removesuffix("/api")
        self.url = f"{parts.scheme}://{parts.netloc}{self._prefix}"

    def get(self, *path: str, into: type[T], **query: object) -> T:
        return self.call("GET", *path, into=into, body=None, **query)

    def call(
        self, method: str, *path: str, into: type[T], body: object = None, **query: object
    ) -> T:
        """Sends a request, and decodes the reply as `into`."""
        return self.decode(self.send(method, *path, body=body, **query), into)

    def send(self, method: str, *path: str, body: object = None, **query: object) -> bytes:
        """Sends a request, and returns the reply's body undecoded."""
        with self.stream(method, *path, body=body, endless=False, **query) as reply:
            return b"".join(reply.chunks())

    @contextmanager
    def stream(
        self, method: str, *path: str, body: object = None, endless: bool = True, **query: Any
    ) -> Iterator["Reply"]:
        """Sends a request at once, and yields its unread reply. `endless` lifts the time-out."""
        with self.request(method, self.target(*path, **query), body, endless=endless) as reply:
            yield reply

    @contextmanager
    def request(
        self, method: str, target: str, body: object = None, *, endless: bool = False
    ) -> Iterator["Reply"]:
        """Like `stream`, for any route of the server. `target` is the path with its query."""
        with closing(self._connect()) as connection:
            connection.sock.settimeout(self.timeout_s)
            headers = {"Content-Type": "application/json"}
            if isinstance(body, Upload):
                headers = {"Content-Length": str(body.size_bytes)}
            data = body if body is None or isinstance(body, Upload | bytes) else gojson.encode(body)
            # A server may refuse before it has read the whole body. Its reply then says why.
            with self.translating_errors(), suppress(BrokenPipeError, ConnectionResetError):
                connection.request(method, target, data, headers)
            if endless:
                connection.sock.settimeout(None)
            with self.watching() if endless else nullcontext():
                yield Reply(self, connection)

    def page(self, *path: str, **query: object) -> tuple[bytes, int]:
        """Fetches a list, and returns its JSON and how long it would be without `limit`."""
        with self.stream("GET", *path, body=None, endless=False, **query) as reply:
            total = reply.response().getheader("X-Total-Count", "")
            return b"".join(reply.chunks()), int(total) if total.isdecimal() else 0

    def workload(self, name: str) -> Workload:
        """Finds the LRP of this name, or else the task. The error suggests a similar name."""
        if name and (rows := self.get("workloads", into=list[Workload], guid=name)):
            return rows[0]
        known = (row.guid for row in self.get("workloads", into=list[Workload], limit=2000))
        hint = did_you_mean(name, known) or "; `rep ps --all` lists them"
        raise APIError(f'there is no task or LRP "{name}"{hint}', 404)

    def health_warning(self) -> str:
        """A line that says which cells are unhealthy and why, or "" if none is."""
        data, total = self.page("cells", brief=True, status="unhealthy", limit=1)
        for cell in self.decode(data, list[CellView]):
            who = f"{cell.cell_id} is unhealthy"
            if total > 1:
                who = f"{total:,} cells are unhealthy, such as {cell.cell_id}"
            return one_line(f"{who}: {cell.problem or 'see its log'}")
        return ""

    def target(self, *path: str, **query: object) -> str:
        """Builds a request's path and query. It leaves out None and False, and writes True as 1.

        A tuple repeats its key for each of its values.
        """
        given = {k: int(v) if v is True else v for k, v in query.items() if v is not None}
        given = {key: value for key, value in given.items() if value is not False}
        text = urlencode(given, doseq=True, errors="replace")
        segments = "/".join(quote(each, safe="", errors="replace") for each in path)
        return f"{self._prefix}/api/{segments}?{text}".rstrip("?")

    def decode(self, data: bytes, into: type[T]) -> T:
        """Decodes a reply. One that does not fit `into` means that this is another server."""
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(data, type=into)
        try:
            return gojson.decode(data, into)  # Slower, but it reads null as Go's zero value.
        except gojson.DecodeError as error:
            raise self.wrong_server_error() from error

    def status_error(self, status: int, body: bytes) -> RepError:
        """The exception for a reply with an error status."""
        with suppress(msgspec.DecodeError, KeyError, TypeError):
            return APIError(str(msgspec.json.decode(body)["error"]), status)
        return self.wrong_server_error(f" (status {status})")

    def wrong_server_error(self, detail: str = "") -> UnreachableError:
        """The exception for a reply that `rep up` would not give."""
        return UnreachableError(
            f"what answers at {self.url} is not `rep up`{detail}; check --api or $REP_API"
        )

    def lost_connection_error(self) -> UnreachableError:
        """The exception for a connection that broke."""
        return UnreachableError(
            f"lost the cluster at {self.url}; if it has stopped, `rep up` starts it again"
        )

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        """Turns the errors of sockets and of `http.client` into `UnreachableError`."""
        try:
            yield
        except TimeoutError as error:
            raise UnreachableError(
                f"the cluster at {self.url} has not answered in {self.timeout_s:.0f} s; "
                "is it suspended, or overloaded?"
            ) from error
        except (OSError, http.client.IncompleteRead) as error:
            raise self.lost_connection_error() from error
        except http.client.HTTPException as error:
            raise self.wrong_server_error() from error

    def warning_if_slow(self) -> AbstractContextManager[None]:
        """Calls `warn` if the block takes long."""
        return _alongside(self._time) if self._warn else nullcontext()

    def watching(
        self, on_hang: Callable[[bool], None] = lambda _hung: None
    ) -> AbstractContextManager[None]:
        """Calls `warn` and `on_hang` if the cluster hangs during the block, and when it recovers.

        A quiet stream looks the same as a hung one, so a thread asks a small question meanwhile.
        """
        return _alongside(partial(self._watch, on_hang)) if self._warn else nullcontext()

    def _time(self, block: _thread.LockType) -> None:
        if not block.acquire(timeout=_SLOW_S):
            self._warn_of_slowness()

    def _watch(self, on_hang: Callable[[bool], None], block: _thread.LockType) -> None:
        asker, hung = Client(self.url, timeout_s=_SLOW_S), False
        while not block.acquire(timeout=_WATCH_S):
            try:
                with suppress(APIError):  # That too is an answer.
                    asker.send("GET", "workloads", guid="")
            except UnreachableError as error:  # The block's own read sees any other failure.
                if isinstance(error.__cause__, TimeoutError) and not hung and block.locked():
                    on_hang(hung := True)
                    self._warn_of_slowness()
            else:
                if hung and self._warn and block.locked():
                    self._warn("the cluster answers again")
                    self._has_warned = False
                    on_hang(hung := False)

    def _warn_of_slowness(self) -> None:
        if self._warn and not self._has_warned:
            self._has_warned = True
            self._warn(
                f"the cluster at {self.url} has not answered in {_SLOW_S:.0f} s; still waiting"
            )

    def _connect(self) -> http.client.HTTPConnection:
        kind: Callable[..., http.client.HTTPConnection] = http.client.HTTPConnection
        if self._parts.scheme == "https":
            kind = partial(http.client.HTTPSConnection, context=system_context())
        timeout_s = min(self.timeout_s, _CONNECT_TIMEOUT_S)
        connection = kind(self._parts.netloc, timeout=timeout_s, blocksize=_CHUNK_BYTES)
        try:
            connection.connect()
        except (OSError, UnicodeError) as error:
            why = getattr(error, "strerror", None) or describe(error)
            raise UnreachableError(
                f"no cluster answers at {self.url} ({why}).\n"
                "Start one with `rep up -d`, or name yours with --api or $REP_API."
            ) from error
        return connection


class Upload:
    """A request's body, read from the start of a file."""

    def __init__(self, file: IO[bytes], progress: Callable[[int, int], None]) -> None:
        self.size_bytes = file.seek(0, 2)
        self._file = file
        self._progress = progress

    def __iter__(self) -> Iterator[bytes]:
        self._file.seek(0)
        while data := self._file.read(min(2**20, self.size_bytes - self._file.tell())):
            yield data
            self._progress(self._file.tell(), self.size_bytes)


class Reply:
    """The reply to one request, read as it arrives."""

    def __init__(self, client: Client, connection: http.client.HTTPConnection) -> None:
        self._client = client
        self._connection = connection
        self._socket = connection.sock
        self._response: http.client.HTTPResponse | None = None

    def response(self, *, any_status: bool = False) -> http.client.HTTPResponse:
        """Waits for the headers. An error status raises `APIError`, unless `any_status` is set."""
        if self._response is None:
            is_endless = self._socket.gettimeout() is None
            watching = nullcontext() if is_endless else self._client.warning_if_slow()
            with self._client.translating_errors(), watching:
                self._response = self._connection.getresponse()
                if (status := self._response.status) >= 300 and not any_status:
                    body = self._response.read(_CHUNK_BYTES)
                    raise self._client.status_error(status, body or b'{"error": "not found"}')
        return self._response

    def chunks(self) -> Iterator[bytes]:
        response = self.response()
        with self._client.translating_errors():
            while data := response.read1(_CHUNK_BYTES):
                yield data
            if response.length:
                raise http.client.IncompleteRead(b"")

    def lines(self) -> Iterator[bytes]:
        return lines_of(self.chunks())

    def abort(self) -> None:
        """Ends a read that another thread is waiting in."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)


@contextmanager
def _alongside(watch: Callable[[_thread.LockType], None]) -> Iterator[None]:
    """Runs `watch` in a daemon thread, with a lock that is held until the block ends.

    A Ctrl-C inside `threading.Thread.start` can come out as a `RuntimeError`, and a command that
    polls would often be there.
    """
    with (block := _thread.allocate_lock()):
        _thread.start_new_thread(watch, (block,))
        yield


def lines_of(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Splits a stream of bytes into lines, and drops the blank ones."""
    rest = bytearray()
    for chunk in chunks:
        rest += chunk
        if b"\n" in chunk:
            *whole, rest = rest.split(b"\n")
            yield from (bytes(line) for line in whole if line.strip())
    if rest.strip():
        yield bytes(rest)
