"""What the cell asks of a container runtime. `tests/backends/test_contract.py` holds each to it.

A backend keeps no state that matters in memory: a second object made with the same `Owner`
finds the first one's containers and processes. Cancelling a call only detaches from it.
Every failure is a `BackendError`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Protocol

from rep.base.errors import RepError
from rep.model.rootfs import RootFS


class BackendError(RepError):
    pass


class BackendUnavailableError(BackendError):
    """The runtime does not answer."""


class ContainerNotFoundError(BackendError):
    pass


class FileTooLargeError(BackendError):
    pass


@dataclass(frozen=True, slots=True)
class Owner:
    """Marks a cell's containers. A backend never lists or touches another owner's."""

    cell_id: str
    uuid: str


@dataclass(frozen=True, slots=True)
class Capacity:
    memory_bytes: int
    disk_bytes: int


@dataclass(frozen=True, slots=True)
class Mount:
    """A directory on the agent's machine that the container may read but not change."""

    source: Path
    target: str
    foreign: bool = False
    """Not the cell's own, as a system directory is not. Nothing is written in or beside it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ContainerSpec:
    handle: str
    """Matches `[A-Za-z0-9_-]{1,255}`."""
    rootfs: RootFS
    memory_bytes: int
    max_pids: int
    """For the workload alone. Like `memory_bytes`, always positive."""
    cpu_shares: int = 0
    """0 leaves the runtime's default."""
    ports: tuple[int, ...] = ()
    mounts: tuple[Mount, ...] = ()
    privileged: bool = False
    image_username: str = ""
    image_password: str = field(default="", repr=False)


@dataclass(frozen=True, slots=True)
class Network:
    host_address: str
    container_address: str
    host_ports: Mapping[int, int]
    """By container port."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ProcessSpec:
    id: str
    """The step's address, unique in its container. Matches `[a-z0-9.-]{1,200}`."""
    path: str
    user: str
    args: tuple[str, ...] = ()
    dir: str = ""
    """Empty means the user's home, and a relative one starts there."""
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Wins over the image's variables and the backend's `HOME`, `USER` and `PATH`."""
    nofile: int | None = None
    long_running: bool = False
    """Expected to run until stopped. Only a simulation needs telling."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Probe:
    port: int
    """The container's own."""
    timeout_s: float
    path: str | None = None
    """What to GET, which must give 200. None only connects."""
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The definition's. Only a simulation needs telling."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Usage:
    cpu_ns: int
    """Since the container started."""
    memory_bytes: int
    disk_bytes: int
    """What the workload wrote: not the image, the mounts or the backend's own files."""
    rx_bytes: int | None = None
    tx_bytes: int | None = None


class Stream(Enum):
    STDOUT = "stdout"
    STDERR = "stderr"


class Signal(Enum):
    TERM = "TERM"
    KILL = "KILL"


Output = Callable[[Stream, bytes], None]
"""Takes a process's output in pieces of any size. Must not block."""


class Process(Protocol):
    async def wait(self) -> int:
        """The exit status, 128 + N for signal N, once the process's own output is delivered.

        May be cancelled and called again. Raises `ContainerNotFoundError` if the container
        dies or vanishes first.
        """

    async def signal(self, signal: Signal) -> None:
        """Reaches the process's group. Harmless once the process has ended."""

    async def forget(self) -> None:
        """Drops an ended process's traces, so that endless health checks leave none.

        Its id can then start a new process.
        """


class Container(Protocol):
    """Paths are the container's own. A relative one starts at the user's home."""

    @property
    def network(self) -> Network: ...

    async def run(self, spec: ProcessSpec, output: Output) -> Process:
        """Starts a process, or attaches to the one with this id and replays its output.

        An unknown user, a missing directory or a program that cannot be executed is a
        `BackendError` that names it, never an exit status. So is a NUL in any text.
        """

    async def stream_in(self, tar: Path, *, to: str, user: str) -> None:
        """Unpacks a vetted, uncompressed tar as `user`, creating `to` if need be."""

    async def stream_out(self, path: str, *, user: str, into: Path) -> None:
        """Copies one file out to `into`. A directory gives an empty file."""

    async def read(self, path: str, *, limit_bytes: int) -> bytes:
        """A small file, read as root, or `FileTooLargeError`. A directory is empty."""

    async def probe(self, probe: Probe) -> str | None:
        """Why the app failed the probe, in Diego's words, or None if it passed.

        The timeout is the app's alone: delays in the agent or the runtime do not use it up.
        A probe that could not be made is a `BackendError`.
        """

    async def out_of_memory(self) -> bool:
        """Whether the memory limit has ever killed a process here."""


class Backend(Protocol):
    @property
    def shell(self) -> str:
        """The path of a POSIX shell that every container has, whatever its image."""

    async def ping(self) -> None:
        """Raises `BackendUnavailableError`. Works before `prepare`."""

    async def prepare(self) -> None:
        """Makes the stacks ready. Called once, before any of the calls below."""

    async def close(self) -> None:
        """Lets go of connections, tasks and threads. Containers keep running."""

    async def capacity(self) -> Capacity: ...

    async def create(self, spec: ContainerSpec) -> Container:
        """After a failure or a cancellation, `destroy` removes whatever was made."""

    async def lookup(self, handle: str) -> Container:
        """Raises `ContainerNotFoundError`."""

    async def handles(self) -> set[str]:
        """All of this owner's containers, half-made and dead ones included."""

    async def destroy(self, handle: str) -> None:
        """Returns once the container and its processes are gone.

        An unknown handle is fine, and so is a second call while the first is under way.
        """

    async def usage(self) -> Mapping[str, Usage]:
        """By handle, for the containers that could be sampled."""
