"""What a workload needs from the cluster before it is a whole definition."""

from pathlib import Path
from typing import NamedTuple, Protocol

from rep.model.api import BLOB_URL, Image


class Source(NamedTuple):
    url: str
    version: str
    """Changes with the content."""


class Site(Protocol):
    """Each method raises `ValueError` for what the workload got wrong."""

    @property
    def default_rootfs(self) -> str: ...

    def image(self, rootfs: str, username: str, password: str) -> Image: ...

    def send(self, path: Path, *, without: Path | None) -> Source: ...

    def find(self, name: str) -> Source: ...

    def url_of(self, name: str) -> str: ...


class Nowhere:
    """For finding a file's mistakes before anything is pulled, sent or started."""

    default_rootfs = "preloaded:default"

    def image(self, rootfs: str, username: str, password: str) -> Image:
        return Image(cmd=("unknown",))

    def send(self, path: Path, *, without: Path | None) -> Source:
        return self.find(path.name)

    def find(self, name: str) -> Source:
        return Source(self.url_of(name), "")

    def url_of(self, name: str) -> str:
        return BLOB_URL + name
