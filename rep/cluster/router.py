"""Serves `http://NAME.localhost`: picks an instance, and another if it is safe to try again."""

import asyncio
from collections import Counter
from contextlib import closing
from typing import NamedTuple, Self

from rep.base.clock import Clock, monotonic_s
from rep.base.nursery import Nursery
from rep.cluster.proxy import Exchange, UpstreamError
from rep.cluster.routing import SUFFIX, RoutingTable, Target
from rep.cluster.upstreams import Upstreams
from rep.lager.logger import Logger
from rep.web.listeners import host_of
from rep.web.messages import MessageError, Request, refusal
from rep.web.switch import Client

INSTANCE_WAIT_S = 3.0
"""How long a request waits for an instance that is starting, or restarting."""
_PAUSE_S = 0.025
_YOUNG_NS = 10 * 10**9


class _Refusal(NamedTuple):
    status: int
    why: str


class Router:
    """Answers the requests for apps that come to the cluster's port."""

    def __init__(
        self, table: RoutingTable, *, clock: Clock, logger: Logger, simulated: bool
    ) -> None:
        self._table = table
        self._clock = clock
        self._simulated = simulated
        self._in_flight: Counter[str] = Counter()
        self._clients = Nursery(on_error=logger.internal_error)
        self.spawn = self._clients.spawn

    async def __aenter__(self) -> Self:
        self._table.bbs.drain_while(self._in_flight.__contains__)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._clients.close()

    def claims(self, authority: str) -> bool:
        """Claims every `*.localhost` host, even one with no app, so none has the API's origin."""
        return _name(authority).endswith(SUFFIX)

    async def serve(self, client: Client) -> None:
        with closing(Upstreams()) as upstreams:
            while request := await client.next_request():
                try:
                    refused = await self._route(request, Exchange(request, client, upstreams))
                except MessageError as error:
                    refused = _Refusal(400, str(error))
                if refused:
                    client.finish(refusal(*refused, method=request.method))

    async def _route(self, request: Request, exchange: Exchange) -> _Refusal | None:
        """Has an instance answer the request, or says why none did."""
        name = _name(request.authority)
        if not self._table.owners(name):
            return _Refusal(404, f"no LRP with a port answers at {name}; `rep ps` lists the routes")
        if self._simulated:
            return _Refusal(501, "the sim backend runs nothing that could answer")
        give_up_s = monotonic_s() + INSTANCE_WAIT_S
        refused = _Refusal(503, f"{name} has no routable instance; `rep ps` says why")
        last_try = False
        while True:
            for target in self._table.in_turn(name):
                try:
                    await self._send(exchange, target)
                except UpstreamError as error:
                    who = f"{target.actual.process_guid}/{target.actual.index}"
                    refused = _Refusal(502, f"{who} {error}; see `rep logs`")
                    if not error.repeatable or (error.heard and last_try):
                        return refused
                    # Docker hangs up for an app that does not listen yet. But with an older one,
                    # the request itself may be the cause, and must not end every instance.
                    if error.heard and self._clock() - target.actual.since > _YOUNG_NS:
                        last_try = True
                else:
                    return None
            wanted = any(lrp.instances for lrp in self._table.owners(name))
            if not wanted or monotonic_s() > give_up_s:
                return refused
            await asyncio.sleep(_PAUSE_S)

    async def _send(self, exchange: Exchange, target: Target) -> None:
        guid = target.actual.instance_guid
        self._in_flight[guid] += 1
        try:
            await exchange.send(target)
        finally:
            self._in_flight[guid] -= 1
            if not self._in_flight[guid]:
                del self._in_flight[guid]


def _name(authority: str) -> str:
    return host_of(authority).removesuffix(".")
