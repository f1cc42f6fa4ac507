"""What the cell asks of a container runtime. `tests/backends/test_contract.py` holds each to it.

A backend keeps no state that matters in memory: a second object made with the same `Owner`
finds the first one's containers and processes. Cancelling a call only detaches from it.
Every failure is a `BackendError`. After a `BackendUnavailableError` the call may or may not have
taken effect, and is safe to repeat; `create` needs a `destroy` first.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from enum import Enum, IntEnum, StrEnum
from pathlib import Path
from typing import Literal, Protocol

from msgspec import Struct

from rep.model.attachments import EgressRule
from rep.model.cause import CausedError
from rep.model.rootfs import RootFS
from rep.model.volumes import Volume


class BackendError(CausedError):
    pass


class BackendUnavailableError(BackendError):
    """The runtime is away or too slow, or its answer was cut short."""


class ContainerNotFoundError(BackendError):
    pass


class FileTooLargeError(BackendError):
    pass


class Capability(StrEnum):
    """Something that not every backend can do. Work that needs a missing one is refused."""

    WRITABLE_MOUNTS = "writable mounts"
    PROXY = "container proxy"
    EGRESS_RULES = "egress rules"
    NAMES = "names"
    VOLUMES = "volumes"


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
class NamedVolume:
    """Storage that outlives containers. It is made at its first use, from the image's files."""

    name: str
    user: str
    """Who must be able to write it, if it is mounted for writing."""
    shared: bool = False
    """Whether other users write it too."""


@dataclass(frozen=True, slots=True)
class Mount:
    """A directory on the agent's machine that the container can read."""

    source: Path
    target: str
    foreign: bool = False
    """Not the cell's own, as a system directory is not. Nothing is written in or beside it."""
    writable: bool = False
    """The container's changes reach `source`. Needs `Capability.WRITABLE_MOUNTS`."""
    live_for: str = ""
    """The feature, if any, that changes `source` while the container runs. A copy will not do."""
    exact: bool = False
    """It must be this very file or directory, whose path has no links. Needs `VOLUMES`."""
    volume: NamedVolume | None = None
    """Takes the place of `source`. Needs `Capability.VOLUMES`."""


@dataclass(frozen=True, slots=True)
class FixedPort:
    host: int
    container: int
    protocol: str
    """`tcp` or `udp`."""

    def taken(self) -> BackendError:
        return BackendError(f"host port {self.host}/{self.protocol} is already in use")


@dataclass(frozen=True, slots=True)
class ImageDefaults:
    """What an image says about running it."""

    id: str = ""
    entrypoint: tuple[str, ...] = ()
    cmd: tuple[str, ...] = ()
    user: str = ""
    workdir: str = ""
    ports: tuple[int, ...] = ()
    """The exposed TCP ports, in rising order."""
    stop_signal: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Libraries:
    """What a program of the agent's machine needs, to run in a container of any image."""

    tar: bytes = field(default=b"", repr=False)
    loader: tuple[str, ...] = ()
    """The words that go before the program's path, in a container that has the libraries."""


@dataclass(frozen=True, slots=True)
class Egress:
    """All that a container may reach, beside DNS, replies and the containers of its cluster."""

    rules: tuple[EgressRule, ...]
    """They are valid."""
    helper_image: str
    """An image or a tar, as for a stack, that has firewall tools."""


Progress = Callable[[int, int], None]
"""Takes a pull's bytes done and its bytes in all, which grow as layers are announced."""


class ContainerSpec(Struct, frozen=True, kw_only=True, gc=False):
    handle: str
    """Matches `[A-Za-z0-9_-]{1,255}`."""
    rootfs: RootFS
    memory_bytes: int
    max_pids: int
    """For the workload alone. Like `memory_bytes`, always positive."""
    disk_bytes: int = 0
    """The quota, or 0. The cell enforces it, and a backend only sizes its own files by it."""
    cpu_shares: int = 0
    """0 leaves the runtime's default."""
    ports: tuple[int, ...] = ()
    fixed_ports: tuple[FixedPort, ...] = ()
    """One that is taken fails `create`. A TCP one stands in for the same port in `ports`."""
    mounts: tuple[Mount, ...] = ()
    libraries: Libraries | None = None
    """From `Backend.libraries`."""
    egress: Egress | None = None
    """In force once `create` returns, and beyond the container's root, unless it is privileged."""
    privileged: bool = False
    image_id: str = ""
    """The image to use, whichever `rootfs` names by now. Empty leaves it to `rootfs`."""
    image_username: str = ""
    image_password: str = ""
    naming: Literal["", "client", "server"] = ""
    """A client can look up names, and a server can also have some. Needs `Capability.NAMES`."""

    def __repr__(self) -> str:
        return f"<ContainerSpec {self.handle}>"  # Not the password.

    @property
    def dynamic_ports(self) -> list[int]:
        """The ports for which the backend picks a host port."""
        fixed = {port.container for port in self.fixed_ports if port.protocol == "tcp"}
        return [port for port in dict.fromkeys(self.ports) if port not in fixed]

    def host_ports(self, dynamic: Mapping[int, int]) -> dict[int, int]:
        """The host port of each container port, for `Network`, with the fixed ones first."""
        ports: dict[int, int] = {}
        for port in sorted(self.fixed_ports, key=lambda port: port.protocol):
            ports.setdefault(port.container, port.host)
        return {**ports, **dynamic}


@dataclass(frozen=True, slots=True)
class Network:
    host_address: str
    container_address: str
    host_ports: Mapping[int, int]
    """By container port. TCP wins over UDP. A container that has died may have none."""
    container_ipv6_address: str = ""


class ProcessSpec(Struct, frozen=True, kw_only=True):
    id: str
    """The step's address, unique in its container. Matches `[a-z0-9.-]{1,200}`."""
    path: str
    user: str
    args: tuple[str, ...] = ()
    dir: str = ""
    """Empty means the user's home, and a relative one starts there."""
    env: Mapping[str, str] = {}
    """Wins over the image's variables and the backend's `HOME`, `USER` and `PATH`."""
    nofile: int | None = None
    long_running: bool = False
    """Expected to run until stopped. Only a simulation needs telling."""
    is_check: bool = False
    """A health check, whose output must not be mixed with the workload's."""
    terminal_size: tuple[int, int] = (0, 0)
    """The rows and columns with which a session's terminal starts."""
    is_auxiliary: bool = False
    """The cell's own, such as the proxy. It is expected to last as long as the container."""

    def __repr__(self) -> str:
        return f"<ProcessSpec {self.id}: {self.path}>"  # Not the variables, which may be secret.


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
    at_s: float = field(default=0, compare=False)
    """When `cpu_ns` was read, on the monotonic clock. 0 if that is not known."""


class Stream(Enum):
    STDOUT = "stdout"
    STDERR = "stderr"


class Signal(IntEnum):
    """The usual signals, by Linux's numbers."""

    HUP = 1
    TERM = 15
    KILL = 9


Output = Callable[[Stream, bytes], None]
"""Takes a process's output in pieces of any size, and a `Gap` for a loss. Must not block."""


@dataclass(slots=True)
class Cursor:
    """How far one process's output has been delivered. Only its backend can read the marks."""

    marks: tuple[int, ...] = ()


class Process(Protocol):
    """A process in a container. It outlives this object, and the agent."""

    @property
    def ended(self) -> bool:
        """Whether it has a status. Exact when `run` returns from attaching."""

    async def wait(self) -> int:
        """The exit status, 128 + N for signal N, once the process's own output is delivered.

        May be cancelled and called again. Outlives any outage. Raises `ContainerNotFoundError`
        if the container dies or vanishes first.
        """

    def until_ended(self) -> Awaitable[object]:
        """Like `wait`, but may return while output is still to be delivered, and need not raise."""

    async def signal(self, signal: int) -> None:
        """Signals the process's group, by Linux's number. Harmless once the process has ended.

        It then counts as running until all that got the signal have ended.
        """

    async def forget(self) -> None:
        """Drops an ended process's traces, so that endless health checks leave none.

        Its id can then start a new process.
        """


SessionOutput = Callable[[Stream, bytes], Awaitable[object] | None]
"""An `Output`, or one that is awaited, so that a slow reader holds the process back."""

END_OF_INPUT = b"\x04"
"""What a terminal takes for the end of a line of input, or of all input after a newline."""


class Session(Protocol):
    """An interactive process. On a terminal, all its output is stdout."""

    async def write(self, data: bytes) -> None:
        """Writes to stdin. Waits while the process is behind, and is harmless once it has ended."""

    async def close_stdin(self) -> None:
        """Ends stdin. On a terminal, it types Ctrl-D."""

    async def resize(self, rows: int, cols: int) -> None:
        """Does nothing without a terminal."""

    async def signal(self, signal: int) -> None:
        """Signals the process and its children, by Linux's number. Harmless once it has ended."""

    async def wait(self) -> int:
        """As `Process.wait`, but an outage ends the session with `BackendUnavailableError`."""


class Container(Protocol):
    """A container that was started. A relative path in it starts at the user's home.

    One that has died is never restarted. `run` still attaches to a process that had exited, and
    `read` and `out_of_memory` still answer. All else is `ContainerNotFoundError`.
    """

    @property
    def network(self) -> Network: ...

    async def run(self, spec: ProcessSpec, output: Output, cursor: Cursor | None = None) -> Process:
        """Starts a process, or attaches to the one with this id and replays its output.

        The replay starts at `cursor`, whose marks are moved past each piece just before `output`
        gets it. Output that is no longer kept is replaced by a `Gap`.

        An unknown user, a missing directory or a program that cannot be executed is a
        `BackendError` that names it, never an exit status. So is a NUL in any text. The error
        of a program that is missing, or cannot be executed, has a cause.
        """

    def exec(
        self, spec: ProcessSpec, output: SessionOutput, *, tty: bool = False
    ) -> AbstractAsyncContextManager[Session]:
        """Starts a process by the rules of `run`, whatever its id, and kills it on leaving."""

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

    async def set_names(self, names: Collection[str]) -> None:
        """Replaces the names that lead here from containers whose `Owner` has the same uuid.

        Open connections and published ports stay as they are. Needs `Capability.NAMES`.
        """


class Backend(Protocol):
    """A container runtime, as one cell sees it."""

    @property
    def shell(self) -> str:
        """The path of a POSIX shell that every container has, whatever its image."""

    @property
    def engine_url(self) -> str:
        """Where images are built for it, as `DOCKER_HOST` takes it. Empty if nowhere."""

    @property
    def capabilities(self) -> frozenset[Capability]: ...

    @property
    def errors(self) -> int:
        """How many calls to the runtime have failed so far."""

    def availability(self) -> AsyncIterator[str]:
        """Yields the problem within about 2 s of an outage's start, and "" at its end."""

    async def ping(self) -> None:
        """Raises `BackendUnavailableError` unless the runtime answers. Needs no `prepare`."""

    async def prepare(self) -> None:
        """Makes the stacks ready. Called once, before any of the calls below."""

    async def close(self) -> None:
        """Lets go of connections, tasks and threads. Containers keep running."""

    async def capacity(self) -> Capacity: ...

    async def image_defaults(
        self,
        rootfs: RootFS,
        *,
        username: str = "",
        password: str = "",
        progress: Progress | None = None,
        refresh: bool = False,
    ) -> ImageDefaults:
        """What an image says about running it. Pulls it if it is absent, or to `refresh` it."""

    async def libraries(self, program: Path, image: str) -> Libraries:
        """Takes from an image, or a tar, what a program loads there. Needs `Capability.PROXY`.

        It fails unless the program's `--version` succeeds in that image.
        """

    async def check_firewall(self, helper_image: str) -> None:
        """Fails unless this image can set egress rules. Needs `Capability.EGRESS_RULES`."""

    async def check_live_mounts(self, directory: Path, feature: str) -> None:
        """Fails, naming the feature, unless mounts from below `directory` can have `live_for`."""

    async def create(self, spec: ContainerSpec) -> Container:
        """Creates and starts a container. After a failure, `destroy` removes what was made."""

    async def lookup(self, handle: str) -> Container:
        """Finds a container that was started, alive or not. Raises `ContainerNotFoundError`."""

    async def handles(self) -> set[str]:
        """All of this owner's containers, half-made and dead ones included."""

    async def destroy(self, handle: str) -> None:
        """Returns once the container and its processes are gone.

        An unknown handle is fine, and so is a second call while the first is under way.
        """

    async def volumes(self) -> list[Volume]:
        """The named volumes, which all owners with one uuid share."""

    async def remove_volume(self, name: str) -> None:
        """Removes a named volume, which no container may have."""

    async def usage(
        self, handles: Collection[str] | None = None, *, disk: bool = True
    ) -> Mapping[str, Usage]:
        """What each container uses, or each of `handles`. One that cannot be sampled is left out.

        Without `disk`, which takes by far the longest, `disk_bytes` is 0.
        """
