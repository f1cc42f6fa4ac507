"""Validates egress rules as Diego does."""

import ipaddress
from collections.abc import Iterator
from itertools import filterfalse

from rep.model.attachments import EgressRule
from rep.model.validation import Problem


def egress_problems(rule: EgressRule, path: str) -> Iterator[Problem]:
    """Yields what is wrong with the rule at `path`."""
    given = {name for name in ("ports", "port_range", "icmp_info") if getattr(rule, name)}
    match rule.protocol:
        case "tcp" | "udp":
            yield from _port_problems(rule, path)
            wrong = given & {"icmp_info"}
        case "icmp" | "icmpv6":
            wrong = given ^ {"icmp_info"}  # It must have that, and nothing else.
        case "all":
            wrong = given
        case _:
            yield _invalid(path, "protocol", "must be tcp, udp, icmp, icmpv6 or all")
            wrong = set()
    for name in sorted(wrong):
        why = f"{'not allowed' if name in given else 'required'} with {rule.protocol}"
        in_diego = f"{rule.protocol}_info" if name not in given else name
        yield Problem(f"{path}.{name}", why, f"Invalid field: {in_diego}")
    destinations = (part for text in rule.destinations for part in text.split(","))
    if not rule.destinations:
        yield _invalid(path, "destinations", "required", " [ Must have at least 1 destination ]")
    elif (bad := next(filterfalse(_is_destination, destinations), None)) is not None:
        why = f'"{bad[:100]}" is not an address, a network or a rising range'
        yield _invalid(path, "destinations", why, " [ Invalid IP ]")


def _port_problems(rule: EgressRule, path: str) -> Iterator[Problem]:
    why = "needs exactly one of ports and port_range"
    if rule.ports and rule.port_range:
        yield Problem(path, why, "Invalid: ports and port_range provided")
    elif rule.ports:
        if 0 in rule.ports:
            yield _invalid(path, "ports", "must be 1 or more")
    elif not rule.port_range:
        yield Problem(path, why, "Missing required field: ports or port_range")
    elif not 1 <= rule.port_range.start <= rule.port_range.end:
        yield _invalid(path, "port_range", "start must be from 1 to end")


def _invalid(path: str, name: str, why: str, diego_adds: str = "") -> Problem:
    return Problem(f"{path}.{name}", why, f"Invalid field: {name}{diego_adds}")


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
