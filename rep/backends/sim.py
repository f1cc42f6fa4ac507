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
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import IPv4Address
from pathlib import Path

from rep.backends import probing
from rep.backends.protocol import (
    BackendError,
    Capacity,
    ContainerNotFoundError,
    ContainerSpec,
    FileTooLargeError,
    Network,
    Output,
    Owner,
    Probe,
    ProcessSpec,
    Signal,
    Stream,
    Usage,
)
from rep.base.clock import monotonic_s
from rep.model.duration import parse_duration
from rep.model.rootfs import OtherRootFS, Preloaded

_CAPACITY = Capacity(memory_bytes=16384 * 2**20, disk_bytes=131072 * 2**20)
_NO_USAGE = Usage(cpu_ns=0, memory_bytes=0, disk_bytes=0)
_HOST_PORTS = range(1024, 65536)
_ADDRESSES = range(int(IPv4Address("10.0.0.2")), int(IPv4Address("10.255.255.255")))


@dataclass(frozen=True, slots=True, kw_only=True)
class Durations:
    create_s: float = 0.010
    process_s: float = 0.050
    destroy_s: float = 0.005


class _Pool:
    """Lends the numbers of a range, each to one borrower at a time."""

    def __init__(self, numbers: range) -> None:
        self._fresh = iter(numbers)
        self._returned: list[int] = []
        self.free = len(numbers)

    def take(self) -> int:
        self.free -= 1
        return self._returned.pop() if self._returned else next(self._fresh)

    def give_back(self, number: int) -> None:
        self.free += 1
        self._returned.append(number)


@dataclass(slots=True)
class SimWorld:
    """The simulated machine, which outlives the backends that look at it."""

    durations: Durations = Durations()
    containers: dict[Owner, dict[str, "_Container"]] = field(default_factory=dict)
    host_ports: _Pool = field(default_factory=lambda: _Pool(_HOST_PORTS))
    addresses: _Pool = field(default_factory=lambda: _Pool(_ADDRESSES))


class SimBackend:
    shell = "/bin/sh"

    def __init__(
        self, *, owner: Owner, stacks: Collection[str], world: SimWorld | None = None
    ) -> None:
        self._stacks = stacks
        self._world = world or SimWorld()
        self._containers = self._world.containers.setdefault(owner, {})

    async def ping(self) -> None:
        pass

    async def prepare(self) -> None:
        pass

    async def close(self) -> None:
        pass

    async def capacity(self) -> Capacity:
        return _CAPACITY

    async def create(self, spec: ContainerSpec) -> "_Container":
        match spec.rootfs:
            case OtherRootFS(scheme):
                raise BackendError(f'unsupported rootfs scheme "{scheme}"')
            case Preloaded(stack) if stack not in self._stacks:
                raise BackendError(f'unknown stack "{stack}"')
        world = self._world
        await asyncio.sleep(world.durations.create_s)
        if spec.handle in self._containers:
            raise BackendError(f'container "{spec.handle}" already exists')
        if len(spec.ports) > world.host_ports.free:
            raise BackendError("no free host port")
        network = Network(
            host_address="127.0.0.1",
            container_address=str(IPv4Address(world.addresses.take())),
            host_ports={port: world.host_ports.take() for port in dict.fromkeys(spec.ports)},
        )
        container = self._containers[spec.handle] = _Container(network, world.durations)
        return container

    async def lookup(self, handle: str) -> "_Container":
        if handle not in self._containers:
            raise ContainerNotFoundError(f'container "{handle}" not found')
        return self._containers[handle]

    async def handles(self) -> set[str]:
        return set(self._containers)

    async def destroy(self, handle: str) -> None:
        await asyncio.sleep(self._world.durations.destroy_s)
        if container := self._containers.pop(handle, None):
            container.vanish()
            self._world.addresses.give_back(int(IPv4Address(container.network.container_address)))
            for port in container.network.host_ports.values():
                self._world.host_ports.give_back(port)

    async def usage(self) -> Mapping[str, Usage]:
        return dict.fromkeys(self._containers, _NO_USAGE)

    def end(self, handle: str, *, status: int, result: bytes) -> bool:
        """Ends the container's held and long-running processes. False if it has none just now."""
        container = self._containers.get(handle)
        held = [p for p in container.processes.values() if p.held] if container else []
        for process in held:
            process.end(status, result)
        return bool(held)


@dataclass(slots=True, eq=False)
class _Container:
    network: Network
    durations: Durations
    processes: dict[str, "_Process"] = field(default_factory=dict)
    result: bytes = b""
    gone: bool = False
    created_at_s: float = field(default_factory=monotonic_s)

    async def run(self, spec: ProcessSpec, output: Output) -> "_Process":
        self._require_present()
        if spec.id not in self.processes:
            self.processes[spec.id] = _Process(self, spec)
        process = self.processes[spec.id]
        if process.stdout:
            output(Stream.STDOUT, process.stdout)
        return process

    async def stream_in(self, tar: Path, *, to: str, user: str) -> None:
        self._require_present()

    async def stream_out(self, path: str, *, user: str, into: Path) -> None:
        """Leaves `into` alone: a simulation has no disk."""
        self._require_present()

    async def read(self, path: str, *, limit_bytes: int) -> bytes:
        self._require_present()
        if len(self.result) > limit_bytes:
            raise FileTooLargeError(f"{path} is larger than {limit_bytes} bytes")
        return self.result

    async def probe(self, probe: Probe) -> str | None:
        self._require_present()
        if not self.is_failing(probe.env):
            return None
        refused = OSError(errno.ECONNREFUSED, "")
        return probing.failure(probe, self.network.container_address, probe.port, refused)

    async def out_of_memory(self) -> bool:
        return False

    def is_failing(self, env: Mapping[str, str]) -> bool:
        return monotonic_s() - self.created_at_s < (_seconds(env, "SIM_FAIL_FOR") or 0)

    def vanish(self) -> None:
        self.gone = True
        while self.processes:
            self.processes.popitem()[1].end(None)

    def _require_present(self) -> None:
        if self.gone:
            raise ContainerNotFoundError("the container is gone")


class _Process:
    __slots__ = ("_container", "_ended", "_id", "_status", "_timer", "_waiters", "stdout")

    def __init__(self, container: _Container, spec: ProcessSpec) -> None:
        duration_s = _duration_s(spec, container.durations)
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
        if self._status is None:
            raise ContainerNotFoundError("the container is gone")
        return self._status

    async def signal(self, signal: Signal) -> None:
        self.end(143 if signal is Signal.TERM else 137)

    async def forget(self) -> None:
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
