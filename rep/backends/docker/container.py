"""A running container: its processes and its files."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

from rep.backends.docker import reports
from rep.backends.docker.engine import Engine, EngineError, Json
from rep.backends.docker.execs import execute
from rep.backends.docker.launch import launch_script, resolve
from rep.backends.docker.link import Link
from rep.backends.docker.logged import LoggedProcess
from rep.backends.docker.prober import Prober
from rep.backends.docker.process import DockerProcess
from rep.backends.docker.remains import Remains
from rep.backends.docker.session import DockerSession, open_session
from rep.backends.docker.spool import SpooledProcess
from rep.backends.docker.threads import Threads
from rep.backends.docker.unpacking import Unpacker
from rep.backends.docker.users import User, find_user
from rep.backends.protocol import (
    BackendError,
    ContainerNotFoundError,
    Cursor,
    FileTooLargeError,
    Network,
    Output,
    Probe,
    ProcessSpec,
    SessionOutput,
)
from rep.base.pool import WorkPool

_OOM_COUNTERS = "/sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control"
_CONCURRENT_STARTS = 8
_DRAIN_S = 1.25
"""A client that dialled during a change of names tries again after a second."""

_COPY_OUT = """
[ ! -d "$1" ] || exit 0
[ -f "$1" ] || { echo "no such file" >&2; exit 1; }
if [ -n "$2" ]; then $0 head -c "$2" "$1"; else $0 cat "$1"; fi
"""


class DockerContainer:
    def __init__(
        self,
        engine: Engine,
        threads: Threads,
        link: Link,
        inspected: Json,
        rename: Callable[[Collection[str]], Awaitable[None]] | None = None,
    ) -> None:
        self.id: str = inspected["Id"]
        self.link = link
        self._engine = engine
        self._threads = threads
        self._network = reports.network(inspected)
        self._image_env = reports.image_env(inspected)
        self._remains = Remains(engine, self.id)
        self._unpacker = Unpacker(engine, threads, self.id)
        # Each start holds a copy of the whole environment.
        self._starts = WorkPool(_CONCURRENT_STARTS, longest_s=engine.timeout_s)
        self._users: dict[str, User] = {}
        self._rename = rename
        self._renaming = asyncio.Lock()
        """Held while the container may be paused for a change of its names."""
        self._renames = 0
        self.prober = Prober(inspected, link, threads, self.run)

    @property
    def network(self) -> Network:
        return self._network

    async def run(
        self, spec: ProcessSpec, output: Output, cursor: Cursor | None = None
    ) -> DockerProcess:
        place = cursor or Cursor()

        def new_process(directory: str) -> DockerProcess:
            kind = LoggedProcess if self.link.uses_log else SpooledProcess
            return kind(self.link, self._remains, output, place, spec=spec, directory=directory)

        try:
            user = await self._user(spec.user)
            process = new_process(resolve(spec.dir, user))
            async with self._starts.slot():
                await process.start(launch_script(spec, user, self._image_env))
        except ContainerNotFoundError:
            if not self.link.stopped:
                raise
            process = new_process(spec.dir)
            await process.recover()
            if not process.ended:
                raise
        return process

    @asynccontextmanager
    async def exec(
        self, spec: ProcessSpec, output: SessionOutput, *, tty: bool = False
    ) -> AsyncIterator[DockerSession]:
        async with self._renaming:
            user = await self._user(spec.user)
        async with open_session(
            self._engine,
            self.link,
            self.id,
            launch_script(spec, user, self._image_env),
            output,
            names={"path": spec.path, "dir": resolve(spec.dir, user)},
            tty=tty,
        ) as session:
            yield session

    async def stream_in(self, tar: Path, *, to: str, user: str) -> None:
        owner = await self._user(user)
        with _explained(f"cannot unpack into {to}"):
            await self._unpacker.unpack(tar, resolve(to, owner), owner)

    async def stream_out(self, path: str, *, user: str, into: Path) -> None:
        reader = await self._user(user)
        async with self._threads.open(into, "wb") as file:
            with _explained(f"cannot read {path}"):
                await execute(
                    self._engine,
                    self.id,
                    _COPY_OUT,
                    [resolve(path, reader)],
                    user=str(reader.uid) if reader.has_groups else f"{reader.uid}:{reader.gid}",
                    stdout=lambda data: self._threads.disk(lambda: file.write(data)),
                )

    async def read(self, path: str, *, limit_bytes: int) -> bytes:
        content = bytearray()

        async def keep(data: bytes) -> None:
            content.extend(data[: limit_bytes + 1 - len(content)])

        with _explained(f"cannot read {path}"):
            try:
                args = [resolve(path, await self._user("root")), str(limit_bytes + 1)]
                await execute(self._engine, self.id, _COPY_OUT, args, stdout=keep)
            except ContainerNotFoundError:
                content[:] = await self._remains.head(path, limit_bytes + 1)
        if len(content) > limit_bytes:
            raise FileTooLargeError(f"{path} is larger than {limit_bytes} bytes")
        return bytes(content)

    async def probe(self, probe: Probe) -> str | None:
        while True:
            async with self._renaming:
                renames = self._renames
            failure = await self.prober.probe(probe)
            if failure is None or renames == self._renames:  # Else a pause took the app's time.
                return failure

    async def set_names(self, names: Collection[str]) -> None:
        if self._rename is None:
            raise BackendError("a scratch container has no names")
        drains = not names and await self._has_peers()
        async with self._renaming:
            self._renames += 1
            await self._rename(names)
        if drains:
            await asyncio.sleep(_DRAIN_S)

    async def out_of_memory(self) -> bool:
        """Reads the kernel's own counter of kills, as the engine's events can be late or lost."""
        with suppress(ContainerNotFoundError):
            return reports.oom_kills((await self.link.ask(f"show {_OOM_COUNTERS}")).lines) > 0
        try:
            inspected = await self._engine.get(f"/containers/{self.id}/json")
        except EngineError as error:
            if error.status == 404:
                self.link.check()
            raise
        return bool(inspected["State"].get("OOMKilled"))

    async def _has_peers(self) -> bool:
        """Whether it has exchanged packets with another container by name. In doubt, it has."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_S):
                _heading, *neighbours = (await self.link.ask("show /proc/net/arp")).lines or [""]
            return any(not line.endswith(" eth0") for line in neighbours)
        return True

    async def _user(self, name: str) -> User:
        self.link.check()
        # Only hits are kept: a setup step may add the user later.
        if name not in self._users:
            files = await self.link.ask("show /etc/passwd /etc/group")
            self._users[name] = find_user(name, files.lines)
        return self._users[name]


@contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except BackendError as error:
        error.args = (f"{what}: {error}",)
        raise
