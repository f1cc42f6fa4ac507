"""Placement rules as people write them, in `rep apply` files and `rep run` flags."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct, field

from rep.model.placement import (
    PREFIX,
    Affinity,
    Subject,
    check_own_label,
    parse_affinity,
    parse_host_ports,
)
from rep.model.validation import InvalidDefinitionError, Problem

_EXPRESSION = re.compile(r"(?:(host|label)\.([^!=]*)|container\s*)(!=|==?)(.*)", re.DOTALL)
_SUBJECTS: dict[str | None, Subject] = {
    "host": "host_label",
    "label": "container_label",
    None: "container",
}
_FORMS = "host.KEY=VALUE, label.KEY=VALUE or container=GUID, or the same with !="


class PlacementTable(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A workload's `placement` table. `require` holds hard affinities, and `prefer` soft ones."""

    host_ports: tuple[str | int, ...] = ()
    labels: dict[str, str] = {}
    is_global: bool = field(name="global", default=False)
    require: tuple[str, ...] = ()
    prefer: tuple[str, ...] = ()


def to_properties(table: PlacementTable) -> dict[str, str]:
    """Turns the table into network properties. Raises `InvalidDefinitionError`, naming the key."""
    properties = {}
    if table.host_ports:
        with _errors_at("host_ports"):
            ports = parse_host_ports(str(port).strip() for port in table.host_ports)
        properties["host_ports"] = ",".join(map(str, ports))
    for key, value in table.labels.items():
        with _errors_at(f"labels.{key[:300]}"):
            properties[f"label.{key}"] = check_own_label(key, value)
    if table.is_global:
        properties["global"] = "true"
    items: dict[str, list[str]] = {}
    for key, texts in (("require", table.require), ("prefer", table.prefer)):
        for i, text in enumerate(texts):
            with _errors_at(f"{key}[{i}]"):
                affinity = _parse(text, soft=key == "prefer")
            items.setdefault(f"affinity:{affinity.name}", []).append(affinity.item)
    properties |= {name: ",".join(each) for name, each in items.items()}
    return {PREFIX + name: value for name, value in properties.items()}


def expression(affinity: Affinity) -> str:
    """Writes an affinity as people do, such as `host.disk=ssd`."""
    operator = "!=" if affinity.negated else "="
    if affinity.subject == "container":
        return f"container{operator}{affinity.item}"
    scope = "host" if affinity.subject == "host_label" else "label"
    return f"{scope}.{affinity.item.replace('=', operator, 1)}"


def _parse(text: str, *, soft: bool) -> Affinity:
    if not (match := _EXPRESSION.fullmatch(text.strip())):
        raise ValueError(f'"{text[:100]}" is not {_FORMS}')
    scope, key, operator, value = match.groups()
    item = f"{key}={value}" if scope else value.strip()
    return parse_affinity(_SUBJECTS[scope], item, negated=operator == "!=", soft=soft)


@contextmanager
def _errors_at(key: str) -> Iterator[None]:
    """Turns a `ValueError` into an `InvalidDefinitionError` that names the table's key."""
    try:
        yield
    except ValueError as error:
        raise InvalidDefinitionError.of(Problem(f"placement.{key}", str(error))) from None
