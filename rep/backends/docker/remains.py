"""What a container that has died still gives: its log and its files."""

import base64
import io
import json
import tarfile
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager, suppress

from rep.backends.docker.engine import Engine, EngineError
from rep.backends.docker.launch import resolve
from rep.backends.docker.records import Record, read_log
from rep.backends.docker.users import find_user
from rep.backends.protocol import BackendError, BackendUnavailableError, ContainerNotFoundError

# Go's file modes.
_IS_DIRECTORY, _IS_LINK, _IS_SPECIAL = 1 << 31, 1 << 27, 0x07280000
_PASSWD_BYTES = 2**20


class Remains:
    """Reads a dead container through the engine, since its supervisor cannot answer."""

    def __init__(self, engine: Engine, container_id: str) -> None:
        self._engine = engine
        self._path = f"/containers/{container_id}"

    async def log(self) -> AsyncGenerator[list[Record], None]:
        """Batches of the records in the container's log."""
        with _gone_if_refused():
            async with aclosing(read_log(self._engine, self._path, follow=False)) as batches:
                async for records in batches:
                    yield records

    async def file(self, path: str, size_bytes: int) -> bytes | None:
        """Like `head` for an absolute path, but None if there is no such file."""
        try:
            return await self._head(path, size_bytes)
        except EngineError as error:
            with _gone_if_refused():
                await self._engine.get(f"{self._path}/json")
            if error.status == 404:
                return None
            raise BackendError(str(error)) from error

    async def head(self, path: str, size_bytes: int) -> bytes:
        """The start of a file, as root sees it. Zeros stand in for a file that long or longer."""
        passwd = b""
        if not path.startswith("/"):
            with suppress(EngineError):
                passwd = await self._head("/etc/passwd", _PASSWD_BYTES)
        root = find_user("root", passwd.decode(errors="replace").splitlines())
        if (content := await self.file(resolve(path, root), size_bytes)) is None:
            raise BackendError("no such file")
        return content

    async def _head(self, path: str, size_bytes: int, *, follow: bool = True) -> bytes:
        archive = f"{self._path}/archive"
        async with self._engine.stream("HEAD", archive, {"path": path}) as reply:
            status = json.loads(base64.b64decode(reply.headers["X-Docker-Container-Path-Stat"]))
        if status["mode"] & _IS_LINK and follow:  # The engine has resolved the whole chain.
            return await self._head(status["linkTarget"], size_bytes, follow=False)
        if status["mode"] & _IS_DIRECTORY:
            return b""
        if status["mode"] & (_IS_LINK | _IS_SPECIAL):
            raise EngineError(404, "no such file")
        if status["size"] >= size_bytes:
            return bytes(size_bytes)
        async with self._engine.stream("GET", archive, {"path": path}) as reply:
            data = await reply.read()
        try:
            return first_file(data)
        except tarfile.TarError:
            raise BackendUnavailableError("the engine's archive was cut short") from None


def first_file(archive: bytes) -> bytes:
    with tarfile.open(fileobj=io.BytesIO(archive), mode="r:") as tar:
        entry = tar.next()
        file = tar.extractfile(entry) if entry and entry.isfile() else None
        return file.read() if file else b""


@contextmanager
def _gone_if_refused() -> Iterator[None]:
    try:
        yield
    except EngineError as error:
        raise ContainerNotFoundError(str(error)) from error
