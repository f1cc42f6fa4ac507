"""Passes one request to an instance and its response back, byte for byte and both ways at once.

Writes wait for the loop's next turn. Under load, all requests are then parsed together and sent
together, which is quicker than taking turns with the kernel for each.
"""

import asyncio
import math
from contextlib import suppress
from functools import partial

from rep.base.errors import RepError
from rep.base.nursery import cancel
from rep.base.watchdog import Watchdog
from rep.cluster.headers import Forwarding
from rep.cluster.routing import Target
from rep.cluster.upstreams import Upstream, Upstreams
from rep.web.messages import Body, Endless, MessageError, Request, Response
from rep.web.switch import Client

MAX_REPEATABLE_BYTES = 2**20
SILENCE_S = 900
"""How long an exchange may last with no byte passed either way. A tunnel has no such limit."""

_IDEMPOTENT = (b"GET", b"HEAD", b"OPTIONS", b"PUT", b"DELETE")
_HUNG_UP = "closed the connection with no answer; does it listen on 0.0.0.0:$PORT?"


class UpstreamError(RepError):
    """An instance gave no response, so the client can still be given another.

    `heard` says whether it may have got the request, and `repeatable` whether to try another.
    """

    def __init__(self, what: str, *, heard: bool = True, repeatable: bool = False) -> None:
        super().__init__(what)
        self.heard = heard
        self.repeatable = repeatable or not heard


class Exchange:
    """One client's request, which can be tried on one instance after another.

    Making or sending one raises `MessageError` if the request's body is malformed.
    """

    def __init__(
        self,
        request: Request,
        headers: Forwarding,
        client: Client,
        upstreams: Upstreams,
        watchdog: Watchdog,
    ) -> None:
        self._request = request
        self._client = client
        self._upstreams = upstreams
        self._headers = headers
        self._body = request.body()
        self._copy = bytearray() if request.method in _IDEMPOTENT else None
        """The body as far as it has been read. None once the request cannot be repeated."""
        self._malformed: MessageError | None = None
        self._watchdog = watchdog
        self._silence_s: float = SILENCE_S
        self._uploading: asyncio.Task[bool] | None = None
        self._reply: Body | None = None
        """The response's body, once its head has gone to the client."""

    async def send(self, target: Target) -> None:
        """Sends the request to an instance, and relays its response. Raises `UpstreamError`."""
        try:
            app = await self._upstreams.open(target, repeatable=self._copy is not None)
        except OSError as error:
            raise UpstreamError("is not listening on its port", heard=False) from error
        goes_on = False
        try:
            with self._watchdog.allow(SILENCE_S):
                goes_on = await self._relay(app, target)
        except (OSError, MessageError) as error:
            if self._reply is None:
                raise self._malformed or self._failure(error) from None
            if isinstance(self._reply, Endless):
                self._client.reset()
        finally:
            if goes_on and not self._client.has_ended:
                self._upstreams.keep(target, app)
            else:
                app.close()
        if not goes_on:
            self._client.finish()

    def _failure(self, error: OSError | MessageError) -> UpstreamError:
        if isinstance(error, TimeoutError):
            return UpstreamError(f"did not answer within the limit of {SILENCE_S / 60:g} min")
        if isinstance(error, MessageError):
            return UpstreamError(f"did not answer in HTTP that can be passed on: {error}")
        return UpstreamError(_HUNG_UP, repeatable=self._copy is not None)

    async def _relay(self, app: Upstream, target: Target) -> bool:
        """Runs both directions to their ends. Returns whether another request may follow."""
        self._uploading = None
        head = self._headers.request_head(target)
        beginning = app.loop.call_soon(self._begin_upload, app, head)
        try:
            response = await self._final_response(app)
            body = response.body(self._request)
            first = self._headers.response_head(response, target) + app.inbox.take(body)
            self._reply = body
            await self._client.write(first)
            if response.opens_tunnel(self._request):
                if self._uploading:
                    await self._uploading
                await self._tunnel(app)
                return False
            if not body.done:
                await self._download(app, body)
            goes_on = body.done and response.keeps_alive and self._request.keeps_alive
            if not goes_on:
                self._client.finish()
            # An app may go on reading after it has answered.
            return (not self._uploading or await self._uploading) and goes_on
        finally:
            beginning.cancel()
            if self._uploading:
                await cancel(self._uploading)
            self._client.on_end(None)

    async def _download(self, app: Upstream, body: Body) -> None:
        while not body.done and (part := await app.read(body)):
            self._note_progress()
            await self._client.write(part)

    async def _final_response(self, app: Upstream) -> Response:
        """Passes interim responses on, and returns the head of the one that follows them."""
        while True:
            if app.inbox.data and (raw := app.inbox.head()):
                app.inbox.drop(response := Response(raw))
                if not response.is_interim:
                    return response
                await self._client.write(raw)
            elif not b"HTTP/".startswith(app.inbox.data[:5]):
                raise MessageError("it does not begin with a status line")
            elif await app.more():
                self._note_progress()
            else:
                raise ConnectionResetError

    def _begin_upload(self, app: Upstream, head: bytes) -> None:
        """Sends as much of the request as it can, and leaves the rest to a task."""
        begun = head + (self._copy or b"")
        if not self._body.done:
            begun += self._take_part()
        if (unsent := app.write_some(begun)) or not self._body.done:
            self._uploading = asyncio.create_task(self._upload(app, unsent))
        else:
            self._client.on_end(partial(self._pass_on_end, app))

    async def _upload(self, app: Upstream, unsent: bytes) -> bool:
        """Sends the rest of the request, and returns whether all of it went."""
        with suppress(OSError):
            await app.write(unsent)
            while not self._body.done and (part := await self._next_part()):
                await app.write(part)
                self._note_progress()
            if self._body.done:
                self._client.on_end(partial(self._pass_on_end, app))
                return True
        if self._client.has_ended or self._malformed:
            self._pass_on_end(app)
        return False

    def _pass_on_end(self, app: Upstream) -> None:
        self._copy = None  # If the app now hangs up, that is no fault of the instance.
        app.finish()

    async def _next_part(self) -> bytes:
        """Reads more of the request's body. Empty if it breaks off."""
        while not (part := self._take_part()) and not self._malformed and await self._client.more():
            pass
        return part

    def _take_part(self) -> bytes:
        """Takes as much of the request's body as has come."""
        if self._malformed:
            return b""
        try:
            part = self._client.inbox.take(self._body)
        except MessageError as error:
            self._malformed = error
            return b""
        if self._copy is not None:
            self._copy += part
            if len(self._copy) >= MAX_REPEATABLE_BYTES:
                self._copy = None
        return part

    async def _tunnel(self, app: Upstream) -> None:
        """Passes on whatever either side sends, such as a WebSocket's frames, until both end."""

        async def to_app() -> None:
            with suppress(OSError):
                while part := await self._client.read(Endless()):
                    await app.write(part)
            app.finish()

        self._client.on_end(None)
        self._silence_s = math.inf
        self._note_progress()
        sending = asyncio.create_task(to_app())
        try:
            await self._download(app, Endless())
            self._client.finish()
            await sending
        finally:
            await cancel(sending)

    def _note_progress(self) -> None:
        self._watchdog.allow(self._silence_s)
