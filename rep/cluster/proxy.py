"""Passes one request to an instance and its response back, as streams."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress

import aiohttp
from aiohttp import WSMsgType, web
from multidict import CIMultiDict
from yarl import URL

from rep.base.errors import RepError
from rep.cluster.routing import Target
from rep.web.http import UntypedResponse

INSTANCE_HEADER = "X-Rep-Instance"
MAX_REPEATABLE_BYTES = 2**20
MAX_MESSAGE_BYTES = 16 * 2**20

_TIMEOUT = aiohttp.ClientTimeout(sock_connect=5, sock_read=900)
_BODY_TIMEOUT_S = 60
_HOP_BY_HOP = frozenset(
    [
        "connection",
        "keep-alive",
        "proxy-connection",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
        "expect",
    ]
)
_IDEMPOTENT = ("GET", "HEAD", "OPTIONS", "PUT", "DELETE")
# Instances of a cluster are on this machine, whatever address a record gives.
_HOST = "127.0.0.1"

_Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse


class UpstreamError(RepError):
    """An instance gave no response, and nothing has been sent to the client yet.

    `heard` says whether it may have got the request, and `repeatable` whether to try another.
    """

    def __init__(self, what: str, *, heard: bool = True, repeatable: bool = False) -> None:
        super().__init__(what)
        self.heard = heard
        self.repeatable = repeatable or not heard


class Proxy:
    """The router's connections to instances."""

    def __init__(self) -> None:
        # A kept-alive connection may turn out closed, so only repeatable requests use one.
        self._kept, self._fresh = (
            aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, force_close=fresh),
                timeout=_TIMEOUT,
                auto_decompress=False,
                cookie_jar=aiohttp.DummyCookieJar(),
                skip_auto_headers=("User-Agent", "Accept", "Accept-Encoding", "Content-Type"),
            )
            for fresh in (False, True)
        )

    async def close(self) -> None:
        await self._kept.close()
        await self._fresh.close()

    async def begin(self, request: web.Request) -> "Exchange":
        """Prepares a request for sending. A small body is read now, so that it can be repeated."""
        body: bytes | None = b""
        if request.body_exists:
            body = None
            if (request.content_length or MAX_REPEATABLE_BYTES) < MAX_REPEATABLE_BYTES:
                try:
                    async with asyncio.timeout(_BODY_TIMEOUT_S):
                        body = await request.read()
                except TimeoutError:
                    raise web.HTTPRequestTimeout from None
        repeatable = body is not None and request.method in _IDEMPOTENT
        return Exchange(request, self._kept if repeatable else self._fresh, body, repeatable)


class Exchange:
    """One client's request, which can be tried on one instance after another."""

    def __init__(
        self,
        request: web.Request,
        session: aiohttp.ClientSession,
        body: bytes | None,
        repeatable: bool,
    ) -> None:
        """If `body` is None, it is streamed from the request."""
        self._request = request
        self._session = session
        self._body = body
        self._repeatable = repeatable
        self._headers = headers = _end_to_end(request.headers)
        headers["X-Forwarded-Proto"] = "http"
        headers["X-Forwarded-For"] = ", ".join(
            (*headers.getall("X-Forwarded-For", ()), request.remote or "")
        )

    async def send(self, target: Target) -> web.StreamResponse:
        """Sends the request to an instance, and relays its response. Raises `UpstreamError`."""
        request, actual = self._request, target.actual
        url = URL(f"http://{_HOST}:{target.host_port}{request.rel_url.raw_path_qs}", encoded=True)
        own = {INSTANCE_HEADER: f"{actual.process_guid}/{actual.index} on {actual.cell_id}"}
        try:
            if request.headers.get("Upgrade", "").lower() == "websocket":
                return await self._relay_socket(url)
            reply = await self._session.request(
                request.method,
                url,
                headers=self._headers,
                data=self._chunks() if self._body is None else self._body or None,
                allow_redirects=False,
            )
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise UpstreamError("is not listening on its port", heard=False) from error
        except TimeoutError as error:
            raise UpstreamError("did not answer in time") from error
        except aiohttp.ClientResponseError as error:
            raise UpstreamError("did not answer in HTTP") from error
        except (aiohttp.ClientError, OSError) as error:
            what = "closed the connection with no answer; does it listen on 0.0.0.0:$PORT?"
            raise UpstreamError(what, repeatable=self._repeatable) from error
        async with reply:
            return await self._relay(reply, own)

    async def _chunks(self) -> AsyncIterator[bytes]:
        async for chunk in self._request.content.iter_any():
            yield chunk

    async def _relay(
        self, reply: aiohttp.ClientResponse, own: Mapping[str, str]
    ) -> web.StreamResponse:
        headers = _end_to_end(reply.headers)
        headers.update(own)
        # Where the app names no type, the browser is left to guess, as it would with no proxy.
        kind = web.StreamResponse if "Content-Type" in headers else UntypedResponse
        response = kind(status=reply.status, reason=reply.reason, headers=headers)
        try:
            await response.prepare(self._request)
            async for chunk in reply.content.iter_any():
                await response.write(chunk)
            await response.write_eof()
        except (aiohttp.ClientError, OSError, ValueError):
            # A clean end would pass off half a body as the whole.
            if transport := self._request.transport:
                transport.close()
        return response

    async def _relay_socket(self, url: URL) -> web.StreamResponse:
        offered = ",".join(self._headers.getall("Sec-WebSocket-Protocol", ()))
        try:
            upstream = await self._session.ws_connect(
                url,
                headers=[
                    (k, v) for k, v in self._headers.items() if "sec-websocket" not in k.lower()
                ],
                protocols=[each.strip() for each in offered.split(",") if each],
                autoping=False,
                max_msg_size=MAX_MESSAGE_BYTES,
            )
        except aiohttp.WSServerHandshakeError as error:
            status = error.status if error.status >= 200 else 502
            return web.Response(status=status, text="rep: the app refused the WebSocket\n")
        async with upstream:
            client = web.WebSocketResponse(
                protocols=[upstream.protocol] if upstream.protocol else [],
                autoping=False,
                compress=False,
                max_msg_size=MAX_MESSAGE_BYTES,
            )
            await client.prepare(self._request)
            async with asyncio.TaskGroup() as group:
                group.create_task(_pump(client, upstream))
                group.create_task(_pump(upstream, client))
        return client


async def _pump(source: _Socket, sink: _Socket) -> None:
    """Copies WebSocket messages one way, until either side closes."""
    with suppress(aiohttp.ClientError, OSError):
        while True:
            message = await source.receive()
            match message.type:
                case WSMsgType.TEXT:
                    await sink.send_str(message.data)
                case WSMsgType.BINARY:
                    await sink.send_bytes(message.data)
                case WSMsgType.PING:
                    await sink.ping(message.data)
                case WSMsgType.PONG:
                    await sink.pong(message.data)
                case WSMsgType.CLOSE:
                    await sink.close(
                        code=message.data or 1000, message=(message.extra or "").encode()
                    )
                    return
                case _:
                    break
    await sink.close(code=aiohttp.WSCloseCode.GOING_AWAY)


def _end_to_end(headers: Mapping[str, str]) -> CIMultiDict[str]:
    """The headers that a proxy passes on: all but those about one connection."""
    named = {name.strip().lower() for name in headers.get("Connection", "").split(",")}
    dropped = _HOP_BY_HOP | named - {"content-length", "host"}
    return CIMultiDict((k, v) for k, v in headers.items() if k.lower() not in dropped)
