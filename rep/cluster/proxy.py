"""Passes one request to an instance and its response back, byte for byte and both ways at once."""

import asyncio
import re
from contextlib import ExitStack, suppress

from rep.base.errors import RepError
from rep.base.nursery import cancel
from rep.cluster.routing import Target
from rep.cluster.upstreams import Upstream, Upstreams
from rep.web.messages import Body, Endless, MessageError, Request, Response, with_fields
from rep.web.switch import Client

MAX_REPEATABLE_BYTES = 2**20
SILENCE_S = 900
"""How long an exchange may last with no byte passed either way. A tunnel has no such limit."""

_IDEMPOTENT = (b"GET", b"HEAD", b"OPTIONS", b"PUT", b"DELETE")
_FORWARDED = re.compile(rb"^x-forwarded-(for|proto):(.*)\n", re.IGNORECASE | re.MULTILINE)
_ORIGIN = re.compile(rb"https?://[^/?]*/?", re.IGNORECASE)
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

    def __init__(self, request: Request, client: Client, upstreams: Upstreams) -> None:
        self._request = request
        self._client = client
        self._upstreams = upstreams
        self._head = _forwarded(request, client.address)
        self._body = request.body()
        self._copy = bytearray() if request.method in _IDEMPOTENT else None
        """The body as far as it has been read. None once the request cannot be repeated."""
        self._malformed: MessageError | None = None
        self._silence: asyncio.Timeout | None = None
        self._reply: Body | None = None
        """The response's body, once its head has gone to the client."""

    async def send(self, target: Target) -> None:
        """Sends the request to an instance, and relays its response. Raises `UpstreamError`."""
        try:
            # A kept connection may be closing just now, so only a repeatable request uses one.
            app = await self._upstreams.open(target, reuse=self._copy is not None)
        except OSError as error:
            raise UpstreamError("is not listening on its port", heard=False) from error
        with ExitStack() as unless_kept:
            unless_kept.callback(app.close)
            try:
                async with asyncio.timeout(SILENCE_S) as self._silence:
                    goes_on = await self._relay(app, target)
            except (OSError, MessageError) as error:
                if self._reply is None:
                    raise self._malformed or self._failure(error) from None
                if isinstance(self._reply, Endless):
                    self._client.reset()
                goes_on = False
            if not goes_on:
                self._client.finish()
            elif not self._client.has_ended:
                self._upstreams.keep(target, app)
                unless_kept.pop_all()

    def _failure(self, error: OSError | MessageError) -> UpstreamError:
        if isinstance(error, TimeoutError):
            return UpstreamError(f"did not answer within the limit of {SILENCE_S / 60:g} min")
        if isinstance(error, MessageError):
            return UpstreamError(f"did not answer in HTTP that can be passed on: {error}")
        return UpstreamError(_HUNG_UP, repeatable=self._copy is not None)

    async def _relay(self, app: Upstream, target: Target) -> bool:
        """Runs both directions to their ends. Returns whether another request may follow."""
        sent: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        upload = asyncio.create_task(self._upload(app, sent))
        try:
            response = await self._final_response(app)
            body = response.body(self._request)
            first = with_fields(response.raw, _instance_field(target)) + app.inbox.take(body)
            self._reply = body
            await self._client.write(first)
            if response.opens_tunnel(self._request):
                await sent
                await cancel(upload)
                await self._tunnel(app)
                return False
            await self._download(app, body)
            goes_on = body.done and response.keeps_alive and self._request.keeps_alive
            if not goes_on:
                self._client.finish()
            return await sent and goes_on  # An app may go on reading after it has answered.
        finally:
            await cancel(upload)

    async def _download(self, app: Upstream, body: Body) -> None:
        while not body.done and (part := await app.read(body)):
            self._note_progress()
            await self._client.write(part)

    async def _final_response(self, app: Upstream) -> Response:
        """Passes interim responses on, and returns the head of the one that follows them."""
        while True:
            if raw := app.inbox.head():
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

    async def _upload(self, app: Upstream, sent: asyncio.Future[bool]) -> None:
        """Sends the request and says in `sent` whether all of it went. Then passes on its end."""
        whole = False
        with suppress(OSError):
            await app.write(self._head + (self._copy or b""))
            while not self._body.done and (part := await self._next_part()):
                await app.write(part)
                self._note_progress()
            whole = self._body.done
        if not sent.cancelled():
            sent.set_result(whole)
        if whole:
            await self._client.ended()
        if self._client.has_ended or self._malformed:
            self._copy = None  # If the app now hangs up, that is no fault of the instance.
            with suppress(OSError):
                app.finish()

    async def _next_part(self) -> bytes:
        """Reads more of the request's body. Empty if it breaks off."""
        try:
            part = await self._client.read(self._body)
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

        if self._silence:
            self._silence.reschedule(None)
            self._silence = None
        sending = asyncio.create_task(to_app())
        try:
            await self._download(app, Endless())
            self._client.finish()
            await sending
        finally:
            await cancel(sending)

    def _note_progress(self) -> None:
        if self._silence and not self._silence.expired():
            self._silence.reschedule(asyncio.get_running_loop().time() + SILENCE_S)


def _forwarded(request: Request, address: str) -> bytes:
    """Returns the request's head as the app gets it, with the headers that a proxy adds."""
    raw = request.raw
    if origin := _ORIGIN.match(request.target):  # From a client that has us as its HTTP proxy.
        raw = raw.replace(origin[0], b"/", 1)
    earlier = [value.strip() for name, value in _FORWARDED.findall(raw) if name.lower() == b"for"]
    hops = b", ".join([*earlier, address.encode()])
    fields = b"X-Forwarded-Proto: http\r\nX-Forwarded-For: %s\r\n" % hops
    return with_fields(_FORWARDED.sub(b"", raw), fields)


def _instance_field(target: Target) -> bytes:
    actual = target.actual
    return f"X-Rep-Instance: {actual.process_guid}/{actual.index} on {actual.cell_id}\r\n".encode()
