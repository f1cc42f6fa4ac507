"""Simulated containers and processes."""

import asyncio
import errno
import re
from collections.abc import Collection, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, field
from itertools import filterfalse
from pathlib import Path

from rep.backends import probing
from rep.backends.protocol import (
    BackendError,
    ContainerNotFoundError,
    ContainerSpec,
    Cursor,
    FileTooLargeError,
    Network,
    Output,
    Probe,
    ProcessSpec,
    Session,
    SessionOutput,
    Signal,
    Stream,
)
from rep.backends.sim.machine import SimMachine
from rep.base.clock import monotonic_s
from rep.model.duration import parse_duration
from rep.model.profile import draw_status


@dataclass(slots=True, eq=False)
class SimContainer:
    """The `Container` protocol, in memory. Its only file content is `result`."""

    world: SimMachine
    spec: ContainerSpec
    network: Network
    processes: dict[str, "SimProcess"] = field(default_factory=dict)
    result: bytes = b""
    names: tuple[str, ...] = ()
    dead: bool = False
    gone: bool = False
    runs_out_of_memory: bool = False
    created_at_s: float = field(default_factory=monotonic_s)
    ready_at_s: float | None = None
    """When its health checks begin to pass. None until its action has started."""

    async def run(
        self, spec: ProcessSpec, output: Output, cursor: Cursor | None = None
    ) -> "SimProcess":
        self._require_present()
        if spec.id not in self.processes:
            self._require_alive()
            self.processes[spec.id] = SimProcess(self, spec)
            if self.ready_at_s is None and spec.long_running:
                startup_s = self.world.profile.durations.startup.draw(self.world.rng)
                self.ready_at_s = monotonic_s() + startup_s if startup_s else 0
            if self.world.on_start:
                self.world.on_start(self.spec.handle, spec.id)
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
        await self.world.spend(self.world.profile.durations.unpack)
        self._require_alive()

    async def stream_out(self, path: str, *, user: str, into: Path) -> None:
        """Copies nothing, and leaves `into` alone: a simulation has no disk."""
        self._require_alive()

    async def read(self, path: str, *, limit_bytes: int) -> bytes:
        self._require_present()
        if len(self.result) > limit_bytes:
            raise FileTooLargeError(f"{path} is larger than {limit_bytes} bytes")
        return self.result

    async def probe(self, probe: Probe) -> str | None:
        self._require_alive()
        if not (self.is_starting() or self.is_failing(probe.env)):
            return None
        refused = OSError(errno.ECONNREFUSED, "")
        return probing.failure(probe, self.network.container_address, probe.port, refused)

    async def out_of_memory(self) -> bool:
        self.world.require_available()
        return self.runs_out_of_memory

    async def set_names(self, names: Collection[str]) -> None:
        self._require_alive()
        self.names = tuple(names)

    def running_action(self) -> "SimProcess | None":
        """Returns an LRP instance's long-running process, while it runs."""
        return next((p for p in self.processes.values() if p.long_running and not p.ended), None)

    def is_starting(self) -> bool:
        """Whether the profile's startup time has yet to pass."""
        if self.ready_at_s is None:
            return self.world.profile.durations.startup.high_s > 0
        return monotonic_s() < self.ready_at_s

    def is_failing(self, env: Mapping[str, str]) -> bool:
        """Whether the container is younger than `SIM_FAIL_FOR`, or older than `SIM_FAIL_AFTER`."""
        age_s, after_s = monotonic_s() - self.created_at_s, _seconds(env, "SIM_FAIL_AFTER")
        too_old = after_s is not None and age_s > after_s
        return too_old or age_s < (_seconds(env, "SIM_FAIL_FOR") or 0)

    def die(self) -> None:
        """Stops the container, as a reboot would. Its result and past statuses can be read."""
        if not self.dead:
            self.dead = True
            self.world.disconnect(self.spec, self.network)
        for process_id, process in list(self.processes.items()):
            if not process.ended:
                self.processes.pop(process_id).end(None)

    def vanish(self) -> None:
        """Removes the container, and all trace of its processes."""
        self.die()
        self.gone = True
        self.processes.clear()

    def _require_present(self) -> None:
        self.world.require_available()
        if self.gone:
            raise ContainerNotFoundError("the container is gone")

    def _require_alive(self) -> None:
        self._require_present()
        if self.dead:
            raise ContainerNotFoundError("the container has stopped")


class SimProcess:
    """The `Process` protocol, as a timer that ends with an exit status."""

    __slots__ = (
        "_container",
        "_ended",
        "_id",
        "_status",
        "_timer",
        "_waiters",
        "held",
        "long_running",
        "stdout",
    )

    def __init__(self, container: SimContainer, spec: ProcessSpec) -> None:
        duration_s, status = _duration_and_status(spec, container)
        result = spec.env.get("SIM_RESULT", "").encode() or None
        self.long_running = spec.long_running
        self.held = duration_s is None and not spec.is_auxiliary
        """Whether it runs until it is signalled or ended, or the profile crashes it."""
        if self.held and spec.long_running and (crashes := container.world.profile.crashes):
            rng = container.world.rng
            duration_s, status = crashes.every.draw(rng), draw_status(crashes.exit_statuses, rng)
        if spec.env.get("SIM_OOM"):
            container.runs_out_of_memory, status = True, 137
        self.stdout = spec.env.get("SIM_OUTPUT", "").encode()
        self._container = container
        self._id = spec.id
        self._ended = False
        self._status: int | None = None
        self._waiters: tuple[asyncio.Future[int | None], ...] = ()
        self._timer: asyncio.TimerHandle | None = None
        if duration_s is not None:
            self._timer = asyncio.get_running_loop().call_later(
                duration_s, self.end, status, result
            )

    @property
    def ended(self) -> bool:
        return self._status is not None

    async def wait(self) -> int:
        if (status := await self.until_ended()) is None:
            raise ContainerNotFoundError("the container is gone")
        return status

    def until_ended(self) -> asyncio.Future[int | None]:
        """A future, because an instance waits for life, and a coroutine would be larger."""
        waiter = asyncio.get_running_loop().create_future()
        self._waiters = (*filterfalse(asyncio.Future.done, self._waiters), waiter)
        if self._ended:
            self._wake()
        return waiter

    async def signal(self, signal: int) -> None:
        world = self._container.world
        world.require_available()
        if signal == Signal.KILL:
            self.end(137)
        elif not (stop_s := world.profile.durations.stop.draw(world.rng)):
            self.end(143)
        elif not self._ended:
            loop = asyncio.get_running_loop()
            if self._timer is None or loop.time() + stop_s < self._timer.when():
                if self._timer:
                    self._timer.cancel()
                self._timer = loop.call_later(stop_s, self.end, 143)

    async def forget(self) -> None:
        self._container.world.require_available()
        if self._ended and self._container.processes.get(self._id) is self:
            del self._container.processes[self._id]

    def end(self, status: int | None, result: bytes | None = None) -> None:
        """Ends the process. No status means that its container died. No result keeps the last."""
        if self._ended:
            return
        self._ended, self._status, self.held = True, status, False
        if result is not None:
            self._container.result = result
        if self._timer:
            self._timer.cancel()
        if self.long_running and (listener := self._container.world.on_action_exit):
            listener(self._container.spec.handle)
        self._wake()

    def _wake(self) -> None:
        """Lets the waiters go on, as soon as the runtime is available."""
        if self._container.world.outage:
            self._container.world.after_outage[self._wake] = None
            return
        for waiter in filterfalse(asyncio.Future.done, self._waiters):
            waiter.set_result(self._status)


def _duration_and_status(spec: ProcessSpec, container: SimContainer) -> tuple[float | None, int]:
    """Decides how long a process runs (None is for ever), and its exit status.

    `SIM_` variables win over the profile.
    """
    if spec.is_auxiliary:
        return None, 0
    profile, rng = container.world.profile, container.world.rng
    is_action = spec.id.startswith("action") and not spec.long_running
    duration_s, status = _seconds(spec.env, "SIM_DURATION"), _exit_status(spec)
    if duration_s is None and not spec.long_running:
        spread = profile.durations.action if is_action else profile.durations.process
        duration_s = spread.draw(rng)
    if status is None:
        status = draw_status(profile.exit_statuses, rng) if is_action else 0
    if container.is_failing(spec.env) or (
        spec.id.startswith("monitor") and container.is_starting()
    ):
        status = 1
    return None if spec.env.get("SIM_HOLD") else duration_s, status


def _seconds(env: Mapping[str, str], name: str) -> float | None:
    if not (text := env.get(name)):
        return None
    with suppress(ValueError):
        if (seconds := parse_duration(text)) >= 0:
            return seconds
    raise BackendError(f'{name} must be a duration such as "500ms" or "1m30s"')


def _exit_status(spec: ProcessSpec) -> int | None:
    if not (text := spec.env.get("SIM_EXIT_STATUS")):
        return None
    if not re.fullmatch("[0-9]{1,3}", text) or int(text) > 255:
        raise BackendError("SIM_EXIT_STATUS must be a number from 0 to 255")
    return int(text)
