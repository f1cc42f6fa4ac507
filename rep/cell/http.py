"""Reading requests and writing replies as Go's HTTP server does."""

import asyncio
from typing import TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler

from rep.base.errors import RepError
from rep.lager.logger import Logger
from rep.model import gojson
from rep.model.tracing import TRACE_HEADER, sendable

T = TypeVar("T")

MAX_BODY_BYTES = 8 * 2**20
_BODY_TIMEOUT_S = 30


class RefusalError(RepError):
    """Ends a request early. `go_statuses` sends the response."""

    def __init__(self, response: web.Response) -> None:
        super().__init__(response.reason)
        self.response = response


def error_reply(status: int, message: str) -> web.Response:
    """For errors that Diego does not have. Its own come with an empty body."""
    body = gojson.encode({"error": message}) + b"\n"
    return web.Response(status=status, body=body, content_type="application/json")


@web.middleware
async def go_statuses(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Answers an unknown path or method as Go's router does."""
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
    return web.Response(
        status=status, body=body + b"\n", content_type="text/plain", charset="utf-8"
    )


async def read_json(request: web.Request, into: type[T], logger: Logger) -> T:
    try:
        async with asyncio.timeout(_BODY_TIMEOUT_S):
            return gojson.decode(await request.read(), into)
    except web.HTTPRequestEntityTooLarge:
        error = RepError(f"the body is over the limit of {MAX_BODY_BYTES // 2**20} MiB")
        logger.error("failed-to-unmarshal", error)
        raise RefusalError(error_reply(413, str(error))) from None
    except (gojson.DecodeError, web.RequestPayloadError, OSError) as error:
        logger.error("failed-to-unmarshal", error)
        raise RefusalError(web.Response(status=400)) from error
