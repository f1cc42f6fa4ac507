"""A live container: turns its paths and variables into the host's."""

import asyncio
import posixpath
import secrets
import shutil
from collections.abc import Collection
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from msgspec.structs import replace

from rep.backends import probing
from rep.backends.process.directory import ContainerDir, Record
from rep.backends.process.files import Root
from rep.backends.process.process import HostProcess, attach
from rep.backends.process.session import HostSession, Streams, open_session
from rep.backends.process.supervisor import Request, process_dir
from rep.backends.process.threads import in_thread
from rep.backends.protocol import (
    BackendError,
    Cursor,
    FileTooLargeError,
    Network,
    Output,
    Probe,
    ProcessSpec,
    SessionOutput,
)
from rep.base.nursery import Nursery
from rep.model import identity

LOOPBACK = "127.0.0.1"

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class HostContainer:
    """The `Container` protocol, on a directory and its supervisor."""

    def __init__(self, directory: ContainerDir, record: Record, *, nursery: Nursery) -> None:
        self._directory = directory
        self._nursery = nursery
        self._starts = asyncio.Semaphore(8)  # Each holds a copy of the whole environment.
        self.network = Network(LOOPBACK, LOOPBACK, dict(record.host_ports))

    async def run(
        self, spec: ProcessSpec, output: Output, cursor: Cursor | None = None
    ) -> HostProcess:
        def prepare() -> Request | int:
            status = self._directory.status(spec.id)
            return self._request(spec) if status is None else status

        connection, status = None, None
        async with self._starts:
            found = await in_thread(f'run "{spec.path}"', prepare)
            if isinstance(found, int):
                status = found
            else:
                connection = await attach(self._directory, found, program=spec.path)
        return HostProcess(
            self._directory,
            spec.id,
            connection=connection,
            status=status,
            output=output,
            cursor=cursor or Cursor(),
            nursery=self._nursery,
        )

    def exec(
        self, spec: ProcessSpec, output: SessionOutput, *, tty: bool = False
    ) -> AbstractAsyncContextManager[HostSession]:
        spec = replace(spec, id=f"exec.{secrets.token_hex(6)}")
        streams = Streams(self._directory.path / spec.id, tty=tty, size=spec.terminal_size)

        async def start() -> HostProcess:
            request = await in_thread(f'run "{spec.path}"', lambda: self._request(spec))
            request["stdio"] = streams.paths
            return HostProcess(
                self._directory,
                spec.id,
                connection=await attach(self._directory, request, program=spec.path),
                status=None,
                output=lambda *_: None,
                cursor=Cursor(),
                nursery=self._nursery,
            )

        return open_session(streams, start, output)

    async def stream_in(self, tar: Path, *, to: str, user: str) -> None:
        await in_thread(
            f'unpack into "{to}"', lambda: self._root().unpack(tar, _from_home(user, to))
        )

    async def stream_out(self, path: str, *, user: str, into: Path) -> None:
        def copy() -> None:
            with self._root().open(_from_home(user, path)) as source, into.open("wb") as target:
                shutil.copyfileobj(source, target)

        await in_thread(f'copy "{path}"', copy)

    async def read(self, path: str, *, limit_bytes: int) -> bytes:
        def head() -> bytes:
            if self._directory.record() is None:
                raise self._directory.not_found()
            with self._directory.root.open(_from_home("root", path)) as file:
                return file.read(limit_bytes + 1)

        data = await in_thread(f'read "{path}"', head)
        if len(data) > limit_bytes:
            raise FileTooLargeError(f'"{path}" is larger than {limit_bytes} bytes')
        return data

    async def probe(self, probe: Probe) -> str | None:
        # The ports of a container that is gone are soon another's.
        await in_thread(f"probe port {probe.port}", self._directory.require_record)
        ports = self.network.host_ports
        if probe.port not in ports:
            raise BackendError(f"the process backend can only probe `ports`, not {probe.port}")
        return await probing.perform(
            probe, probing.from_agent, LOOPBACK, ports[probe.port], ports.values()
        )

    async def out_of_memory(self) -> bool:
        return False

    async def set_names(self, names: Collection[str]) -> None:
        raise BackendError("the process backend has no names")

    def _root(self) -> Root:
        self._directory.require_record()
        return self._directory.root

    def _request(self, spec: ProcessSpec) -> Request:
        """Builds the supervisor's request for a process, with the host's paths and ports."""
        root = self._root()
        home = root.make_dir(_from_home(spec.user, ""))
        cwd = root.resolve(_from_home(spec.user, spec.dir))
        # A process that is being attached to may have removed its own directory.
        if not cwd.is_dir() and not (self._directory.path / process_dir(spec.id)).exists():
            raise BackendError(f'cannot run "{spec.path}": no directory "{spec.dir}"')

        executable = name = spec.path
        if spec.path.startswith("/") and (own := root.resolve(spec.path)).exists():
            executable, name = str(own), f"{root.path}{spec.path}"

        env = {"HOME": str(home), "USER": spec.user, "PATH": _PATH, "TMPDIR": f"{root.path}/tmp"}
        env |= spec.env
        for variable, path in identity.VARIABLES.items():
            if env.get(variable) == path:
                env[variable] = f"{root.path}{path}"
        # These two override the definition, whose PORT=8080 would be a port that nobody dials.
        env["CONTAINER_ROOT"] = str(root.path)
        if host_ports := list(self.network.host_ports.values()):
            env["PORT"] = str(host_ports[0])

        return Request(
            id=spec.id,
            executable=executable,
            argv=[name, *spec.args],
            cwd=str(cwd),
            env=env,
            nofile=spec.nofile,
        )


def _from_home(user: str, path: str) -> str:
    """Returns the container's absolute path. A relative one starts at the user's home."""
    return posixpath.join(f"/home/{user}", path)
