"""Finds out whether the engine sees a directory of the agent's, so that it can be bound.

An engine on another machine does not, nor one outside the container in which the agent runs.
"""

import secrets
from pathlib import Path

from rep.backends.docker import config
from rep.backends.docker.engine import Engine, EngineError
from rep.backends.docker.inventory import Inventory
from rep.backends.docker.threads import Threads
from rep.backends.protocol import BackendError


class Sharing:
    """Each look takes a scratch container of the image `image_id`."""

    def __init__(self, engine: Engine, threads: Threads, inventory: Inventory) -> None:
        self._engine = engine
        self._threads = threads
        self._inventory = inventory

    async def require(self, directory: Path, image_id: str, *, feature: str) -> None:
        """Raises `BackendError` unless containers can follow the changes in a directory."""
        if await self.has_selinux():
            why = "under SELinux its containers could not read"
        elif not await self.sees_new_file(directory, image_id):
            why = "this one cannot mount"
        else:
            return
        raise BackendError(
            f"{feature} needs an engine that sees the agent's files, and {why} {directory}"
        )

    async def has_selinux(self) -> bool:
        """If so, containers could see the files, but not read them."""
        info = await self._engine.get("/info")
        return "name=selinux" in (info.get("SecurityOptions") or ())

    async def sees_same_inode(self, directory: Path, image_id: str) -> bool:
        """Whether it sees this very directory. Writes nothing, and needs the toolbox."""
        ours = await self._threads.disk(directory.stat)
        try:
            theirs = await self._inventory.output_of(
                image_id, "$0 stat -c '%d %i %Z' /probe", [config.bind(str(directory), "/probe")]
            )
        except EngineError:
            return False
        return theirs.strip() == f"{ours.st_dev} {ours.st_ino} {int(ours.st_ctime)}"

    async def sees_new_file(self, directory: Path, image_id: str) -> bool:
        """Whether it sees a new file with a random name in this directory. Any image will do."""
        token = directory / f".rep-probe-{secrets.token_hex(8)}"
        scratch = config.scratch_config(image_id, "", [config.bind(str(token), "/probe/token")])
        try:
            await self._threads.run(token.touch)
        except OSError:
            return False
        try:
            async with (
                self._inventory.scratch(scratch) as container,
                self._engine.stream(
                    "HEAD", f"/containers/{container}/archive", {"path": "/probe/token"}
                ),
            ):
                return True
        except EngineError:
            return False
        finally:
            await self._threads.disk(lambda: token.unlink(missing_ok=True))
