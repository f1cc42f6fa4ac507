"""A directory of secrets for each container, on the cell's machine."""

import asyncio
import shutil
import threading
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from rep.executor.identity.protocol import IdentityError

T = TypeVar("T")


class ContainerDirectories:
    """Makes and removes containers' directories below one cell's `root`. Raises `IdentityError`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        # A write goes on after its caller is cancelled, and must not cross a removal.
        self._lock = threading.Lock()

    async def make_directory(self, guid: str) -> Path:
        directory = self.root / guid

        def make() -> None:
            _remove(directory)
            directory.mkdir()
            directory.chmod(0o755)

        await self._on_disk(make)
        return directory

    async def write(self, directory: Path, files: Mapping[str, bytes]) -> None:
        """Replaces each file in one step. The first one's draft is made first, and goes last."""

        def write() -> None:
            for name, content in files.items():
                draft(directory / name).write_bytes(content)
                draft(directory / name).chmod(0o644)
            for name in reversed(list(files)):
                draft(directory / name).replace(directory / name)

        await self._on_disk(write)

    async def remove(self, guid: str, directory: Path | None = None) -> None:
        await self._on_disk(lambda: _remove(directory or self.root / guid))

    async def sweep(self, keep: Collection[str]) -> None:
        def remove_others() -> None:
            for path in self.root.iterdir():
                if not path.is_dir():  # The backend's test of the engine, cut short by a kill.
                    path.unlink()
                elif path.name not in keep:
                    shutil.rmtree(path, ignore_errors=True)

        await self._on_disk(remove_others)

    async def _on_disk(self, work: Callable[[], T]) -> T:
        def locked() -> T:
            with self._lock:
                return work()

        try:
            return await asyncio.to_thread(locked)
        except OSError as error:
            raise IdentityError(f"{error.filename or self.root}: {error.strerror}") from error


def make_root(key: str, shared: str, private: str, cell_id: str) -> Path:
    """Makes a cell's root in the directory `shared`, which the setting `key` names. Blocks."""
    parent = Path(shared).expanduser().absolute()
    try:
        # Any user in a container may read its files, so this is what keeps the host's users out.
        (parent / private).mkdir(mode=0o700, parents=True, exist_ok=True)
        (root := parent / private / cell_id).mkdir(exist_ok=True)
    except OSError as error:
        raise IdentityError(f"{key}: cannot write in {parent}: {error.strerror}") from error
    return root


def draft(path: Path) -> Path:
    """Where a file is written before it takes its name."""
    return path.with_name(f"{path.name}.tmp")


def _remove(directory: Path) -> None:
    with suppress(FileNotFoundError):
        shutil.rmtree(directory)
