"""Puts egress rules into a container's own network namespace, through a short-lived helper.

The helper has NET_ADMIN there, and the container has not, so nothing in it can change them. The
firewall of the engine's machine is never touched.
"""

from collections.abc import Sequence
from contextlib import suppress
from ipaddress import ip_address

from rep.backends.docker import iptables
from rep.backends.docker.engine import Engine
from rep.backends.docker.inventory import Inventory
from rep.backends.docker.script import helper_config, run_helper, tar_of
from rep.backends.docker.threads import Threads
from rep.model.attachments import EgressRule

# The helper has the container's resolv.conf. It prints the name servers that it finds there.
# A kernel that has IPv6 gets its rules even if the container has no such address yet.
_APPLY = f"""
set -e
PATH=$PATH:/usr/sbin:/sbin
iptables-restore </.rep-rules-4
[ ! -e /proc/net/if_inet6 ] || {{ ip6tables-restore </.rep-rules-6; ipv6=1; }}
while read -r key server _ || [ -n "$key" ]; do
    [ "$key" != nameserver ] || {{ echo "$server"; servers="$servers $server"; }}
done </etc/resolv.conf
for server in $servers; do
    case $server in
    127.*) ;;
    *:*) [ -z "$ipv6" ] || ip6tables -I OUTPUT -d "${{server%\\%*}}" -j {iptables.DNS_CHAIN} ;;
    *) iptables -I OUTPUT -d "$server" -j {iptables.DNS_CHAIN} ;;
    esac
done
"""


class Firewall:
    def __init__(self, engine: Engine, threads: Threads, inventory: Inventory) -> None:
        self._engine = engine
        self._threads = threads
        self._inventory = inventory
        self._upstream: list[str] | None = None

    async def check(self, image_id: str) -> None:
        """Has the helper set rules in a network namespace of its own. Sends no packet.

        That also shows the engine's name servers. On a network with names, the engine passes
        queries on to them from within the container, whose resolv.conf does not list them.
        """
        said = await self._run(image_id, "bridge", [], await self._tables((), (), "check"))
        self._upstream = []
        for line in said.splitlines():
            with suppress(ValueError):
                self._upstream.append(str(ip_address(line.partition("%")[0])))

    async def confine(
        self,
        container: str,
        rules: Sequence[EgressRule],
        peers: Sequence[iptables.Span],
        *,
        handle: str,
        image_id: str,
    ) -> None:
        """Lets a running container reach only what `rules` name, its `peers`, and DNS."""
        if peers and self._upstream is None:
            await self.check(image_id)
        upstream = self._upstream if peers and self._upstream else []
        tar = await self._tables(rules, peers, handle)
        await self._run(image_id, f"container:{container}", upstream, tar)

    async def _tables(
        self, rules: Sequence[EgressRule], peers: Sequence[iptables.Span], handle: str
    ) -> bytes:
        def table(version: int) -> bytes:
            return iptables.filter_table(version, rules, peers, handle=handle).encode()

        return await self._threads.run(
            lambda: tar_of({f"/.rep-rules-{version}": table(version) for version in (4, 6)})
        )

    async def _run(self, image_id: str, network: str, servers: Sequence[str], tar: bytes) -> str:
        script = f"ipv6= servers='{' '.join(servers)}'{_APPLY}"
        # The older kind of iptables talks to the kernel through a raw socket.
        host_config = {"NetworkMode": network, "CapAdd": ["NET_ADMIN", "NET_RAW"]}
        wanted = helper_config(image_id, script, user="0:0", host_config=host_config)
        async with run_helper(self._engine, self._inventory, wanted, tar) as helper:
            return (await helper.output())[0]
