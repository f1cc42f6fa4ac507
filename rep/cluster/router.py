"""Serves `http://NAME.localhost`: picks an instance, and another if it is safe to try again."""

import asyncio
from collections import Counter
from typing import Self

from aiohttp import web
from aiohttp.typedefs import Handler

from rep.base.clock import Clock, monotonic_s
from rep.cluster.proxy import Exchange, Proxy, UpstreamError
from rep.cluster.routing import SUFFIX, RoutingTable, Target
from rep.web.listeners import host_of

INSTANCE_WAIT_S = 3.0
"""How long a request waits for an instance that is starting, or restarting."""
_PAUSE_S = 0.025
_YOUNG_NS = 10 * 10**9


class Router:
    def __init__(self, table: RoutingTable, *, clock: Clock, simulated: bool) -> None:
        self._table = table
        self._clock = clock
        self._simulated = simulated
        self._in_flight: Counter[str] = Counter()

    async def __aenter__(self) -> Self:
        self._proxy = Proxy()
        self._table.bbs.drain_while(self._in_flight.__contains__)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._proxy.close()

    @web.middleware
    async def middleware(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Routes every request for a `*.localhost` host, so no app shares the API's origin."""
        name = host_of(request.headers.get("Host", "")).removesuffix(".")
        return await (self._route(name, request) if name.endswith(SUFFIX) else handler(request))

    async def _route(self, name: str, request: web.Request) -> web.StreamResponse:
        if not self._table.owners(name):
            return _refusal(404, f"no LRP with a port answers at {name}; `rep ps` lists the routes")
        if self._simulated:
            return _refusal(501, "the sim backend runs nothing that could answer")
        exchange = await self._proxy.begin(request)
        give_up_s = monotonic_s() + INSTANCE_WAIT_S
        refusal = _refusal(503, f"{name} has no routable instance; `rep ps` says why")
        last_try = False
        while True:
            for target in self._table.in_turn(name):
                try:
                    return await self._send(exchange, target)
                except UpstreamError as error:
                    who = f"{target.actual.process_guid}/{target.actual.index}"
                    refusal = _refusal(502, f"{who} {error}; see `rep logs`")
                    if not error.repeatable or (error.heard and last_try):
                        return refusal
                    # Docker hangs up for an app that does not listen yet. But with an older one,
                    # the request itself may be the cause, and must not end every instance.
                    if error.heard and self._clock() - target.actual.since > _YOUNG_NS:
                        last_try = True
            wanted = any(lrp.instances for lrp in self._table.owners(name))
            if not wanted or monotonic_s() > give_up_s:
                return refusal
            await asyncio.sleep(_PAUSE_S)

    async def _send(self, exchange: Exchange, target: Target) -> web.StreamResponse:
        guid = target.actual.instance_guid
        self._in_flight[guid] += 1
        try:
            return await exchange.send(target)
        finally:
            self._in_flight[guid] -= 1
            if not self._in_flight[guid]:
                del self._in_flight[guid]


def _refusal(status: int, why: str) -> web.Response:
    headers = {"X-Content-Type-Options": "nosniff"}
    return web.Response(status=status, text=f"rep: {why}\n", headers=headers)
