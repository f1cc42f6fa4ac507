"""Reads an app's routes, and writes them as Cloud Controller does for the routers."""

import re
import string
from typing import Any
from urllib.parse import quote

from rep.model import names
from rep.model.routes import SUFFIX, parse_route
from rep.workloads.push.app import App, guid_for

INTERNAL_DOMAIN = f".{names.DOMAIN}"

_ROUTE = re.compile(
    r"(?:https?://)?((?:\*\.)?[a-z0-9_-]{1,63}(?:\.[a-z0-9_-]{1,63}){0,20})\.?"
    r"(:[0-9]+)?(/[^\s?#]{0,127})?",
    re.IGNORECASE | re.ASCII,
)


def parse(text: str, *, protocol: str) -> str:
    """Returns a route as `host` or `host/path`. Raises `ValueError` if it cannot be served."""
    if not (match := _ROUTE.fullmatch(text.strip())):
        raise ValueError(f'"{text[:100]}" is not a route such as shop.example.com/cart')
    host, port, path = match[1].lower(), match[2], (match[3] or "").rstrip("/")
    if port or protocol == "tcp":
        raise ValueError(
            f'"{match[0]}" is a TCP route, and there is no TCP router; remove it. '
            "`rep ps NAME` shows each instance's own port"
        )
    if protocol != "http1":
        raise ValueError(f"the router speaks only http1 to an app, not {protocol[:100]}")
    if host.endswith(INTERNAL_DOMAIN) and (path or host.startswith("*")):
        raise ValueError(f'"{match[0]}" is an internal route, which can have no path or wildcard')
    # A browser sends `/café` as `/caf%C3%A9`.
    route = (host if "." in host else host + SUFFIX) + quote(path, safe=string.punctuation)
    if not parse_route(route, 0):
        raise ValueError(f'"{text[:100]}" has a host of over 253 characters')
    return route


def default(name: str, *, random: bool = False) -> str:
    """The route of an app that names none. A random one stays the same from push to push."""
    suffix = f"-{guid_for('route', name)[:6]}" if random else ""
    return f"{name.lower()[: 63 - len(suffix)]}{suffix}{SUFFIX}"


def for_routers(app: App, port: int) -> dict[str, Any]:
    """The `routes` of the app's `web` LRP."""
    internal = [route for route in app.routes if _host(route).endswith(INTERNAL_DOMAIN)]
    public = [route for route in app.routes if route not in internal]
    # A manifest's real domains do not resolve to a laptop, so add a name that does.
    if public and not any(_host(route).endswith(SUFFIX) for route in public):
        public.insert(0, default(app.name))
    return {
        "cf-router": [{"hostnames": [each], "port": port, "protocol": "http1"} for each in public],
        "internal-router": [{"hostname": each} for each in internal],
    }


def _host(route: str) -> str:
    return route.partition("/")[0]
