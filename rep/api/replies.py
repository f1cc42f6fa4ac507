"""What every route of `/api` shares: queries, bodies, lists and errors."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

from aiohttp import web
from aiohttp.abc import AbstractStreamWriter
from aiohttp.typedefs import Handler
from msgspec.structs import replace

from rep.base.errors import RepError, did_you_mean
from rep.bbs.errors import InvalidRequestError, RefusedError, ResourceNotFoundError
from rep.config.definitions import check_size
from rep.lager.render import silent_logger
from rep.model import gojson
from rep.model.api import LRPView, PlanRequest
from rep.model.definitions import DesiredLRP, DesiredLRPUpdate
from rep.model.records import Task
from rep.store.protocol import StoreError
from rep.web import http
from rep.web.http import error_reply

T = TypeVar("T")
D = TypeVar("D", Task, DesiredLRP)

STALL_S = 300
SLICE_S = 0.005
"""How long a handler may work before it lets other tasks run."""
_MAX_DIGITS = 18
_MAX_ENCODED_AT_ONCE = 500
_MAX_SUGGESTED_FROM = 1000
_STATUSES: tuple[tuple[type[RepError], int], ...] = (
    (InvalidRequestError, 400),
    (ResourceNotFoundError, 404),
    (RefusedError, 409),
    (StoreError, 507),
    (RepError, 400),
)


class APIError(RepError):
    """Refuses a request with this HTTP status. `api_errors` turns it into the reply."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@web.middleware
async def api_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Turns the errors of `/api` and of the dashboard's views into JSON replies."""
    unrouted = request.match_info.http_exception
    is_dashboard = request.path.startswith("/ui/") and not unrouted
    if not (request.path.startswith("/api/") or is_dashboard):
        return await handler(request)
    if isinstance(unrouted, web.HTTPMethodNotAllowed):
        allowed = ", ".join(sorted(unrouted.allowed_methods))
        reply = error_reply(405, f"{request.path} takes only {allowed} here")
        reply.headers["Allow"] = allowed
        return reply
    if unrouted:
        return error_reply(404, f"there is no route {request.path} here")
    try:
        return await handler(request)
    except APIError as error:
        return error_reply(error.status, str(error))
    except RepError as error:
        return error_reply(next(n for kind, n in _STATUSES if isinstance(error, kind)), str(error))


def not_found(what: str, name: str, known: Iterable[str] = ()) -> APIError:
    """Returns a 404 for `name`, which suggests the nearest of the `known` names."""
    suggestion = did_you_mean(name, islice(known, _MAX_SUGGESTED_FROM))
    return APIError(404, f'there is no {what} "{name[:300]}"{suggestion}')


def flag(request: web.Request, name: str, *, default: bool = False) -> bool:
    """Reads a boolean from the query. Anything but `0`, `false` or `no` is true."""
    text = request.query.get(name)
    return default if text is None else text.lower() not in ("0", "false", "no")


def number(request: web.Request, name: str) -> int | None:
    """Reads a whole number from the path or the query. Returns None if it is absent."""
    text = request.match_info.get(name) or request.query.get(name)
    if text is None:
        return None
    if (value := whole_number(text)) is None:
        raise APIError(400, f"{name}: must be a whole number, and not negative")
    return value


def whole_number(text: str) -> int | None:
    """Parses plain digits that are sure to fit in 64 bits. Returns None for any other text."""
    return int(text) if text.isascii() and text.isdigit() and len(text) <= _MAX_DIGITS else None


def matching(request: web.Request, records: Iterable[T], *fields: str, name: str = "") -> list[T]:
    """Filters records by the query, ignoring case.

    Each of `fields` must equal the parameter of that name, and the field `name` must contain `q`.
    """
    found = list(records)
    for field in fields:
        if wanted := request.query.get(field, "").lower():
            found = [each for each in found if getattr(each, field).lower() == wanted]
    if name and (part := request.query.get("q", "").lower()):
        found = [each for each in found if part in getattr(each, name).lower()]
    return found


def page(request: web.Request, records: Sequence[T]) -> Sequence[T]:
    """Returns the part of `records` that the query's `offset` and `limit` ask for."""
    return records[number(request, "offset") :][: number(request, "limit")]


async def read_body(request: web.Request, into: type[T]) -> T:
    """Decodes a request's JSON. Unlike on Diego's own routes, an unknown key is refused."""

    def decode(data: bytes) -> T:
        try:
            return decode_strictly(data, into)
        except gojson.LimitError:
            raise
        except gojson.DecodeError as error:
            raise APIError(400, str(error)) from None

    return await http.read_body(request, decode, silent_logger())


def decode_strictly(data: bytes, into: type[T]) -> T:
    """Decodes a JSON object, refusing unknown keys and definitions over the size limit."""
    fields = gojson.decode(data, dict[str, Any])
    if into in (Task, DesiredLRP, DesiredLRPUpdate):
        check_size(fields)
    elif into is PlanRequest:
        for key, listed in fields.items():
            for i, definition in enumerate(listed if isinstance(listed, list) else ()):
                check_size(definition, f"{key[:100]}[{i}]")
    return gojson.convert(fields, into, known_keys_only=True)


def json_reply(value: object, status: int = 200) -> web.Response:
    body = gojson.encode(value) + b"\n"
    return web.Response(status=status, body=body, content_type="application/json")


async def list_reply(
    request: web.Request, records: Sequence[T], view: Callable[[T], object] = lambda each: each
) -> web.StreamResponse:
    """Replies with the requested page of `records` as a JSON array, passing each through `view`.

    It is written in slices, so that a long list neither blocks the loop nor takes much memory.
    """
    pieces = _array(map(view, page(request, records)))
    return await _long_reply(request, pieces, headers={"X-Total-Count": str(len(records))})


async def lrp_reply(request: web.Request, lrp: LRPView, status: int = 200) -> web.StreamResponse:
    """Replies with an LRP. One with many instances is written in slices, as a list is."""
    if len(lrp.actual) <= _MAX_ENCODED_AT_ONCE:
        return json_reply(lrp, status)
    return await _long_reply(request, _pieces(lrp), status=status)


def _pieces(value: object) -> Iterator[bytes]:
    """Encodes a value as JSON, in pieces that each take little time."""
    if isinstance(value, LRPView) and len(value.actual) > _MAX_ENCODED_AT_ONCE:
        # The last match, because the definition comes first and its routes can hold any JSON.
        before, _, after = gojson.encode(replace(value, actual=[])).rpartition(b'"actual":[]')
        yield before + b'"actual":'
        yield from _array(value.actual)
        yield after
    else:
        yield gojson.encode(value)


def _array(values: Iterable[object]) -> Iterator[bytes]:
    yield b"["
    for i, value in enumerate(values):
        if i:
            yield b","
        yield from _pieces(value)
    yield b"]"


async def _long_reply(
    request: web.Request,
    pieces: Iterable[bytes],
    *,
    status: int = 200,
    headers: dict[str, str] | None = None,
) -> web.StreamResponse:
    response = stream("application/json", headers)
    response.set_status(status)
    now_s = asyncio.get_running_loop().time
    parts, due_s = [], now_s() + SLICE_S
    try:
        await response.prepare(request)
        if request.method == "HEAD":
            return response
        for piece in pieces:
            parts.append(piece)
            if now_s() > due_s:
                await response.write(b"".join(parts))
                await asyncio.sleep(0)
                parts, due_s = [], now_s() + SLICE_S
        await response.write_eof(b"".join((*parts, b"\n")))
    except ConnectionError:
        pass
    return response


class _Stream(web.StreamResponse):
    """A streamed response that cuts off a stalled reader, to free what is waiting for it."""

    async def prepare(self, request: web.BaseRequest) -> AbstractStreamWriter | None:
        self._transport = request.transport
        return await super().prepare(request)

    async def write(self, data: "bytes | bytearray | memoryview[Any]") -> None:
        try:
            async with asyncio.timeout(STALL_S):
                await super().write(data)
        except TimeoutError:
            if self._transport:
                self._transport.abort()
            raise ConnectionResetError from None


def stream(content_type: str, headers: dict[str, str] | None = None) -> web.StreamResponse:
    """Returns a response to write to in parts. A write fails after `STALL_S` with no progress."""
    own = {"Content-Type": content_type, "X-Content-Type-Options": "nosniff"}
    return _Stream(headers=own | (headers or {}))
