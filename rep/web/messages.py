"""Finds where HTTP/1 messages begin and end in a stream of bytes, without rewriting them.

The router uses this and not an HTTP library, because a library refuses or normalises much that an
app may accept: unusual methods, bytes outside ASCII, trailers, interim responses, other protocols.
No error here quotes a message, since that may hold a cookie.
"""

import re
from http import HTTPStatus
from typing import Protocol

from rep.base.errors import RepError

MAX_HEAD_BYTES = 2**20
"""The limit on a message's first line and headers together. Cloud Foundry's router has the same."""

_END_OF_HEAD = re.compile(rb"\n\r?\n")
_REQUEST_LINE = re.compile(rb"(\S++) ++([^\r\n]+) HTTP/(1\.\d)\r?\n")
_STATUS_LINE = re.compile(rb"HTTP/(1\.\d) +(\d{3})\b")
_FRAMING_FIELDS = re.compile(rb"\n(host|connection|content-length|transfer-encoding|upgrade):(.*)")
_CHUNK_SIZE = re.compile(rb"([0-9a-fA-F]{1,16})[ \t]*(?:;|$)")
_MAX_LENGTH_DIGITS = 19


class MessageError(RepError):
    """The bytes are not HTTP/1, or do not say where the message ends."""


class HeadTooLargeError(MessageError):
    def __init__(self) -> None:
        super().__init__(f"the headers are over the limit of {MAX_HEAD_BYTES // 2**20} MiB")


class Body(Protocol):
    """Follows one message's body as its bytes go by."""

    done: bool

    def span(self, data: bytearray) -> int:
        """Moves past the bytes at the start of `data` that are the body's, and says how many."""


class Sized:
    """A body of a known length."""

    def __init__(self, length: int) -> None:
        self.done = not length
        self._left = length

    def span(self, data: bytearray) -> int:
        count = min(self._left, len(data))
        self._left -= count
        self.done = not self._left
        return count


class Endless:
    """A body that lasts until the connection closes."""

    done = False

    def span(self, data: bytearray) -> int:
        return len(data)


class Chunked:
    """A body in chunks, with their sizes, extensions and trailers."""

    def __init__(self) -> None:
        self.done = False
        self._left = 0
        self._read_line = self._size

    def span(self, data: bytearray) -> int:
        at = 0
        while not self.done:
            count = min(self._left, len(data) - at)
            at, self._left = at + count, self._left - count
            if (end := data.find(b"\n", at)) < 0:
                if len(data) - at > MAX_HEAD_BYTES:
                    raise MessageError("a chunk's size or a trailer has no end")
                break
            self._read_line(data[at:end].removesuffix(b"\r"))
            at = end + 1
        return at

    def _size(self, line: bytearray) -> None:
        if not (size := _CHUNK_SIZE.match(line)):
            raise MessageError("a chunk's size is not a number")
        self._left = int(size[1], 16)
        self._read_line = self._end_of_chunk if self._left else self._trailer

    def _end_of_chunk(self, line: bytearray) -> None:
        if line:
            raise MessageError("a chunk is longer than its size")
        self._read_line = self._size

    def _trailer(self, line: bytearray) -> None:
        self.done = not line


class Head:
    """A message's first line and headers. `raw` has them as they came, with the blank line."""

    def __init__(self, raw: bytes, version: bytes) -> None:
        self.raw = raw
        self.lower = raw.lower()
        """For finding headers: a pattern that ignores case is several times as slow."""
        found = _FRAMING_FIELDS.findall(self.lower)
        self._fields: dict[bytes, bytes] = dict(found)
        """In lower case. The values of a repeated field are joined by commas."""
        if len(self._fields) < len(found):
            for name in self._fields:
                self._fields[name] = b",".join(value for its, value in found if its == name)
        self._version = version

    @property
    def keeps_alive(self) -> bool:
        """Whether the connection may carry another message after this one."""
        fields = self._fields
        if b"transfer-encoding" in fields and b"content-length" in fields:
            return False
        if self._lists(b"connection", b"close"):
            return False
        return self._version != b"1.0" or self._lists(b"connection", b"keep-alive")

    def _lists(self, name: bytes, token: bytes) -> bool:
        value = self._fields.get(name, b"")
        return token in value and token in _tokens(value)

    def _declared_body(self) -> Body | None:
        if (codings := self._fields.get(b"transfer-encoding")) is not None:
            return Chunked() if _tokens(codings)[-1] == b"chunked" else Endless()
        if (length := self._fields.get(b"content-length")) is None:
            return None
        if b"," in length and len(lengths := set(_tokens(length))) == 1:
            (length,) = lengths
        if not (length := length.strip()).isdigit() or len(length) > _MAX_LENGTH_DIGITS:
            raise MessageError("Content-Length is not one number")
        return Sized(int(length))


class Request(Head):
    def __init__(self, raw: bytes) -> None:
        if not (line := _REQUEST_LINE.match(raw)):
            raise MessageError("the request is not HTTP/1")
        super().__init__(raw, line[3])
        self.method, self.target = line[1], line[2]
        host = self._fields.get(b"host", b"").strip().decode("latin-1")
        self.authority = "" if "," in host else host
        """The `Host` header, in lower case. Empty unless there is exactly one."""

    @property
    def wants_websocket(self) -> bool:
        return self._lists(b"upgrade", b"websocket")

    def body(self) -> Body:
        body = self._declared_body() or Sized(0)
        if isinstance(body, Endless):
            raise MessageError("Transfer-Encoding does not end in chunked")
        return body


class Response(Head):
    def __init__(self, raw: bytes) -> None:
        if not (line := _STATUS_LINE.match(raw)):
            raise MessageError("the status line is malformed")
        super().__init__(raw, line[1])
        self.status = int(line[2])

    @property
    def is_interim(self) -> bool:
        """Whether another response follows, as after `100 Continue` or `103 Early Hints`."""
        return self.status < 200 and self.status != 101

    def opens_tunnel(self, request: Request) -> bool:
        """Whether the connection carries some other protocol from here on."""
        return self.status == 101 or (request.method == b"CONNECT" and self.status // 100 == 2)

    def body(self, request: Request) -> Body:
        if self.opens_tunnel(request):
            return Endless()
        if request.method == b"HEAD" or self.status in (204, 304):
            return Sized(0)
        return self._declared_body() or Endless()


class Inbox:
    """The bytes that have come on a connection and have not been passed on yet."""

    def __init__(self) -> None:
        self.data = bytearray()
        self._searched = 0

    def head(self) -> bytes | None:
        """Returns the next message's head once it is whole, and leaves it here until `drop`."""
        if self.data.startswith((b"\r", b"\n")):  # Some clients end a body with a spare line.
            self.data = self.data.lstrip(b"\r\n")
        if end := _END_OF_HEAD.search(self.data, self._searched, MAX_HEAD_BYTES):
            return bytes(self.data[: end.end()])
        if len(self.data) >= MAX_HEAD_BYTES:
            raise HeadTooLargeError
        self._searched = max(0, len(self.data) - 2)
        return None

    def drop(self, head: Head) -> None:
        del self.data[: len(head.raw)]
        self._searched = 0

    def take(self, body: Body) -> bytes:
        """Removes and returns as much of `body` as has come."""
        count = body.span(self.data)
        taken = bytes(self.data[:count])
        del self.data[:count]
        return taken


def _tokens(value: bytes) -> list[bytes]:
    return [each.strip() for each in value.split(b",")]


def with_fields(raw: bytes, fields: bytes) -> bytes:
    """Returns a head with more header lines at its end. Each of them must end in CRLF."""
    blank = -2 if raw.endswith(b"\r\n") else -1
    return raw[:blank] + fields + raw[blank:]


def refusal(status: int, why: str, *, method: bytes = b"GET") -> bytes:
    """Returns a whole response, which says `why` in plain text and ends the connection."""
    body = f"rep: {why}\n".encode(errors="replace")
    head = (
        f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\n"
        "Content-Type: text/plain; charset=utf-8\r\n"
        f"X-Content-Type-Options: nosniff\r\nContent-Length: {len(body)}\r\n"
        "Connection: close\r\n\r\n"
    )
    return head.encode() + (b"" if method == b"HEAD" else body)
