"""Turns egress rules into the input of `iptables-restore` and `ip6tables-restore`.

A rule's text never gets there: addresses are written anew from their numbers.
"""

from collections.abc import Iterable, Iterator, Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, ip_address, ip_network
from typing import NamedTuple

from rep.model.attachments import EgressRule, ICMPInfo

DNS_CHAIN = "dns"
"""Accepts DNS. The helper sends to it what is meant for the container's name servers."""

_MAX_PORT = 65535
_ANY = (-1, 255)
"""An ICMP type or code that stands for all. Diego keeps only the lowest eight bits of -1."""
_MAX_LOG_PREFIX = 28
_NEIGHBOUR_DISCOVERY = (130, 131, 132, 133, 135, 136, 143)
"""The ICMPv6 types without which IPv6 has no link. The kernel sends them, and no process can."""


class Span(NamedTuple):
    """The addresses from `first` to `last`, as numbers, of IP version 4 or 6."""

    version: int
    first: int
    last: int


def parse_destination(text: str) -> Span:
    """An address, a network or a range. One that mixes the two versions holds no address."""
    first, dash, last = text.strip().partition("-")
    if dash:
        start, end = ip_address(first), ip_address(last)
        return Span(start.version if start.version == end.version else 0, int(start), int(end))
    network = ip_network(first, strict=False)
    return Span(network.version, int(network[0]), int(network[-1]))


def containers_of(subnet: IPv4Network) -> Span:
    """A subnet without its two ends and its gateway, which all lead to the engine's machine."""
    return Span(4, int(subnet[2]), int(subnet[-2]))


def filter_table(
    version: int, rules: Sequence[EgressRule], peers: Iterable[Span], *, handle: str
) -> str:
    """A whole filter table, for one IP version. It names no interface but loopback."""
    chains = [f":{DNS_CHAIN} - [0:0]"]
    lines = [
        *(f"-A {DNS_CHAIN} -p {protocol} --dport 53 -j ACCEPT" for protocol in ("udp", "tcp")),
        "-A OUTPUT -o lo -j ACCEPT",
        "-A OUTPUT -m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT",
    ]
    if version == 6:
        kinds = _NEIGHBOUR_DISCOVERY
        lines += [f"-A OUTPUT -p icmpv6 --icmpv6-type {kind} -j ACCEPT" for kind in kinds]
    prefix = f"OK_{handle}"[:_MAX_LOG_PREFIX]
    log = f'-m conntrack --ctstate NEW -m limit --limit 100/s -j LOG --log-prefix "{prefix} "'
    targets = {False: ["-j ACCEPT"], True: [log, "-j ACCEPT"]}
    # A chain for each rule, so that its destinations and its ports add up, and do not multiply.
    for i, rule in enumerate(rules):
        spans = (parse_destination(part) for text in rule.destinations for part in text.split(","))
        if jumps := list(_jumps(version, spans, f"rule-{i}")):
            chains.append(f":rule-{i} - [0:0]")
            for match in _matches(version, rule):
                lines += [f"-A rule-{i} {match} {target}" for target in targets[rule.log]]
            lines += jumps
    lines += [
        *_jumps(version, peers, "ACCEPT"),
        # A stray packet of an accepted connection must not get it reset.
        "-A OUTPUT -m conntrack --ctstate INVALID -j DROP",
        "-A OUTPUT -p tcp -j REJECT --reject-with tcp-reset",
        "-A OUTPUT -j REJECT",
    ]
    policies = [":INPUT ACCEPT [0:0]", ":FORWARD DROP [0:0]", ":OUTPUT DROP [0:0]"]
    return "\n".join(["*filter", *policies, *chains, *lines, "COMMIT", ""])


def _jumps(version: int, spans: Iterable[Span], target: str) -> Iterator[str]:
    address = IPv4Address if version == 4 else IPv6Address
    for span in spans:
        if span.version == version:
            between = f"{address(span.first)}-{address(span.last)}"
            yield f"-A OUTPUT -m iprange --dst-range {between} -j {target}"


def _matches(version: int, rule: EgressRule) -> Iterator[str]:
    """The packets that a rule names, wherever they go. A number out of range names none."""
    match rule.protocol, version:
        case "all", _:
            yield "-p all"
        case (("tcp" | "udp") as protocol, _):
            ranges = [(port, port) for port in rule.ports]
            if rule.port_range:
                ranges.append((rule.port_range.start, rule.port_range.end))
            for start, end in ranges:
                if start <= _MAX_PORT:
                    yield f"-p {protocol} --dport {start}:{min(end, _MAX_PORT)}"
        case ("icmp", 4) | ("icmpv6", 6):
            yield from _icmp_matches(rule.protocol, rule.icmp_info or ICMPInfo())


def _icmp_matches(protocol: str, info: ICMPInfo) -> Iterator[str]:
    if info.type in _ANY:
        yield f"-p {protocol}"
    elif info.type in range(255) and info.code in _ANY:
        yield f"-p {protocol} --{protocol}-type {info.type}"
    elif info.type in range(255) and info.code in range(255):
        yield f"-p {protocol} --{protocol}-type {info.type}/{info.code}"
