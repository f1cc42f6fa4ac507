"""A simulated machine, as its containers see it."""

import asyncio
import random
import socket
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from ipaddress import IPv4Address

from rep.backends.protocol import (
    BackendError,
    BackendUnavailableError,
    ContainerSpec,
    Network,
)
from rep.backends.sim.strikes import Strikes
from rep.model.profile import Fault, FaultKind, Profile, Spread

_HOST_PORTS = range(1024, 65536)
_ADDRESSES = range(int(IPv4Address("10.0.0.2")), int(IPv4Address("10.255.255.255")))
_FEW_PORTS = 4


def _network(address: int, *host_ports: tuple[int, int]) -> Network:
    return Network("127.0.0.1", socket.inet_ntoa(address.to_bytes(4)), dict(host_ports))


_shared_network = lru_cache(maxsize=1024)(_network)
"""Every machine of a fleet lends the same numbers, and a copy for each is 5% of its memory."""


class _Pool:
    """Lends the numbers of a range, each to one borrower at a time."""

    def __init__(self, numbers: range) -> None:
        self._numbers = numbers
        self._fresh = iter(numbers)
        self._returned: dict[int, None] = {}
        self.lent: set[int] = set()

    @property
    def free(self) -> int:
        return len(self._numbers) - len(self.lent)

    def take(self) -> int:
        while True:
            number = self._returned.popitem()[0] if self._returned else next(self._fresh)
            if number not in self.lent:
                self.lent.add(number)
                return number

    def claim(self, number: int) -> None:
        if number in self._numbers:
            self.lent.add(number)

    def give_back(self, number: int) -> None:
        if number in self.lent:
            self.lent.remove(number)
            self._returned[number] = None


@dataclass(slots=True)
class SimMachine:
    """What simulated containers run on: the profile, the faults in force, ports and addresses."""

    profile: Profile = field(default_factory=Profile)
    rng: random.Random = field(default_factory=lambda: random.Random(0))
    faults: dict[FaultKind, Fault] = field(default_factory=dict)
    """The faults that are in force."""
    request_faults: dict[FaultKind, Strikes] = field(default_factory=dict)
    """For each of those that strikes single requests, which it strikes."""
    host_ports: _Pool = field(default_factory=lambda: _Pool(_HOST_PORTS))
    addresses: _Pool = field(default_factory=lambda: _Pool(_ADDRESSES))
    fixed_ports: set[tuple[int, str]] = field(default_factory=set)
    on_start: Callable[[str, str], None] | None = None
    """Takes the handle and the id of each process that starts."""
    on_action_exit: Callable[[str], None] | None = None
    """Called with the container's handle as soon as an LRP instance's action ends."""
    outage: str = ""
    errors: int = 0
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    """Set, and then replaced, when an outage begins or ends."""
    after_outage: dict[Callable[[], None], None] = field(default_factory=dict)
    """What to call, in order, when the present outage ends."""

    def set_outage(self, problem: str) -> None:
        """Begins an outage, or ends it with "". Calls fail and waits are held; processes go on."""
        self.outage = problem
        self.changed.set()
        self.changed = asyncio.Event()
        if not problem:
            held, self.after_outage = self.after_outage, {}
            for release in held:
                release()

    async def spend(self, spread: Spread) -> None:
        """Sleeps for a time drawn from `spread`."""
        if spread.high_s:
            await asyncio.sleep(spread.draw(self.rng))

    def fails(self, chance: float, fault: FaultKind | None = None) -> bool:
        """Decides whether a call fails: always during that fault, and otherwise by chance."""
        return fault in self.faults or (chance > 0 and self.rng.random() < chance)

    def strikes(self, kind: FaultKind) -> Strikes | None:
        """Counts a request against the fault of that kind. Returns None unless it is struck."""
        strikes = self.request_faults.get(kind)
        return strikes if strikes and strikes.hits_next() else None

    async def answers_state(self) -> bool:
        """Waits as long as `/state` should take, and returns whether it should succeed."""
        if not await self._delay("slow-state"):
            await self.spend(self.profile.durations.state)
        return not (self.strikes("fail-state") or self.fails(self.profile.failures.state))

    async def answers_work(self) -> bool:
        """The same for `/work`."""
        await self._delay("slow-work")
        return not self.strikes("fail-work")

    async def _delay(self, kind: FaultKind) -> bool:
        """Waits out the delay of a slow fault, and returns whether that struck."""
        if not ((slow := self.strikes(kind)) and (delay := slow.fault.delay)):
            return False
        if delay.high_s:
            await asyncio.sleep(delay.draw(slow.rng if slow.fault.is_seeded else self.rng))
        return True

    def require_available(self) -> None:
        """During an outage, counts an error and raises `BackendUnavailableError`."""
        if self.outage:
            self.errors += 1
            raise BackendUnavailableError(self.outage)

    def connect(self, spec: ContainerSpec) -> Network:
        """Gives a new container its address and host ports."""
        wanted: set[tuple[int, str]] = set()
        for port in spec.fixed_ports:
            key = port.host, port.protocol
            lent = port.protocol == "tcp" and port.host in self.host_ports.lent
            if lent or key in wanted or key in self.fixed_ports:
                raise port.taken()
            wanted.add(key)
        dynamic = spec.dynamic_ports
        if len(dynamic) + len(wanted) > self.host_ports.free:
            raise BackendError("no free host port")
        self.fixed_ports |= wanted
        for port in spec.fixed_ports:
            if port.protocol == "tcp":
                self.host_ports.claim(port.host)
        ports = spec.host_ports({port: self.host_ports.take() for port in dynamic})
        network = _shared_network if len(ports) <= _FEW_PORTS else _network
        return network(self.addresses.take(), *ports.items())

    def disconnect(self, spec: ContainerSpec, network: Network) -> None:
        """Frees a container's address and host ports."""
        self.addresses.give_back(int(IPv4Address(network.container_address)))
        for number in spec.dynamic_ports:
            self.host_ports.give_back(network.host_ports[number])
        for port in spec.fixed_ports:
            self.fixed_ports.remove((port.host, port.protocol))
            if port.protocol == "tcp":
                self.host_ports.give_back(port.host)
