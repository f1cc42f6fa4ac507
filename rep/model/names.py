"""The host names by which a cluster's containers reach an LRP."""

import re
from collections.abc import Iterable

from rep.model.records import InternalRoute

DOMAIN = "apps.internal"

_HOST_NAME = re.compile(r"(?=.{1,253}\Z)[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*")


def is_host_name(name: str) -> bool:
    """Whether DNS can carry this name, which must be in lower case."""
    return _HOST_NAME.fullmatch(name) is not None


def names_of(process_guid: str, routes: Iterable[InternalRoute]) -> tuple[str, ...]:
    """An LRP's own names, and then those of its internal routes.

    `NAME.apps.internal` also gives `NAME`. To the BBS a route is any text, so one that is no host
    name is left out.
    """
    names: dict[str, None] = {}
    for written in (f"{process_guid}.{DOMAIN}", *(route.hostname for route in routes)):
        if is_host_name(name := written.lower().removesuffix(".")):
            label, _, domain = name.partition(".")
            names |= dict.fromkeys((label, name) if domain == DOMAIN else (name,))
    return tuple(names)
