"""Resolves what a workload refers to: images, local files and blobs (the cluster's files)."""

from pathlib import Path
from typing import NamedTuple, Protocol

from rep.model.api import BLOB_URL, Image

UNKNOWN_IMAGE = Image(cmd=("unknown",))
"""What is assumed of an image while there is no cluster to ask."""


class Source(NamedTuple):
    """Where a container downloads a blob from."""

    url: str
    version: str
    """Text that changes whenever the content does."""


class Resolver(Protocol):
    """What building a definition needs from a cluster.

    Each method raises `ValueError` for a mistake in the workload.
    """

    @property
    def default_rootfs(self) -> str: ...

    def image(self, rootfs: str, username: str, password: str) -> Image:
        """Pulls an image if need be, and returns its settings."""

    def require_names(self) -> None:
        """Raises unless the cluster's containers can reach LRPs by name."""

    def send_files(self, path: Path, *, without: frozenset[Path]) -> Source:
        """Stores local files as a blob, leaving out the paths in `without`."""

    def find_blob(self, name: str) -> Source:
        """Finds a blob that is stored already."""

    def upload_url(self, name: str) -> str:
        """The URL to which a task uploads the blob `name`."""


class OfflineResolver:
    """A resolver with no cluster, to check a file before anything is pulled, sent or started."""

    default_rootfs = "preloaded:default"

    def image(self, rootfs: str, username: str, password: str) -> Image:
        return UNKNOWN_IMAGE

    def require_names(self) -> None:
        pass

    def send_files(self, path: Path, *, without: frozenset[Path]) -> Source:
        return self.find_blob(path.name)

    def find_blob(self, name: str) -> Source:
        return Source(self.upload_url(name), "")

    def upload_url(self, name: str) -> str:
        return BLOB_URL + name
