"""Where the proxies' files are kept: on the cell's machine, or nowhere on a simulated one."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Protocol


class ProxyFiles(Protocol):
    """A directory for each container. `ContainerDirectories` is the real one."""

    root: Path

    async def make_directory(self, guid: str) -> Path: ...

    async def write(self, directory: Path, files: Mapping[str, bytes]) -> None: ...

    async def remove(self, guid: str, directory: Path | None = None) -> None: ...

    async def sweep(self, keep: Collection[str]) -> None: ...


class SimProxyFiles:
    """The `ProxyFiles` protocol, in memory."""

    root = Path("/simulated/proxy")

    def __init__(self) -> None:
        self.files: dict[str, dict[str, bytes]] = {}
        """Each container's, by its guid and then by name."""

    async def make_directory(self, guid: str) -> Path:
        self.files[guid] = {}
        return self.root / guid

    async def write(self, directory: Path, files: Mapping[str, bytes]) -> None:
        self.files.setdefault(directory.name, {}).update(files)

    async def remove(self, guid: str, directory: Path | None = None) -> None:
        self.files.pop(guid, None)

    async def sweep(self, keep: Collection[str]) -> None:
        self.files = {guid: each for guid, each in self.files.items() if guid in keep}
