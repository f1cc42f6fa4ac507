"""Validates egress rules as Diego does. The BBS checks them although no cell applies them."""

import ipaddress
from collections.abc import Iterator

from rep.model.attachments import EgressRule


def egress_errors(rule: EgressRule) -> Iterator[str]:
    """Yields what is wrong with a rule, in Diego's words."""
    given = {name for name in ("ports", "port_range", "icmp_info") if getattr(rule, name)}
    match rule.protocol:
        case "tcp" | "udp":
            yield from _port_errors(rule)
            wrong = given & {"icmp_info"}
        case "icmp":
            wrong = given ^ {"icmp_info"}  # It must have that, and nothing else.
        case "all":
            wrong = given
        case _:
            wrong = {"protocol"}
    yield from (f"Invalid field: {name}" for name in sorted(wrong))
    if not rule.destinations:
        yield "Invalid field: destinations [ Must have at least 1 destination ]"
    elif not all(_is_destination(part) for text in rule.destinations for part in text.split(",")):
        yield "Invalid field: destinations [ Invalid IP ]"


def _port_errors(rule: EgressRule) -> Iterator[str]:
    if rule.ports and rule.port_range:
        yield "Invalid: ports and port_range provided"
    elif rule.ports:
        if 0 in rule.ports:
            yield "Invalid field: ports"
    elif not rule.port_range:
        yield "Missing required field: ports or port_range"
    elif not 1 <= rule.port_range.start <= rule.port_range.end:
        yield "Invalid field: port_range"


def _is_destination(text: str) -> bool:
    """Whether it is an address, a network or a range."""
    first, dash, last = text.strip().partition("-")
    try:
        if dash:
            return int(ipaddress.ip_address(first)) <= int(ipaddress.ip_address(last))
        ipaddress.ip_network(first, strict=False)
    except ValueError:
        return False
    return True
