"""Whether a container's address, dialled from the agent, leads to that container.

Every engine hands out the same few addresses, so from the wrong machine or network namespace
one of them is a stranger's. Trying is therefore no way to find out: nothing here sends a packet.
"""

import socket
from collections.abc import Collection
from itertools import pairwise
from pathlib import Path

from rep.backends.docker.engine import Json
from rep.backends.docker.reports import own_networks

FACTS = "/proc/net/fib_trie /sys/class/net/eth0/iflink"
"""The container's files whose lines the functions below take."""


def own_address(facts: list[str], reported: Collection[str] = ()) -> str | None:
    """An IPv4 address that the container's own kernel has: a `reported` one, or else its first."""
    local = (leaf.split()[-1] for leaf, kind in pairwise(facts) if kind.endswith("32 host LOCAL"))
    usable = [address for address in local if not address.startswith("127.")]
    return min(usable, key=lambda address: address not in reported, default=None)


def is_next_door(inspected: Json, address: str, facts: list[str]) -> bool:
    """Whether the agent can dial the container's address. Reads `/proc`, and in doubt says no."""
    import psutil  # Only a cell that probes its containers pays for it.

    try:
        pid = inspected["State"]["Pid"]
        (network,) = own_networks(inspected)
        if inspected["Id"] not in Path(f"/proc/{pid}/cgroup").read_text():
            return False  # It runs on another kernel, or out of the agent's sight.
        shim = psutil.Process(psutil.Process(pid).ppid())
        return bool(
            network["IPAddress"] == address
            and shim.uids().real == 0  # A rootless engine's bridge is in a namespace of its own.
            and _network_namespace(shim.pid) == _network_namespace("self")
            and socket.if_indextoname(int(facts[-1])).startswith("veth")  # eth0's other end.
            and _source_for(address) == network["Gateway"]
        )
    except (OSError, LookupError, ValueError, OverflowError, psutil.Error):
        return False


def _network_namespace(pid: int | str) -> int:
    """Identifies a process's network namespace, by a file that any user may look at."""
    return Path(f"/proc/{pid}/net/dev").stat().st_ino


def _source_for(address: str) -> str:
    """This machine's address on the way to `address`. It only looks up the route."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as unused:
        unused.connect((address, 9))
        return str(unused.getsockname()[0])
