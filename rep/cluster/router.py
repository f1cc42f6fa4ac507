"""Serves the apps' routes: picks an instance, and another if it is safe to try again."""

import asyncio
from collections.abc import Collection, Iterable
from contextlib import closing
from functools import lru_cache
from typing import NamedTuple, Self

from rep.base.clock import Clock, monotonic_s
from rep.base.nursery import Nursery
from rep.base.watchdog import Watchdog
from rep.cluster.headers import Forwarding
from rep.cluster.proxy import Exchange, UpstreamError
from rep.cluster.routing import Pool, RoutingTable, Target
from rep.cluster.upstreams import Upstreams
from rep.lager.logger import Logger
from rep.model.routes import MAX_HOST_CHARS, SUFFIX
from rep.web.listeners import as_address, host_of
from rep.web.messages import MessageError, refusal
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
        self,
        table: RoutingTable,
        *,
        own_names: Collection[str],
        clock: Clock,
        logger: Logger,
        simulated: bool,
    ) -> None:
        """`own_names` are hosts of the cluster's own routes. No app gets them, nor an address."""
        self._table = table
        self._own_names = own_names
        self._clock = clock
        self._simulated = simulated
        self._in_flight: dict[str, int] = {}
        self._clients = Nursery(on_error=logger.internal_error)
        self.spawn = self._clients.spawn

    async def __aenter__(self) -> Self:
        self._table.bbs.drain_while(self._in_flight.__contains__)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._clients.close()

    def claims(self, authority: str) -> bool:
        """Claims a `*.localhost` host even if it has no app, so none has the API's origin."""
        if (host := _host(authority)) in self._own_names:
            return False
        if host.endswith(SUFFIX):
            return True
        return "." in host and self._table.has_host(host) and not as_address(host)

    async def serve(self, client: Client) -> None:
        with closing(Upstreams()) as upstreams, closing(Watchdog()) as watchdog:
            while request := await client.next_request(watchdog):
                try:
                    headers = Forwarding(request, client.address)
                    exchange = Exchange(request, headers, client, upstreams, watchdog)
                    refused = await self._route(_host(request.authority), headers, exchange)
                except MessageError as error:
                    refused = _Refusal(400, str(error))
                if refused:
                    client.finish(refusal(*refused, method=request.method))

    async def _route(self, host: str, headers: Forwarding, exchange: Exchange) -> _Refusal | None:
        """Has an instance answer the request, or says why none did."""
        give_up_s = monotonic_s() + INSTANCE_WAIT_S
        refused, last_try = None, False
        while pool := self._table.pool(host, headers.path):
            if pool.guarded:
                return _Refusal(501, f"{pool.name} has a route_service_url, which is not served")
            if self._simulated:
                return _Refusal(501, "the sim backend runs nothing that could answer")
            for target in self._candidates(pool, headers):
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
            if headers.asked_for and not refused:
                guid, index = headers.asked_for
                return _Refusal(400, f"{pool.name} has no instance {index} of the app {guid}")
            if not self._table.is_wanted(pool) or monotonic_s() > give_up_s:
                why = f"{pool.name} has no routable instance; `rep ps` says why"
                return refused or _Refusal(503, why)
            await asyncio.sleep(_PAUSE_S)
        where = f"this path of {host}" if self._table.has_host(host) else host
        return _Refusal(404, f"no LRP with a port answers at {where}; `rep ps` lists the routes")

    def _candidates(self, pool: Pool, headers: Forwarding) -> Iterable[Target]:
        """Returns the instances to try, in order."""
        targets = self._table.in_turn(pool)
        if wanted := headers.asked_for:
            return (each for each in targets if (each.app_guid, each.actual.index) == wanted)
        if headers.session:
            return sorted(targets, key=lambda each: each.actual.instance_guid != headers.session)
        return targets

    async def _send(self, exchange: Exchange, target: Target) -> None:
        guid = target.actual.instance_guid
        self._in_flight[guid] = self._in_flight.get(guid, 0) + 1
        try:
            await exchange.send(target)
        finally:
            self._in_flight[guid] -= 1
            if not self._in_flight[guid]:
                del self._in_flight[guid]


def _host(authority: str) -> str:
    # No route has a host as long as this, and its end is what matters.
    return _host_of_short(authority[-2 * MAX_HOST_CHARS :])


@lru_cache(maxsize=256)
def _host_of_short(authority: str) -> str:
    return host_of(authority).removesuffix(".")
