"""Which LRPs answer to a host and a path, and which of their instances can take a request."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from rep.base.text import one_line
from rep.bbs.embedded import events
from rep.cluster.core import Cluster
from rep.lager.logger import Logger
from rep.model.definitions import DesiredLRP
from rep.model.records import ActualLRP
from rep.model.routes import MAX_HOST_CHARS, SUFFIX, Route, routes_of, unserved


class Target:
    """An instance that can take a request, and its port on this machine."""

    def __init__(self, actual: ActualLRP, host_port: int, app_guid: str) -> None:
        self.actual = actual
        self.host_port = host_port
        self.app_guid = app_guid
        self.key = actual.instance_guid, host_port
        self.request_fields = (
            f"X-CF-ApplicationID: {one_line(app_guid)}\r\n"
            f"X-CF-InstanceID: {actual.instance_guid}\r\n"
            f"X-CF-InstanceIndex: {actual.index}\r\n"
        ).encode()
        self.response_fields = (
            f"X-Rep-Instance: {actual.process_guid}/{actual.index} on {actual.cell_id}\r\n"
        ).encode()


@dataclass(slots=True)
class Pool:
    """The LRPs that share one host and path."""

    name: str
    routes: dict[str, Route] = field(default_factory=dict)
    """By process guid."""
    targets: list[Target] | None = None
    """None until they are needed, and again after any change."""
    turn: int = -1
    guarded: set[str] = field(default_factory=set)
    """The process guids of the routes that are guarded."""


class RoutingTable:
    """Maps hosts and paths to instances, by the BBS's events."""

    def __init__(self, cluster: Cluster, *, port: int, logger: Logger) -> None:
        self.bbs = cluster.bbs
        self._members = cluster.members
        self._port = port
        self._logger = logger
        self._pools: dict[str, dict[str, Pool]] = {}
        """By host, and then by path."""
        self._routes: dict[str, list[Route]] = {}
        """By process guid."""
        for lrp in self.bbs.desired.values():
            self._add(lrp)
        self.bbs.listen(self._on_event)
        self.bbs.watch(self._on_version)

    def urls(self, guid: str) -> tuple[str, ...]:
        routes = (route for route in self._routes.get(guid, ()) if not route.guarded)
        return tuple(f"http://{route.host}:{self._port}{route.path}" for route in routes)

    def has_host(self, host: str) -> bool:
        return any(each in self._pools for each in _patterns(host))

    def pool(self, host: str, path: str) -> Pool | None:
        """Finds the route with the longest path, under the most exact host that has one."""
        if (pools := self._pools.get(host)) and len(pools) == 1 and "" in pools:
            return pools[""]  # As nearly always.
        for pattern in _patterns(host):
            pools = self._pools.get(pattern, {})
            fitting = [each for each in pools if not each or f"{path}/".startswith(f"{each}/")]
            if fitting:
                return pools[max(fitting, key=len)]
        return None

    def is_wanted(self, pool: Pool) -> bool:
        """Whether any of the pool's LRPs should have an instance."""
        return any(self.bbs.desired[guid].instances for guid in pool.routes)

    def in_turn(self, pool: Pool) -> Iterator[Target]:
        """Every routable instance, each call starting one further on."""
        if (targets := pool.targets) is None:
            targets = pool.targets = list(self._find(pool))
        pool.turn = turn = pool.turn + 1
        for step in range(len(targets)):
            target = targets[(turn + step) % len(targets)]
            if pool.targets is not targets:
                return
            if self._is_there(target.actual):
                yield target

    def _is_there(self, actual: ActualLRP) -> bool:
        """Whether its container still exists. After a restart, its port may be anyone's."""
        if (member := self._members.get(actual.cell_id)) is None:
            return False
        return member.cell is None or bool(member.cell.executor.find(actual.instance_guid))

    def _find(self, pool: Pool) -> Iterator[Target]:
        for guid, route in pool.routes.items():
            lrp, fallback = self.bbs.desired[guid], self.bbs.desires[guid].fallback
            first_port = fallback.lrp.ports[0] if fallback and fallback.lrp.ports else 0
            for actual in self.bbs.actual_lrps(process_guid=guid):
                if not actual.ports:
                    continue
                ports = {each.container_port: each.host_port for each in actual.ports}
                # Amid a rolling update, an old instance may still have the old definition's port.
                old = next(iter(ports.values())) if len(ports) == 1 else ports.get(first_port, 0)
                follows = route.port in lrp.ports[:1]
                if actual.serving and (host_port := ports.get(route.port, old if follows else 0)):
                    yield Target(actual, host_port, _app_guid(lrp))

    def _on_event(self, event: events.Event) -> None:
        match event:
            case events.ActualLRPInstanceChanged():
                self._forget_targets(event.after.process_guid)
            case events.ActualLRPInstanceCreated() | events.ActualLRPInstanceRemoved():
                self._forget_targets(event.actual_lrp.process_guid)
            case events.DesiredLRPCreated(lrp):
                self._add(lrp)
                self._log_unserved(lrp)
            case events.DesiredLRPChanged(before, lrp):
                self._add(lrp)
                if before.routes != lrp.routes:
                    self._log_unserved(lrp)
            case events.DesiredLRPRemoved(lrp):
                self._remove(lrp.process_guid)

    def _on_version(self, guid: str) -> None:
        if (desire := self.bbs.desires.get(guid)) and desire.fallback and not desire.lrp.ports:
            self._add(desire.lrp)

    def _log_unserved(self, lrp: DesiredLRP) -> None:
        if problems := unserved(lrp):
            data = {"process-guid": lrp.process_guid, "problems": problems}
            self._logger.info("routes-not-served", data)

    def _forget_targets(self, guid: str) -> None:
        for route in self._routes.get(guid, ()):
            self._pools[route.host][route.path].targets = None

    def _add(self, lrp: DesiredLRP) -> None:
        self._remove(lrp.process_guid)
        if not lrp.ports and (standby := self.bbs.desires[lrp.process_guid].standby):
            lrp = replace(lrp, ports=standby.lrp.ports)  # The last good version still serves.
        self._routes[lrp.process_guid] = routes = routes_of(lrp)
        for route in routes:
            pool = self._pools.setdefault(route.host, {}).setdefault(route.path, Pool(route.name))
            pool.routes[lrp.process_guid] = route
            if route.guarded:
                pool.guarded.add(lrp.process_guid)
        self._forget_targets(lrp.process_guid)

    def _remove(self, guid: str) -> None:
        self._forget_targets(guid)
        for route in self._routes.pop(guid, ()):
            pools = self._pools[route.host]
            del pools[route.path].routes[guid]
            pools[route.path].guarded.discard(guid)
            if not pools[route.path].routes:
                del pools[route.path]
            if not pools:
                del self._pools[route.host]


def _patterns(host: str) -> Iterator[str]:
    """Yields the hosts of the routes that would match a request's host, the most exact first."""
    local = host.endswith(SUFFIX)
    yield (rest := host if local else host + SUFFIX)
    while "." in rest and len(rest) <= MAX_HOST_CHARS:
        rest = rest.partition(".")[2]
        if local or "." in rest:  # `*.localhost` is not every host there is.
            yield f"*.{rest}"


def _app_guid(lrp: DesiredLRP) -> str:
    """The app that Cloud Foundry's router would take an LRP to be part of."""
    tag = lrp.metric_tags.get("app_id")
    return (tag and tag.static) or lrp.log_guid or lrp.process_guid
