"""Reads requests and writes replies as Go's HTTP server does, since Diego is written in Go."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler

from rep.base.errors import RepError
from rep.lager.logger import Logger
from rep.model import gojson
from rep.model.tracing import TRACE_HEADER, sendable

T = TypeVar("T")

MAX_BODY_BYTES = 8 * 2**20
BODY_TIMEOUT_S = 30
_INLINE_BYTES = 2**17  # A larger body is decoded in a thread, to keep the event loop free.


class RefusalError(RepError):
    """Ends a request early with `response`, which the `go_statuses` middleware sends."""

    def __init__(self, response: web.Response) -> None:
        super().__init__(response.reason)
        self.response = response


class _SlowBodyError(gojson.LimitError):
    pass


def error_reply(status: int, message: str) -> web.Response:
    """A JSON error reply, for errors that Diego does not have. Diego's own have an empty body."""
    body = gojson.encode({"error": message}) + b"\n"
    return web.Response(status=status, body=body, content_type="application/json")


@web.middleware
async def go_statuses(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Answers an unknown path or method as Go's router does, and sends a `RefusalError`'s reply."""
    unrouted = request.match_info.http_exception
    if unrouted is None:
        try:
            return await handler(request)
        except RefusalError as refusal:
            return refusal.response
    headers = {"X-Content-Type-Options": "nosniff"}
    if isinstance(unrouted, web.HTTPMethodNotAllowed):
        headers["Allow"] = ", ".join(sorted(unrouted.allowed_methods))
        return web.Response(status=405, text="Method Not Allowed\n", headers=headers)
    return web.Response(status=404, text="404 page not found\n", headers=headers)


def trace_id(request: web.Request) -> str:
    return sendable(request.headers.get(TRACE_HEADER, ""))


def go_reply(body: bytes, status: int = 200) -> web.Response:
    """A reply with JSON as Diego sends it: with a final newline, and labelled as plain text."""
    return web.Response(
        status=status, body=body + b"\n", content_type="text/plain", charset="utf-8"
    )


async def read_json(request: web.Request, into: type[T], logger: Logger) -> T:
    return await read_body(request, lambda data: gojson.decode(data, into), logger)


async def read_body(request: web.Request, decode: Callable[[bytes], T], logger: Logger) -> T:
    """Reads and decodes a request's body. Raises `RefusalError` if it is bad, big or slow."""
    try:
        data = await _read(request)
        if len(data) <= _INLINE_BYTES:
            return decode(data)
        return await asyncio.to_thread(decode, data)
    except gojson.LimitError as error:
        logger.error("failed-to-unmarshal", error)
        status = 408 if isinstance(error, _SlowBodyError) else 413
        raise RefusalError(error_reply(status, str(error))) from None
    except (gojson.DecodeError, web.RequestPayloadError, OSError) as error:
        logger.error("failed-to-unmarshal", error)
        raise RefusalError(web.Response(status=400)) from error


async def _read(request: web.Request) -> bytes:
    try:
        if (request.content_length or 0) <= MAX_BODY_BYTES:
            async with asyncio.timeout(BODY_TIMEOUT_S):
                return await request.read()
    except TimeoutError:
        raise _SlowBodyError(f"the body took longer than the limit of {BODY_TIMEOUT_S} s") from None
    except web.HTTPRequestEntityTooLarge:
        pass
    raise gojson.LimitError(f"the body is over the limit of {MAX_BODY_BYTES // 2**20} MiB")
