"""Serves the calls and event streams of `/v1` over HTTP, in protobuf."""

import asyncio
from base64 import b64encode
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, count

from aiohttp import web

from rep.base.errors import RepError
from rep.bbs.embedded.bbs import EmbeddedBBS
from rep.bbs.embedded.server.calls import (
    UNREADABLE,
    Call,
    CallRequest,
    Created,
    Json,
    Listing,
    Outcome,
)
from rep.bbs.embedded.server.streams import Stream, StreamEvent
from rep.bbs.errors import InvalidRequestError
from rep.bbs.wire import bridge
from rep.bbs.wire.refusals import error_for
from rep.bbs.wire.routes import CONTENT_TYPE
from rep.bbs.wire.unknown_fields import UnknownFields
from rep.config.definitions import check_objects
from rep.lager.logger import Logger
from rep.model.gojson import DecodeError
from rep.model.tracing import TRACE_HEADER, sendable
from rep.model.validation import InvalidDefinitionError
from rep.store.protocol import Store, StoreError

MAX_REQUEST_BYTES = 2 * 2**20
MAX_EVENTS_BEHIND = 65_536
"""How far a reader may lag. Not Diego's 1,024: here one call can emit thousands at once."""
IO_TIMEOUT_S = 30
"""How long a request's body may take to arrive, and a reader to take a chunk."""

_DECODE_IN_THREAD_BYTES = 32 * 2**10
_CHUNK_BYTES = 32 * 2**10
_EVENT_HEADERS = {
    "Content-Type": "text/event-stream; charset=utf-8",
    "Cache-Control": "no-cache, no-store, must-revalidate",
}


class Wire:
    """Decodes each request, runs its handler, and encodes the reply."""

    def __init__(self, bbs: EmbeddedBBS, store: Store, logger: Logger) -> None:
        self._unknown = UnknownFields(logger)
        self._bbs = bbs
        self._store = store

    async def answer(self, call: Call, request: web.Request) -> web.StreamResponse:
        try:
            outcome = await self._perform(call, request)
        except RepError as error:
            outcome = {"error": error_for(error), **call.on_error}
        if isinstance(outcome, Listing):
            return await _send_listing(request, outcome)
        body = bridge.encode(call.route.response, outcome if isinstance(outcome, dict) else {})
        return web.Response(body=body, content_type=CONTENT_TYPE)

    async def follow(self, stream: Stream, request: web.Request) -> web.StreamResponse:
        """Sends a stream as server-sent events, until the reader leaves or falls behind."""
        try:
            cell_id = (await _read(request, "EventsByCellId", self._unknown))["cell_id"]
        except InvalidRequestError as error:
            return web.Response(status=400, text=f"{error}\n")
        response = web.StreamResponse(headers=_EVENT_HEADERS)
        ids = count()
        with self._bbs.subscribe(stream.wanted, MAX_EVENTS_BEHIND) as events:
            await response.prepare(request)
            async for first in events:
                frames = (
                    _frame(next(ids), event)
                    for event in stream.translate([first, *events.take_waiting()])
                    if not cell_id or not event.cells or cell_id in event.cells
                )
                if not await _write(request, response, _chunks(frames)):
                    break
        return response

    async def _perform(self, call: Call, request: web.Request) -> Outcome:
        body = await _read(request, call.route.request, self._unknown)
        call.validate(body)
        trace_id = sendable(request.headers.get(TRACE_HEADER, ""))
        try:
            with self._bbs.tracing(trace_id):
                outcome = await call.perform(CallRequest(body, trace_id))
        except DecodeError as error:
            raise InvalidRequestError(str(error)) from error
        if call.lrp_of:
            await self._bbs.caught_up(call.lrp_of(body))
        if call.writes:
            await self._commit(outcome)
        return outcome

    async def _commit(self, outcome: Outcome) -> None:
        try:
            await self._store.commit()
        except StoreError as error:
            if isinstance(outcome, Created):
                outcome.undo()
                raise StoreError(f"no new work is taken: {error}") from error
            raise StoreError(f"the change is made, but not yet saved: {error}") from error


async def _read(request: web.Request, name: str, unknown: UnknownFields) -> Json:
    data, names = bytearray(), list[str]()
    try:
        async with asyncio.timeout(IO_TIMEOUT_S):
            async for chunk in request.content.iter_any():
                data += chunk
                if max(len(data), request.content_length or 0) > MAX_REQUEST_BYTES:
                    limit = f"{MAX_REQUEST_BYTES // 2**20} MiB"
                    raise InvalidRequestError(f"the request is over the limit of {limit}")
        if len(data) > _DECODE_IN_THREAD_BYTES:
            body = await asyncio.to_thread(bridge.decode, name, bytes(data), names.extend)
        else:
            body = bridge.decode(name, bytes(data), names.extend)
    except (DecodeError, web.RequestPayloadError, OSError) as error:
        raise InvalidRequestError(UNREADABLE) from error
    try:
        check_objects(body, "the request")
    except InvalidDefinitionError as error:
        raise InvalidRequestError(str(error)) from error
    unknown.report(names)
    return body


async def _send_listing(request: web.Request, listing: Listing) -> web.StreamResponse:
    chunks = _chunks(bridge.encode_listed(listing.name, record) for record in listing.records)
    first = next(chunks, b"")
    if len(first) < _CHUNK_BYTES:
        return web.Response(body=first, content_type=CONTENT_TYPE)
    response = web.StreamResponse(headers={"Content-Type": CONTENT_TYPE})
    await response.prepare(request)
    await _write(request, response, chain([first], chunks))
    return response


def _frame(number: int, event: StreamEvent) -> bytes:
    data = b64encode(bridge.encode(event.message, event.body))
    return b"id: %d\nevent: %s\ndata: %s\n\n" % (number, event.type.encode(), data)


def _chunks(pieces: Iterable[bytes]) -> Iterator[bytes]:
    chunk = bytearray()
    for piece in pieces:
        chunk += piece
        if len(chunk) >= _CHUNK_BYTES:
            yield bytes(chunk)
            chunk.clear()
    if chunk:
        yield bytes(chunk)


async def _write(
    request: web.Request, response: web.StreamResponse, chunks: Iterable[bytes]
) -> bool:
    """Writes the chunks, and returns False if the reader has stalled or gone.

    Its connection is then aborted, so that it cannot take a part for the whole.
    """
    with suppress(OSError):
        for chunk in chunks:
            async with asyncio.timeout(IO_TIMEOUT_S):
                await response.write(chunk)
            await asyncio.sleep(0)
        return True
    if request.transport:
        request.transport.abort()
    return False
