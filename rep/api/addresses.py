"""Where an LRP can be reached: by name from containers, and by URL or port from this machine."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from rep.base.clock import monotonic_s
from rep.base.nursery import for_all
from rep.bbs.embedded import events
from rep.bbs.embedded.bbs import EmbeddedBBS
from rep.model.definitions import DesiredLRP
from rep.model.gojson import DecodeError
from rep.model.names import names_of
from rep.model.placement import stored_rules
from rep.model.records import InternalRoute, internal_routes

MAX_ADDRESSES = 8
_KNOWN_PORTS = frozenset(
    {22, 25, 53, 389, 1433, 1521, 1883, 2181, 3306, 4222, 5432, 5672, 6379, 9042, 9092}
    | {11211, 26257, 27017}
)
"""Those of databases, brokers and the like, which would log a request as an error."""
_QUESTION = b"OPTIONS * HTTP/1.0\r\n\r\n"
"""It names no resource, so that no app acts on it."""
_ANSWER_S = 0.5
_SILENCE_KEPT_S = 60
_MAX_ASKED = 64


class Reach(NamedTuple):
    """The ways to one LRP. It has `urls` or `addresses`, by whether it speaks HTTP."""

    urls: tuple[str, ...] = ()
    addresses: tuple[str, ...] = ()
    names: tuple[str, ...] = ()


NO_REACH = Reach()


class _Answer(NamedTuple):
    instance_guid: str
    is_http: bool
    kept_until_s: float


class Addresses:
    """Tells the ways to each LRP. It takes an LRP to speak HTTP until it has reason not to."""

    def __init__(
        self,
        bbs: EmbeddedBBS,
        urls: Callable[[str], tuple[str, ...]],
        *,
        has_names: bool,
        has_ports: bool,
    ) -> None:
        """Without `has_ports` the instances are simulated, and none is ever dialled."""
        self._bbs = bbs
        self._urls = urls
        self.has_names = has_names
        self._has_ports = has_ports
        self._answers: dict[str, _Answer] = {}
        bbs.listen(self._forget_removed, events.DesiredLRPRemoved)

    def of(self, lrp: DesiredLRP) -> Reach:
        names = names_of(lrp.process_guid, _routes(lrp)) if self.has_names else ()
        is_http = _stated(lrp)
        if is_http is None:
            answer = self._answers.get(lrp.process_guid)
            is_http = answer is None or answer.is_http
        if is_http:
            return Reach(self._urls(lrp.process_guid), (), names)
        actuals = self._bbs.actual_lrps(process_guid=lrp.process_guid)
        serving = (actual for actual in actuals if actual.serving)
        found = (
            f"{actual.address}:{host_port}"
            for actual in serving
            # With the proxy, a port may be listed twice.
            for host_port in dict.fromkeys(port.host_port for port in actual.ports or ())
        )
        return Reach((), tuple(islice(found, MAX_ADDRESSES)), names)

    async def ask(self, guids: Iterable[str]) -> None:
        """Sends one request to each of these LRPs of which it is not known what they speak."""
        if self._has_ports:
            questions = filter(None, map(self._question, guids))
            await for_all(list(islice(questions, _MAX_ASKED)), lambda each: self._ask(*each))

    def _question(self, guid: str) -> tuple[str, str, str, int] | None:
        """The LRP, an instance of it, and the host and port to ask, unless there is no need."""
        if (lrp := self._bbs.desired.get(guid)) is None or _stated(lrp) is not None:
            return None
        serving = [each for each in self._bbs.actual_lrps(process_guid=guid) if each.serving]
        known = self._answers.get(guid)
        instances = {each.instance_guid for each in serving}
        if known and known.instance_guid in instances and monotonic_s() < known.kept_until_s:
            return None
        for actual in serving:
            for port in actual.ports or ():
                if port.container_port == lrp.ports[0]:
                    return guid, actual.instance_guid, actual.address, port.host_port
        return None

    async def _ask(self, guid: str, instance_guid: str, host: str, port: int) -> None:
        reply = b""
        with suppress(OSError):  # A time-out is one.
            async with asyncio.timeout(_ANSWER_S):
                reader, writer = await asyncio.open_connection(host, port)
                try:
                    writer.write(_QUESTION)
                    reply = await reader.read(4096)
                finally:
                    writer.close()
        # One that says nothing may only be busy, so it is asked again later.
        kept_until_s = float("inf") if reply else monotonic_s() + _SILENCE_KEPT_S
        if guid in self._bbs.desired:
            self._answers[guid] = _Answer(instance_guid, reply.startswith(b"HTTP/"), kept_until_s)

    def _forget_removed(self, event: events.Event) -> None:
        if isinstance(event, events.DesiredLRPRemoved):
            self._answers.pop(event.desired_lrp.process_guid, None)


def _stated(lrp: DesiredLRP) -> bool | None:
    """Whether an LRP's first port speaks HTTP, if its definition tells."""
    if not lrp.ports or lrp.routes.get("cf-router"):
        return True
    port, declared = lrp.ports[0], lrp.check_definition
    for check in (*declared.checks, *declared.readiness_checks) if declared else ():
        if check.http_check and check.http_check.port == port:
            return True
    fixed = {each.protocol for each in stored_rules(lrp).host_ports if each.container == port}
    return False if port in _KNOWN_PORTS or fixed == {"udp"} else None


def _routes(lrp: DesiredLRP) -> tuple[InternalRoute, ...]:
    try:
        return internal_routes(lrp)
    except DecodeError:  # A bare BBS stores routes unchecked.
        return ()
