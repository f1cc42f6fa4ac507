"""What an LRP's `routes` ask of the router, and which of that it does not serve."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec import Struct

from rep.model import gojson
from rep.model.apps import app_of
from rep.model.definitions import DesiredLRP

SUFFIX = ".localhost"
MAX_HOST_CHARS = 253 + len(SUFFIX)

_HOST = re.compile(r"(\*|[a-z0-9_-]+)(\.[a-z0-9_-]+)*")
_PATH = re.compile(r"(/[!-\"$->@-~]*)?")  # Visible ASCII, but for `?` and `#`.


class _CFRoute(Struct):
    hostnames: tuple[str, ...] | None = None
    port: int = 0
    route_service_url: str | None = None
    protocol: str | None = None
    options: dict[str, Any] | None = None


class Route(NamedTuple):
    """Which requests go to one of an LRP's ports."""

    host: str
    """In lower case, and always under `.localhost`. Its first label may be `*`."""
    path: str
    """In lower case, with no slash at its end. Empty for the whole host."""
    port: int
    guarded: bool = False
    """Whether a route service must see its requests first. The router then refuses them."""

    @property
    def name(self) -> str:
        return self.host + self.path


def routes_of(lrp: DesiredLRP) -> list[Route]:
    """Returns an LRP's `cf-router` routes, and then, but for a pushed app, its own name."""
    if not lrp.ports:
        return []
    routes: dict[str, Route] = {}
    for each in _read(lrp):
        if isinstance(each, Route) and not (each.name in routes and routes[each.name].guarded):
            routes[each.name] = each
    if app_of(lrp):  # Its manifest says where it answers, which may be nowhere.
        return list(routes.values())
    # Or the guid would be a way around the route service.
    own = Route(lrp.process_guid.lower() + SUFFIX, "", lrp.ports[0], _guards_first_port(lrp))
    routes.setdefault(own.name, own)
    return list(routes.values())


def unserved(lrp: DesiredLRP) -> tuple[str, ...]:
    """Says what in an LRP's routes the router does not serve, in a sentence each."""
    return tuple(each for each in _read(lrp) if isinstance(each, str))


def _guards_first_port(lrp: DesiredLRP) -> bool:
    """Whether a route service is meant for it, even in a route too malformed to be served."""
    given = lrp.routes.get("cf-router")
    for entry in given if isinstance(given, list | tuple) else [given]:
        fields = {key.lower(): v for key, v in entry.items()} if isinstance(entry, dict) else {}
        if fields.get("route_service_url") and fields.get("port") not in lrp.ports[1:]:
            return True
    return False


def _read(lrp: DesiredLRP) -> Iterator[Route | str]:
    """Yields the routes and the problems. To the BBS routes are opaque, so any may be wrong."""
    if lrp.routes.get("tcp-router"):
        yield "tcp-router: TCP routes are not served; fix a host port instead"
    if not (given := lrp.routes.get("cf-router")):
        return
    try:
        entries = gojson.convert(given, tuple[_CFRoute, ...])
    except gojson.DecodeError as error:
        yield f"cf-router: no route is served: {error}"
        return
    for entry in entries:
        port = entry.port or next(iter(lrp.ports), 0)
        for name in entry.hostnames or ():
            if (route := parse_route(name, port, guarded=bool(entry.route_service_url))) is None:
                yield f"{name[:100]}: is not served, since it is not HOST or HOST/PATH"
            elif port not in lrp.ports:
                yield f"{name[:100]}: is not served, since its port is not among the LRP's ports"
            else:
                yield route
                yield from (f"{name[:100]}: {problem}" for problem in _shortfalls(entry))


def parse_route(name: str, port: int, *, guarded: bool = False) -> Route | None:
    """Reads `HOST` or `HOST/PATH`. None if it is neither."""
    host, slash, path = name.lower().partition("/")
    host = host.removesuffix(".").removesuffix(SUFFIX) + SUFFIX
    path = (slash + path).rstrip("/")
    if len(host) <= MAX_HOST_CHARS and _HOST.fullmatch(host) and _PATH.fullmatch(path):
        return Route(host, path, port, guarded)
    return None


def _shortfalls(entry: _CFRoute) -> Iterator[str]:
    if entry.route_service_url:
        yield "is refused with 501, since the router does not call a route_service_url"
    if entry.protocol not in (None, "", "http1"):
        yield "its protocol is ignored, and the app gets HTTP/1"
    if entry.options and entry.options != {"loadbalancing": "round-robin"}:
        yield "its options are ignored, and instances take turns"
