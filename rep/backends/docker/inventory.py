"""One owner's containers: their names and labels, their creation and their removal."""

import asyncio
import hashlib
import re
import secrets
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial

from docker import APIClient

from rep.backends.docker.config import scratch_config
from rep.backends.docker.engine import CALL_TIMEOUT_S, Engine, EngineError, Json
from rep.backends.docker.frames import demultiplex
from rep.backends.protocol import BackendError, Owner
from rep.base.clock import monotonic_s
from rep.lager.logger import Logger

_HANDLE_LABEL = "rep.handle"


class Inventory:
    def __init__(self, engine: Engine, owner: Owner, logger: Logger) -> None:
        self._engine = engine
        self._logger = logger
        self._labels = {"rep.cell-id": owner.cell_id, "rep.owner": owner.uuid}
        digest = hashlib.sha256(f"{owner.cell_id}\0{owner.uuid}".encode()).hexdigest()[:12]
        self._prefix = f"rep-{re.sub(r'[^A-Za-z0-9_.-]', '_', owner.cell_id)[:40]}-{digest}-"
        self._creating: dict[asyncio.Task[Json], str] = {}
        self._scratches: set[str] = set()

    def labels(self, handle: str) -> dict[str, str]:
        return {**self._labels, _HANDLE_LABEL: handle}

    async def list(self) -> dict[str, Json]:
        filters = {"label": [f"{name}={value}" for name, value in self._labels.items()]}
        in_use = set(self._scratches)
        listed = await self._engine.call(lambda sdk: sdk.containers(all=True, filters=filters))
        found = {each["Labels"].get(_HANDLE_LABEL): each for each in listed}
        hidden = {None, *in_use, *self._scratches}
        return {handle: each for handle, each in found.items() if handle not in hidden}

    async def inspect(self, handle: str) -> Json | None:
        with _ignoring(404):
            inspected: Json = await self._engine.get(f"/containers/{self._name(handle)}/json")
            return inspected
        return None

    async def create(self, handle: str, config: Json) -> str:
        """The engine finishes a create that its caller has left, so `remove` waits for it."""
        name = self._name(handle)
        labelled = {**config, "Labels": {**config.get("Labels", {}), **self.labels(handle)}}
        call: asyncio.Task[Json] = asyncio.create_task(
            self._engine.call(lambda sdk: sdk.create_container_from_config(labelled, name))  # type: ignore[no-untyped-call]
        )
        self._creating[call] = handle
        call.add_done_callback(self._created)
        created = await asyncio.shield(call)
        for warning in created.get("Warnings") or ():
            self._logger.debug("engine-warning", {"handle": handle, "warning": warning})
        return str(created["Id"])

    async def remove(self, handle: str) -> None:
        if calls := [call for call, its in self._creating.items() if its == handle]:
            await asyncio.wait(calls)
        name = self._name(handle)
        deadline_s = monotonic_s() + CALL_TIMEOUT_S
        while True:
            try:
                await self._engine.call(lambda sdk: sdk.remove_container(name, v=True, force=True))
                return
            except EngineError as error:
                if error.status == 404:
                    await self._remove_volumes(handle)
                    return
                if error.status != 409 or monotonic_s() > deadline_s:
                    raise
            await asyncio.sleep(0.05)  # Another removal is under way.

    @asynccontextmanager
    async def scratch(self, config: Json) -> AsyncIterator[str]:
        """A container for the backend's own use. After a crash it is listed, and so swept."""
        handle = f"scratch-{secrets.token_hex(6)}"
        self._scratches.add(handle)
        try:
            yield await self.create(handle, config)
        finally:
            try:
                with suppress(BackendError):
                    await self.remove(handle)
            finally:
                self._scratches.remove(handle)

    async def output_of(self, image: str, script: str, mounts: Sequence[Json] = ()) -> str:
        """Runs a short script in an image that has the toolbox."""
        async with self.scratch(scratch_config(image, script, mounts)) as container:
            await self._engine.call(lambda sdk: sdk.start(container))
            await self._engine.call(lambda sdk: sdk.wait(container, timeout=CALL_TIMEOUT_S))
            path = f"/containers/{container}/logs"
            async with self._engine.stream("GET", path, {"stdout": "1"}) as reply:
                pieces = [stdout async for stdout, _ in demultiplex(reply.content)]
        return b"".join(pieces).decode(errors="replace")

    async def close(self) -> None:
        if self._creating:
            await asyncio.wait(self._creating)

    async def _remove_volumes(self, handle: str) -> None:
        """Those of a container that somebody else removed."""
        filters = {"label": [f"{name}={value}" for name, value in self.labels(handle).items()]}
        listed = await self._engine.call(lambda sdk: sdk.volumes(filters))
        for volume in listed["Volumes"] or ():
            with _ignoring(404):
                await self._engine.call(partial(_remove_volume, name=volume["Name"]))

    def _name(self, handle: str) -> str:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,255}", handle):
            raise BackendError(f"{handle!r} is not a valid handle")
        return self._prefix + handle

    def _created(self, call: asyncio.Task[Json]) -> None:
        del self._creating[call]
        if not call.cancelled():
            call.exception()  # Its caller may have left.


def _remove_volume(sdk: APIClient, name: str) -> None:
    sdk.remove_volume(name)


@contextmanager
def _ignoring(status: int) -> Iterator[None]:
    try:
        yield
    except EngineError as error:
        if error.status != status:
            raise
