"""The engine's network on which one cluster's containers find each other."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import IPv4Network

from rep.backends.docker.engine import Engine, EngineError, Json

NAMES_PREFIX = "rep-names-"

_OWNER_LABEL, _SUBNET_LABEL = "rep.owner", "rep.subnet"
_ATTEMPTS = 5
_RESERVED = 2
"""The subnet's own address, and the gateway's."""


class ClusterNetwork:
    """An internal network. It has no way out, so no default route or published port is on it."""

    def __init__(self, engine: Engine, uuid: str) -> None:
        self.name = NAMES_PREFIX + hashlib.sha256(uuid.encode()).hexdigest()[:12]
        self.path = f"/networks/{self.name}"
        self.subnet: IPv4Network | None = None
        """None unless the network is known to exist."""
        self._engine = engine
        self._uuid = uuid
        self._may_exist = True

    async def find(self) -> IPv4Network | None:
        """Asks the engine whether the network exists, and gives its subnet."""
        found = await self._inspect()
        written = found and (found.get("Labels") or {}).get(_SUBNET_LABEL)
        self.subnet = IPv4Network(written) if written else None
        self._may_exist = found is not None
        return self.subnet

    async def provide(self) -> IPv4Network:
        """Makes the network, unless it exists, and gives its subnet."""
        for _ in range(_ATTEMPTS - 1):
            with suppress(EngineError):  # Another cluster may have taken the subnet meanwhile.
                return await self.find() or await self._make()
        return await self.find() or await self._make()

    async def remove(self) -> None:
        """Removes the network. The engine refuses while a container runs on it."""
        if self._may_exist:
            with suppress(EngineError):
                await self._engine.command("DELETE", self.path)
                self.subnet, self._may_exist = None, False

    def addresses(self, container: str) -> Iterator[str]:
        """Every address that a container may try, from one that its id picks.

        The engine would hand out the lowest that is free, to which a client that has cached a
        name may still connect.
        """
        if subnet := self.subnet:
            count, first = subnet.num_addresses - _RESERVED - 1, int(container[:8], 16)
            for step in range(count):
                yield str(subnet[_RESERVED + (first + step) % count])

    async def _make(self) -> IPv4Network:
        """Has the engine choose a subnet for a trial network, and then asks for that one.

        Only on a network whose subnet was asked for can a container ask for its address.
        """
        await self.remove()  # A trial that a killed agent has left.
        self._may_exist = True
        await self._create({})
        trial = await self._engine.get(self.path)
        written = trial["IPAM"]["Config"][0]["Subnet"]
        await self._engine.command("DELETE", self.path)
        await self._create({_SUBNET_LABEL: written}, IPAM={"Config": [{"Subnet": written}]})
        self.subnet = subnet = IPv4Network(written)
        return subnet

    async def _create(self, labels: Json, **more: Json) -> None:
        wanted = {
            "Name": self.name,
            "CheckDuplicate": True,
            "Internal": True,
            "EnableIPv6": False,
            "Labels": {_OWNER_LABEL: self._uuid, **labels},
        }
        await self._engine.call("POST", "/networks/create", body={**wanted, **more})

    async def _inspect(self) -> Json | None:
        try:
            found: Json = await self._engine.get(self.path)
        except EngineError as error:
            if error.status != 404:
                raise
            return None
        return found
