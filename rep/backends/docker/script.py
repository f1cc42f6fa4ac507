"""Runs a short shell script in an image that the operator chose, in a container of its own."""

import io
import tarfile
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass

from rep.backends.docker.engine import Engine, Json
from rep.backends.docker.frames import demultiplex
from rep.backends.docker.inventory import Inventory
from rep.backends.protocol import BackendError

_MEMORY_BYTES = 256 * 2**20
_PIDS = 64
_MAX_OUTPUT_BYTES = 64 * 1024


def helper_config(image_id: str, script: str, *, user: str, host_config: Json) -> Json:
    """A container with no capability but those that `host_config` adds."""
    return {
        "Image": image_id,
        "Entrypoint": ["/bin/sh", "-c", script],
        "Cmd": ["helper"],
        "User": user,
        "WorkingDir": "/",
        "Healthcheck": {"Test": ["NONE"]},
        "HostConfig": {
            "Memory": _MEMORY_BYTES,
            "PidsLimit": _PIDS,
            "CapDrop": ["ALL"],
            "LogConfig": {"Type": "json-file"},
            **host_config,
        },
    }


@dataclass(frozen=True, slots=True)
class Helper:
    """A container whose script has ended."""

    engine: Engine
    id: str

    async def output(self) -> tuple[str, str]:
        """The start of its stdout, and of its stderr."""
        stdout = stderr = b""
        path, params = f"/containers/{self.id}/logs", {"stdout": "1", "stderr": "1"}
        async with self.engine.stream("GET", path, params) as reply:
            async for out, err in demultiplex(reply.content):
                stdout += out[: _MAX_OUTPUT_BYTES - len(stdout)]
                stderr += err[: _MAX_OUTPUT_BYTES - len(stderr)]
        return stdout.decode(errors="replace"), stderr.decode(errors="replace")


@asynccontextmanager
async def run_helper(
    engine: Engine, inventory: Inventory, config: Json, tar: bytes = b""
) -> AsyncIterator[Helper]:
    """Runs a `helper_config`, with the files of `tar`. Raises with its stderr if it fails."""
    async with inventory.scratch(config) as container:
        if tar:
            await put_files(engine, container, tar)
        await engine.command("POST", f"/containers/{container}/start")
        status = (await engine.call("POST", f"/containers/{container}/wait"))["StatusCode"]
        helper = Helper(engine, container)
        if status:
            _, complaint = await helper.output()
            raise BackendError(" ".join(complaint.split())[:500] or f"exit status {status}")
        yield helper


async def put_files(engine: Engine, container: str, tar: bytes) -> None:
    async def whole() -> AsyncIterator[bytes]:
        yield tar

    await engine.upload("PUT", f"/containers/{container}/archive", {"path": "/"}, whole())


def tar_of(files: Mapping[str, bytes]) -> bytes:
    """A tar of files, by their absolute paths, that anybody may read and execute."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for path, content in files.items():
            entry = tarfile.TarInfo(path.lstrip("/"))
            entry.mode, entry.size = 0o555, len(content)
            tar.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()
