"""What the BBS requires of a task or an LRP that a client desires, in Diego's words."""

import ipaddress
import re
from collections.abc import Iterator
from itertools import islice

from rep.model import gojson
from rep.model.definitions import DesiredLRP, Opaque
from rep.model.guids import is_guid
from rep.model.records import Task
from rep.model.validation import MAX_PROBLEMS_SHOWN, InvalidDefinitionError, problems

MAX_INSTANCES = 250_000
MAX_ROUTES_BYTES = 128 * 1024

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:[^\x00-\x1f\x7f]*")


def validate_desire(work: Task | DesiredLRP) -> None:
    if found := list(islice(_messages(work), MAX_PROBLEMS_SHOWN)):
        raise InvalidDefinitionError(", ".join(found))


def _messages(work: Task | DesiredLRP) -> Iterator[str]:
    for name in _invalid_fields(work):
        yield f"Invalid field: {name}"
    for problem in problems(work):
        yield problem.diego or str(problem)


def _invalid_fields(work: Task | DesiredLRP) -> Iterator[str]:
    if not work.domain:
        yield "domain"
    guid = "task_guid" if isinstance(work, Task) else "process_guid"
    if not is_guid(getattr(work, guid)):
        yield guid
    if not _URL.fullmatch(work.rootfs):
        yield "rootfs"
    yield from (size for size in ("memory_mb", "disk_mb", "max_pids") if getattr(work, size) < 0)
    if not all(map(_is_egress_rule, work.egress_rules)):
        yield "egress_rules"
    if isinstance(work, DesiredLRP):
        yield from _invalid_lrp_fields(work)


def _invalid_lrp_fields(lrp: DesiredLRP) -> Iterator[str]:
    if lrp.instances < 0:
        yield "instances"
    if lrp.instances > MAX_INSTANCES:
        yield f"instances (at most {MAX_INSTANCES})"
    if sum(len(gojson.encode(route)) for route in lrp.routes.values()) > MAX_ROUTES_BYTES:
        yield "routes"
    source = lrp.metric_tags.get("source_id")
    if not lrp.metric_tags or (source and lrp.metrics_guid not in ("", source.static)):
        yield "metric_tags"
    for mount in lrp.volume_mounts:
        if not mount.get("driver") or mount.get("mode") not in ("r", "rw"):
            yield "volume_mounts"


def _is_egress_rule(rule: Opaque) -> bool:
    ports, span, icmp = rule.get("ports"), rule.get("port_range"), rule.get("icmp_info")
    match rule.get("protocol"):
        case "tcp" | "udp":
            fits = icmp is None and (not span and _are_ports(ports) if ports else _is_range(span))
        case "icmp":
            fits = icmp is not None and not ports and not span
        case "all":
            fits = icmp is None and not ports and not span
        case _:
            fits = False
    targets = rule.get("destinations")
    return fits and isinstance(targets, list) and bool(targets) and all(map(_is_target, targets))


def _are_ports(ports: object) -> bool:
    return isinstance(ports, list) and all(isinstance(port, int) and port >= 1 for port in ports)


def _is_range(span: object) -> bool:
    match span:
        case {"start": int(start), "end": int(end)}:
            return 1 <= start <= end
    return False


def _is_target(text: object) -> bool:
    """Addresses, networks and ranges, with commas between them."""
    try:
        for part in str(text).split(","):
            first, dash, last = part.strip().partition("-")
            if not dash:
                ipaddress.ip_network(first, strict=False)
            elif int(ipaddress.ip_address(first)) > int(ipaddress.ip_address(last)):
                return False
    except ValueError:
        return False
    return True
