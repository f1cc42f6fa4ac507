"""Placement rules, which limit the cells that work may run on, and their parser.

They travel as keys of a definition's `network.properties`.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Literal, cast

from msgspec import Struct
from msgspec.structs import replace

from rep.base.errors import did_you_mean
from rep.model.definitions import Definition, DesiredLRP
from rep.model.guids import GUID_RULE, is_guid
from rep.model.validation import InvalidDefinitionError, Problem
from rep.model.volumes import ONE_WRITER, writes_alone

PREFIX = "placement."
PREFIXES = (PREFIX, "io.rancher.scheduler.")
MAX_ITEMS = 100
"""The most that a definition may have of each: ports, labels and affinities."""

Subject = Literal["host_label", "container_label", "container"]

_AFFINITY = re.compile(r"affinity:(host_label|container_label|container)(_soft)?(_ne)?")
_PORT = re.compile(r"([0-9]{1,9})(?::([0-9]{1,9}))?(?:/(tcp|udp))?")
_LABEL_KEY = re.compile(r"[A-Za-z0-9_./-]{1,255}")
_MAX_VALUE_LENGTH = 255
_AUTOMATIC_LABELS = ("process_guid", "domain")
_KNOWN = (
    "host_ports",
    "global",
    "label.KEY",
    *(
        f"affinity:{subject}{suffix}"
        for subject in ("host_label", "container_label", "container")
        for suffix in ("", "_ne", "_soft", "_soft_ne")
    ),
)


class HostPort(Struct, frozen=True):
    """A fixed port of the cell's machine, published to a port of the container."""

    host: int
    container: int
    protocol: Literal["tcp", "udp"] = "tcp"

    def __str__(self) -> str:
        return f"{self.host}:{self.container}/{self.protocol}"


class Affinity(Struct, frozen=True):
    """A rule that a cell must have a label or run some work, or must not if `negated`.

    A `soft` one is only a preference.
    """

    subject: Subject
    item: str
    """`key=value` for a label, a guid for a container."""
    negated: bool = False
    soft: bool = False

    @property
    def name(self) -> str:
        """The rule's name in a property's key, such as `host_label_soft_ne`."""
        return f"{self.subject}{'_soft' if self.soft else ''}{'_ne' if self.negated else ''}"


class Rules(Struct, frozen=True, kw_only=True):
    """All the placement rules of one task or LRP."""

    host_ports: tuple[HostPort, ...] = ()
    labels: dict[str, str] = {}
    affinities: tuple[Affinity, ...] = ()
    is_global: bool = False
    """Whether it runs one instance on each cell that matches."""
    exclusive: bool = False
    """Whether an instance cannot run beside its own replacement."""

    @property
    def constrains(self) -> bool:
        """Whether the rules limit the choice of cell. Labels do not: they are for others' rules."""
        return bool(self.host_ports or self.affinities or self.is_global)

    @property
    def needs_other_work(self) -> bool:
        """Whether it can be placed only once some other work has been."""
        return any(not (a.subject == "host_label" or a.negated or a.soft) for a in self.affinities)

    def labels_with(self, guid: str, domain: str) -> dict[str, str]:
        """Returns its own labels and the automatic ones."""
        return {**self.labels, "process_guid": guid, "domain": domain}


NO_RULES = Rules()


def rules_of(definition: Definition) -> Rules:
    """Parses a definition's rules. Raises `InvalidDefinitionError`, which names the key."""
    network = definition.network
    rules = parse_rules(network.properties, definition) if network else NO_RULES
    if isinstance(definition, DesiredLRP) and writes_alone(definition):
        if rules.is_global:
            raise InvalidDefinitionError.of(Problem("placement.global", ONE_WRITER))
        return replace(rules, exclusive=True)
    if rules is NO_RULES or not isinstance(definition, DesiredLRP):
        return rules
    guid = definition.process_guid
    labels = rules.labels_with(guid, definition.domain)
    own = {("container", guid), *(("container_label", f"{k}={v}") for k, v in labels.items())}
    avoids_itself = any(
        each.negated and not each.soft and (each.subject, each.item) in own
        for each in rules.affinities
    )
    return replace(rules, exclusive=True) if avoids_itself else rules


def stored_rules(definition: Definition | None) -> Rules:
    """Like `rules_of`, but gives no rules for bad ones: a BBS may have stored them unchecked."""
    try:
        return rules_of(definition) if definition else NO_RULES
    except InvalidDefinitionError:
        return NO_RULES


def host_ports(lrp: DesiredLRP) -> tuple[HostPort, ...]:
    """Parses only the host ports, the one rule that a cell applies itself.

    Raises `InvalidDefinitionError`.
    """
    properties = lrp.network.properties if lrp.network else {}
    keys = (f"{prefix}host_ports" for prefix in PREFIXES)
    return parse_rules({k: properties[k] for k in keys if k in properties}, lrp).host_ports


def parse_rules(properties: Mapping[str, str], definition: Definition | None = None) -> Rules:
    """Parses the placement keys among the properties. Raises `InvalidDefinitionError`.

    Given the definition, it also checks that the rules suit it.
    """
    ports: tuple[HostPort, ...] = ()
    labels: dict[str, str] = {}
    affinities: list[Affinity] = []
    is_global = False
    spelt: dict[str, str] = {}
    for key in sorted(key for key in properties if key.startswith(PREFIXES)):
        prefix = next(prefix for prefix in PREFIXES if key.startswith(prefix))
        name, value = key.removeprefix(prefix), properties[key]
        try:
            if spelt.setdefault(name, key) != key:
                raise ValueError(f"already given as {spelt[name]}")
            if name == "host_ports":
                ports = parse_host_ports(_items(value))
                _check_published(ports, definition)
            elif name == "global":
                is_global = _parse_global(value, definition)
            elif name.startswith("label."):
                label = name.removeprefix("label.")
                labels[label] = check_own_label(label, value)
            elif match := _AFFINITY.fullmatch(name):
                subject, soft, negated = cast(Subject, match[1]), bool(match[2]), bool(match[3])
                affinities += [
                    parse_affinity(subject, item, negated=negated, soft=soft)
                    for item in _items(value)
                ]
            else:
                raise ValueError(f"unknown placement key{did_you_mean(name, _KNOWN)}")
            if max(len(labels), len(affinities)) > MAX_ITEMS:
                raise ValueError(f"at most {MAX_ITEMS} labels and {MAX_ITEMS} affinities")
        except ValueError as error:
            problem = Problem(f"network.properties.{key[:300]}", str(error))
            raise InvalidDefinitionError.of(problem) from None
    if not spelt:
        return NO_RULES
    return Rules(
        host_ports=ports,
        labels=labels,
        affinities=tuple(dict.fromkeys(affinities)),
        is_global=is_global,
        exclusive=bool(ports) or is_global,
    )


def parse_host_ports(items: Iterable[str]) -> tuple[HostPort, ...]:
    """Parses items such as `80:8080/tcp`. Raises `ValueError`."""
    ports: dict[tuple[int, str], HostPort] = {}
    for item in items:
        if not (match := _PORT.fullmatch(item)):
            raise ValueError(f'"{item[:100]}" is not HOST[:CONTAINER][/tcp|udp], such as 80:8080')
        protocol: Literal["tcp", "udp"] = "udp" if match[3] == "udp" else "tcp"
        port = HostPort(int(match[1]), int(match[2] or match[1]), protocol)
        for number in (port.host, port.container):
            if not 1 <= number <= 65535:
                raise ValueError(f"port {number} is not from 1 to 65535")
        if ports.setdefault((port.host, protocol), port) is not port:
            raise ValueError(f"host port {port.host}/{protocol} is given twice")
    return tuple(ports.values())


def parse_affinity(subject: Subject, item: str, *, negated: bool, soft: bool) -> Affinity:
    """Parses one item of an affinity: `KEY=VALUE`, or a guid. Raises `ValueError`."""
    if subject == "container":
        if not is_guid(item):
            raise ValueError(f'"{item[:100]}" is not a guid: {GUID_RULE}')
        return Affinity(subject, item, negated, soft)
    key, equals, value = (part.strip() for part in item.partition("="))
    if not equals:
        raise ValueError(f'"{item[:100]}" is not KEY=VALUE')
    _check_label(key, value)
    return Affinity(subject, f"{key}={value}", negated, soft)


def check_own_label(key: str, value: str) -> str:
    """Checks a label that work gives itself, and returns its value. Raises `ValueError`."""
    if key in _AUTOMATIC_LABELS:
        raise ValueError(f"the label {key} is set automatically")
    _check_label(key, value)
    return value


def _check_label(key: str, value: str) -> None:
    if not _LABEL_KEY.fullmatch(key):
        raise ValueError(f'"{key[:100]}" is not a label key: 1 to 255 letters, digits or _./-')
    clean = value.isprintable() and "," not in value and value == value.strip()
    if not clean or len(value) > _MAX_VALUE_LENGTH:
        raise ValueError(
            f"a label's value is at most {_MAX_VALUE_LENGTH} printable characters,"
            " with no comma and no space at either end"
        )


def _items(value: str) -> list[str]:
    if value.count(",") >= MAX_ITEMS:
        raise ValueError(f"at most {MAX_ITEMS} items")
    return [item.strip() for item in value.split(",")]


def _check_published(ports: tuple[HostPort, ...], definition: Definition | None) -> None:
    if definition is None:
        return
    if not isinstance(definition, DesiredLRP):
        raise ValueError("only an LRP can have host ports")
    for port in ports:
        if port.container not in definition.ports:
            raise ValueError(f"container port {port.container} is not in ports")


def _parse_global(value: str, definition: Definition | None) -> bool:
    if value not in ("true", "false"):
        raise ValueError('must be "true" or "false"')
    if value == "true" and not isinstance(definition, DesiredLRP | None):
        raise ValueError("only an LRP can be global")
    return value == "true"
