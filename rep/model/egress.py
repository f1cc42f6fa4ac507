"""Diego's rules for a security group rule, which the BBS checks although no cell applies it."""

import ipaddress
from collections.abc import Iterator

from rep.model.definitions import Opaque


def egress_faults(rule: Opaque) -> Iterator[str]:
    given = {name for name in ("port_range", "icmp_info") if rule.get(name) is not None}
    given |= {"ports"} if rule.get("ports") else set()
    match rule.get("protocol"):
        case "tcp" | "udp":
            yield from _port_faults(rule, given)
            wrong = given & {"icmp_info"}
        case "icmp":
            wrong = given ^ {"icmp_info"}
        case "all":
            wrong = given
        case _:
            wrong = {"protocol"}
    yield from (f"Invalid field: {name}" for name in sorted(wrong))
    targets = rule.get("destinations")
    if not targets or not isinstance(targets, list):
        yield "Invalid field: destinations [ Must have at least 1 destination ]"
    elif not all(_is_target(part) for text in targets for part in str(text).split(",")):
        yield "Invalid field: destinations [ Invalid IP ]"


def _port_faults(rule: Opaque, given: set[str]) -> Iterator[str]:
    if {"ports", "port_range"} <= given:
        yield "Invalid: ports and port_range provided"
    elif "ports" in given:
        ports = rule["ports"]
        if not isinstance(ports, list) or not all(isinstance(n, int) and n >= 1 for n in ports):
            yield "Invalid field: ports"
    elif "port_range" not in given:
        yield "Missing required field: ports or port_range"
    elif not _is_range(rule["port_range"]):
        yield "Invalid field: port_range"


def _is_range(span: object) -> bool:
    match span:
        case {"start": int(start), "end": int(end)}:
            return 1 <= start <= end
    return False


def _is_target(text: str) -> bool:
    """An address, a network or a range."""
    first, dash, last = text.strip().partition("-")
    try:
        if dash:
            return int(ipaddress.ip_address(first)) <= int(ipaddress.ip_address(last))
        ipaddress.ip_network(first, strict=False)
    except ValueError:
        return False
    return True
