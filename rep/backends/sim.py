"""A backend that runs nothing: processes are timers, scripted by `SIM_` variables.

SIM_HOLD         if not empty, run until signalled or ended by `SimBackend.end`
SIM_DURATION     how long to run, as in "1m30s"; also ends a long-running process
SIM_EXIT_STATUS  the status when that time is up; 0 by default
SIM_FAIL_FOR     exit 1 instead while the container is younger than this, as a monitor might;
                 in the definition's own variables, it also fails probes for that long
SIM_OUTPUT       written to stdout at the start
SIM_RESULT       what every file holds once that time is up; empty by default
"""

import asyncio
import errno
import re
from collections import Counter
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, field
from ipaddress import IPv4Address
from pathlib import Path

from rep.backends import probing
from rep.backends.protocol import (
    BackendError,
    BackendUnavailableError,
    Capacity,
    ContainerNotFoundError,
    ContainerSpec,
    Cursor,
    FileTooLargeError,
    ImageDefaults,
    Network,
    Output,
    Owner,
    Probe,
    ProcessSpec,
    Progress,
    Session,
    SessionOutput,
    Signal,
    Stream,
    Usage,
)
from rep.base.clock import monotonic_s
from rep.model.duration import parse_duration
from rep.model.rootfs import OtherRootFS, Preloaded, RootFS

_CAPACITY = Capacity(memory_bytes=16384 * 2**20, disk_bytes=131072 * 2**20)
_NO_USAGE = Usage(cpu_ns=0, memory_bytes=0, disk_bytes=0)
_HOST_PORTS = range(1024, 65536)
_STARTS_KEPT = 10_000
_ADDRESSES = range(int(IPv4Address("10.0.0.2")), int(IPv4Address("10.255.255.255")))


@dataclass(frozen=True, slots=True, kw_only=True)
class Durations:
    create_s: float = 0.010
    process_s: float = 0.050
    destroy_s: float = 0.005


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
class SimWorld:
    """The simulated machine, which outlives the backends that look at it."""

    durations: Durations = Durations()
    containers: dict[Owner, dict[str, "_Container"]] = field(default_factory=dict)
    host_ports: _Pool = field(default_factory=lambda: _Pool(_HOST_PORTS))
    addresses: _Pool = field(default_factory=lambda: _Pool(_ADDRESSES))
    fixed_ports: set[tuple[int, str]] = field(default_factory=set)
    starts: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By handle and process id. Only the newest 10,000 are kept, so that memory stays flat."""
    outage: str = ""
    errors: int = 0
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    def set_outage(self, problem: str) -> None:
        """Calls fail and waits are held until this is called with "". Processes go on."""
        self.outage = problem
        self.changed.set()
        self.changed = asyncio.Event()

    def reboot(self) -> None:
        """Every container dies, and keeps its result and the statuses that it had."""
        for containers in self.containers.values():
            for container in containers.values():
                container.die()

    def reach(self) -> None:
        if self.outage:
            self.errors += 1
            raise BackendUnavailableError(self.outage)

    def count_start(self, handle: str, process_id: str) -> None:
        self.starts[handle, process_id] += 1
        if len(self.starts) > _STARTS_KEPT:
            del self.starts[next(iter(self.starts))]

    def connect(self, spec: ContainerSpec) -> Network:
        wanted: set[tuple[int, str]] = set()
        for port in spec.fixed_ports:
            key = port.host, port.protocol
            lent = port.protocol == "tcp" and port.host in self.host_ports.lent
            if lent or key in wanted or key in self.fixed_ports:
                raise port.taken()
            wanted.add(key)
        if len(spec.dynamic_ports) + len(wanted) > self.host_ports.free:
            raise BackendError("no free host port")
        self.fixed_ports |= wanted
        for port in spec.fixed_ports:
            if port.protocol == "tcp":
                self.host_ports.claim(port.host)
        return Network(
            host_address="127.0.0.1",
            container_address=str(IPv4Address(self.addresses.take())),
            host_ports=spec.host_ports({p: self.host_ports.take() for p in spec.dynamic_ports}),
        )

    def disconnect(self, spec: ContainerSpec, network: Network) -> None:
        self.addresses.give_back(int(IPv4Address(network.container_address)))
        for number in spec.dynamic_ports:
            self.host_ports.give_back(network.host_ports[number])
        for port in spec.fixed_ports:
            self.fixed_ports.remove((port.host, port.protocol))
            if port.protocol == "tcp":
                self.host_ports.give_back(port.host)


class SimBackend:
    shell = "/bin/sh"

    def __init__(
        self, *, owner: Owner, stacks: Collection[str], world: SimWorld | None = None
    ) -> None:
        self._stacks = stacks
        self._world = world or SimWorld()
        self._containers = self._world.containers.setdefault(owner, {})

    @property
    def errors(self) -> int:
        return self._world.errors

    async def availability(self) -> AsyncIterator[str]:
        told = ""
        while True:
            while self._world.outage == told:
                await self._world.changed.wait()
            yield (told := self._world.outage)

    async def ping(self) -> None:
        self._world.reach()

    async def prepare(self) -> None:
        self._world.reach()

    async def close(self) -> None:
        pass

    async def capacity(self) -> Capacity:
        self._world.reach()
        return _CAPACITY

    async def image_defaults(
        self,
        rootfs: RootFS,
        *,
        username: str = "",
        password: str = "",
        progress: Progress | None = None,
    ) -> ImageDefaults:
        self._world.reach()
        return ImageDefaults()

    async def create(self, spec: ContainerSpec) -> "_Container":
        match spec.rootfs:
            case OtherRootFS(scheme):
                raise BackendError(f'unsupported rootfs scheme "{scheme}"')
            case Preloaded(stack) if stack not in self._stacks:
                raise BackendError(f'unknown stack "{stack}"')
        world = self._world
        world.reach()
        await asyncio.sleep(world.durations.create_s)
        if spec.handle in self._containers:
            raise BackendError(f'container "{spec.handle}" already exists')
        container = self._containers[spec.handle] = _Container(world, spec, world.connect(spec))
        world.reach()  # An outage that began meanwhile loses only the reply.
        return container

    async def lookup(self, handle: str) -> "_Container":
        self._world.reach()
        if handle not in self._containers:
            raise ContainerNotFoundError(f'container "{handle}" not found')
        return self._containers[handle]

    async def handles(self) -> set[str]:
        self._world.reach()
        return set(self._containers)

    async def destroy(self, handle: str) -> None:
        self._world.reach()
        await asyncio.sleep(self._world.durations.destroy_s)
        if container := self._containers.pop(handle, None):
            container.vanish()
        self._world.reach()

    async def usage(self) -> Mapping[str, Usage]:
        self._world.reach()
        return {handle: _NO_USAGE for handle, each in self._containers.items() if not each.dead}

    def end(self, handle: str, *, status: int, result: bytes) -> bool:
        """Ends the container's held and long-running processes. False if it has none just now."""
        container = self._containers.get(handle)
        held = [p for p in container.processes.values() if p.held] if container else []
        for process in held:
            process.end(status, result)
        return bool(held)


@dataclass(slots=True, eq=False)
class _Container:
    world: SimWorld
    spec: ContainerSpec
    network: Network
    processes: dict[str, "_Process"] = field(default_factory=dict)
    result: bytes = b""
    dead: bool = False
    gone: bool = False
    created_at_s: float = field(default_factory=monotonic_s)

    async def run(
        self, spec: ProcessSpec, output: Output, cursor: Cursor | None = None
    ) -> "_Process":
        self._require_present()
        if spec.id not in self.processes:
            self._require_alive()
            self.processes[spec.id] = _Process(self, spec)
            self.world.count_start(self.spec.handle, spec.id)
        process = self.processes[spec.id]
        cursor = cursor or Cursor()
        if process.stdout and not cursor.marks:
            cursor.marks = (len(process.stdout),)
            output(Stream.STDOUT, process.stdout)
        return process

    def exec(
        self, spec: ProcessSpec, output: SessionOutput, *, tty: bool = False
    ) -> AbstractAsyncContextManager[Session]:
        raise BackendError("the sim backend runs no commands: use the docker or process backend")

    async def stream_in(self, tar: Path, *, to: str, user: str) -> None:
        self._require_alive()

    async def stream_out(self, path: str, *, user: str, into: Path) -> None:
        """Leaves `into` alone: a simulation has no disk."""
        self._require_alive()

    async def read(self, path: str, *, limit_bytes: int) -> bytes:
        self._require_present()
        if len(self.result) > limit_bytes:
            raise FileTooLargeError(f"{path} is larger than {limit_bytes} bytes")
        return self.result

    async def probe(self, probe: Probe) -> str | None:
        self._require_alive()
        if not self.is_failing(probe.env):
            return None
        refused = OSError(errno.ECONNREFUSED, "")
        return probing.failure(probe, self.network.container_address, probe.port, refused)

    async def out_of_memory(self) -> bool:
        self.world.reach()
        return False

    def is_failing(self, env: Mapping[str, str]) -> bool:
        return monotonic_s() - self.created_at_s < (_seconds(env, "SIM_FAIL_FOR") or 0)

    def die(self) -> None:
        if not self.dead:
            self.dead = True
            self.world.disconnect(self.spec, self.network)
        for process_id, process in list(self.processes.items()):
            if not process.ended:
                self.processes.pop(process_id).end(None)

    def vanish(self) -> None:
        self.die()
        self.gone = True
        self.processes.clear()

    def _require_present(self) -> None:
        self.world.reach()
        if self.gone:
            raise ContainerNotFoundError("the container is gone")

    def _require_alive(self) -> None:
        self._require_present()
        if self.dead:
            raise ContainerNotFoundError("the container has stopped")


class _Process:
    __slots__ = ("_container", "_ended", "_id", "_status", "_timer", "_waiters", "stdout")

    def __init__(self, container: _Container, spec: ProcessSpec) -> None:
        duration_s = _duration_s(spec, container.world.durations)
        outcome = (
            1 if container.is_failing(spec.env) else _exit_status(spec),
            spec.env.get("SIM_RESULT", "").encode() or None,
        )
        self.stdout = spec.env.get("SIM_OUTPUT", "").encode()
        self._container = container
        self._id = spec.id
        self._ended = False
        self._status: int | None = None
        self._waiters: list[asyncio.Future[None]] = []  # A tenth of an Event's size.
        self._timer: asyncio.TimerHandle | None = None
        if duration_s is not None:
            self._timer = asyncio.get_running_loop().call_later(duration_s, self.end, *outcome)

    @property
    def ended(self) -> bool:
        return self._status is not None

    @property
    def held(self) -> bool:
        return not self._ended and self._timer is None

    async def wait(self) -> int:
        if not self._ended:
            waiter = asyncio.get_running_loop().create_future()
            self._waiters.append(waiter)
            try:
                await waiter
            finally:
                self._waiters.remove(waiter)
        while self._container.world.outage:
            await self._container.world.changed.wait()
        if self._status is None:
            raise ContainerNotFoundError("the container is gone")
        return self._status

    async def signal(self, signal: Signal) -> None:
        self._container.world.reach()
        self.end(143 if signal is Signal.TERM else 137)

    async def forget(self) -> None:
        self._container.world.reach()
        if self._ended and self._container.processes.get(self._id) is self:
            del self._container.processes[self._id]

    def end(self, status: int | None, result: bytes | None = None) -> None:
        """No status means that the container vanished. No result keeps an earlier one."""
        if self._ended:
            return
        self._ended, self._status = True, status
        if result is not None:
            self._container.result = result
        if self._timer:
            self._timer.cancel()
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)


def _duration_s(spec: ProcessSpec, durations: Durations) -> float | None:
    """None for a process that does not end by itself."""
    duration_s = _seconds(spec.env, "SIM_DURATION")
    if duration_s is None and not spec.long_running:
        duration_s = durations.process_s
    return None if spec.env.get("SIM_HOLD") else duration_s


def _seconds(env: Mapping[str, str], name: str) -> float | None:
    if not (text := env.get(name)):
        return None
    with suppress(ValueError):
        if (seconds := parse_duration(text)) >= 0:
            return seconds
    raise BackendError(f'{name} must be a duration such as "500ms" or "1m30s"')


def _exit_status(spec: ProcessSpec) -> int:
    text = spec.env.get("SIM_EXIT_STATUS") or "0"
    if not re.fullmatch("[0-9]{1,3}", text) or int(text) > 255:
        raise BackendError("SIM_EXIT_STATUS must be a number from 0 to 255")
    return int(text)
