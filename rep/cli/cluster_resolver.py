"""Resolves a workload's images, local files and blobs in a running cluster."""

import tempfile
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from rep.cli.status import WORTH_A_BAR_BYTES, Status
from rep.cli.terminal import hint
from rep.model.api import BLOB_URL, Image, ImageLine, ImageRequest, Info
from rep.model.cause import Cause, CauseKind
from rep.model.rootfs import DockerImage, parse_rootfs
from rep.web.client import APIError, Client, Upload
from rep.workloads.resolver import Source


class ClusterResolver:
    """A `Resolver` that pulls images and sends local files through `/api`.

    With `dry_run` it sends nothing, but still pulls, since an image's defaults are inside it.
    `before_find` is called with a blob's name before that is looked up.
    """

    def __init__(
        self,
        client: Client,
        status: Status,
        *,
        dry_run: bool = False,
        before_find: Callable[[str], None] = lambda _name: None,
    ) -> None:
        self._client = client
        self._status = status
        self._dry_run = dry_run
        self._before_find = before_find
        self._images: dict[str, Image] = {}
        self.upload_targets: list[str] = []
        """The blobs that definitions have named as the target of an upload."""

    @cached_property
    def info(self) -> Info:
        return self._client.get("info", into=Info)

    @property
    def default_rootfs(self) -> str:
        return self.info.default_rootfs

    def image(self, rootfs: str, username: str, password: str, *, refresh: bool = False) -> Image:
        if self.info.backend == "process":
            raise ValueError(
                "this cluster runs host processes, not images; leave the image out, "
                "or start Docker and then `rep up --backend docker`"
            )
        if refresh or rootfs not in self._images:
            request = ImageRequest(
                rootfs=rootfs, image_username=username, image_password=password, refresh=refresh
            )
            self._images[rootfs] = self.pull(request)
        return self._images[rootfs]

    def require_names(self) -> None:
        if not self.info.has_names:
            lacking = "Podman" if self.info.backend == "docker" else "the process backend"
            raise ValueError(
                f"{lacking} has no names; leave this out, "
                "or start Docker and then `rep up --backend docker`"
            )

    def send_files(self, path: Path, *, without: frozenset[Path]) -> Source:
        from rep.workloads.archives import IGNORE_FILE, Archive, Rules

        archive = Archive.of(path, rules=Rules(without=without))
        if other := archive.foreign_ignore_file:
            hint(f"{path / other} has no effect: list what to leave out in {IGNORE_FILE}.")
        if archive.size_bytes >= WORTH_A_BAR_BYTES:
            self._status.show(f"Reading {path}")
        name = f"tree-{archive.digest()}"
        if not self._dry_run and self._version(name) is None:
            with tempfile.TemporaryFile() as file:
                archive.write(file, self._status.transfer(f"Packing {path}"))
                body = Upload(file, self._status.transfer(f"Sending {path}"))
                self._client.send("PUT", "blobs", name, body=body)
        self._status.clear()
        return Source(BLOB_URL + name, name)

    def find_blob(self, name: str) -> Source:
        self._before_find(name)
        version = self._version(name)
        if version is None and not self._dry_run:
            raise ValueError(
                f'there is no blob "{name}"; run the task that uploads it first, '
                "or store it with `rep blobs put`"
            )
        return Source(BLOB_URL + name, f"{name}-{version}")

    def upload_url(self, name: str) -> str:
        self.upload_targets.append(name)
        return BLOB_URL + name

    def _version(self, name: str) -> str | None:
        """A blob's ETag, or None if there is no such blob."""
        try:
            with self._client.stream("HEAD", "blobs", name, endless=False) as reply:
                return reply.response().getheader("ETag", "").strip('"')
        except APIError as error:
            if error.status != 404:
                raise
            return None

    def pull(self, request: ImageRequest) -> Image:
        """Asks the cluster for an image, and shows the progress if it is pulled."""
        image = parse_rootfs(request.rootfs, default_stack="")
        name = image.reference if isinstance(image, DockerImage) else "the image"
        progress = self._status.transfer(f"Pulling {name}", always=True)
        with self._status, self._client.stream("POST", "images", body=request) as reply:
            for data in reply.lines():
                line = self._client.decode(data, ImageLine)
                if line.cause == Cause(CauseKind.PULL_FAILED):
                    raise ValueError(
                        f"{line.error}\nCheck the name. For a private image, `docker login` first; "
                        "that works unless image_pull_policy is always."
                    )
                if line.error:
                    raise ValueError(line.error)
                if line.image is not None:
                    return line.image
                progress(line.done, line.total)
        raise self._client.wrong_server_error()
