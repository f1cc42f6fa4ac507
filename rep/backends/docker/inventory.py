"""One owner's containers: their names and labels, their creation and their removal."""

import asyncio
import hashlib
import json
import re
import secrets
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager

from rep.backends.docker import reports
from rep.backends.docker.config import scratch_config
from rep.backends.docker.engine import Engine, EngineError, Json
from rep.backends.docker.frames import demultiplex
from rep.backends.docker.strays import Strays
from rep.backends.protocol import BackendError, BackendUnavailableError, Owner
from rep.base.clock import monotonic_s
from rep.base.retry import backoff
from rep.lager.logger import Logger

HANDLE_LABEL = "rep.handle"
_SCRATCH = "scratch-"
_RETRY_S = 0.05


class Inventory:
    """Lists, creates and removes the containers of one owner, by their handles."""

    def __init__(self, engine: Engine, owner: Owner, logger: Logger) -> None:
        self.owner = owner
        self._engine = engine
        self._logger = logger
        self._labels = {"rep.cell-id": owner.cell_id, "rep.owner": owner.uuid}
        digest = hashlib.sha256(f"{owner.cell_id}\0{owner.uuid}".encode()).hexdigest()[:12]
        self._prefix = f"rep-{re.sub(r'[^A-Za-z0-9_.-]', '_', owner.cell_id)[:40]}-{digest}-"
        self._creating: dict[asyncio.Task[Json], str] = {}
        self._scratches: set[str] = set()
        self._wanted: set[str] = set()
        """Handles between `create` and `remove`."""
        self._strays = Strays(self._sweep, lambda error: logger.error("failed-to-sweep", error))

    def labels(self, handle: str) -> dict[str, str]:
        return {**self._labels, HANDLE_LABEL: handle}

    async def list(self, **filters: Sequence[str]) -> dict[str, Json]:
        in_use = set(self._scratches)
        params = {"all": "1", "filters": _filters(self._labels, filters)}
        listed = await self._engine.get("/containers/json", params)
        found = {each["Labels"].get(HANDLE_LABEL): each for each in listed}
        hidden = {None, *in_use, *self._scratches}
        return {handle: each for handle, each in found.items() if handle not in hidden}

    async def handles(self) -> set[str]:
        """The handles of its containers, and of those that have left only a volume."""
        in_use = set(self._scratches)
        volumes = await self._volumes(self._labels)
        labelled = {volume["Labels"].get(HANDLE_LABEL) for volume in volumes}
        return {*labelled, *await self.list()} - {None, *in_use, *self._scratches}

    async def inspect(self, handle: str) -> Json | None:
        with _ignoring(404):
            inspected: Json = await self._engine.get(f"/containers/{self._name(handle)}/json")
            return inspected
        return None

    async def create(self, handle: str, config: Json, platform: str = "") -> str:
        """Creates a container, in place of one that an earlier, unanswered create has left."""
        labelled = {**config, "Labels": {**config.get("Labels", {}), **self.labels(handle)}}
        self._wanted.add(handle)
        deadline_s = monotonic_s() + self._engine.timeout_s
        while True:
            try:
                return await self._create(handle, labelled, platform)
            except EngineError as error:
                if error.status != 409:
                    raise
                holder = await self.inspect(handle)
                if holder and reports.was_started(holder):
                    raise
            if monotonic_s() > deadline_s:
                raise self._engine.unavailable(f"the name of container {handle} stays reserved")
            await (self._remove(holder["Id"]) if holder else asyncio.sleep(_RETRY_S))

    async def remove(self, handle: str) -> None:
        """Removes a container by its id, so that a late request cannot hit its successor."""
        self._wanted.discard(handle)
        if calls := [call for call, its in self._creating.items() if its == handle]:
            await asyncio.wait(calls)
        if inspected := await self.inspect(handle):
            await self._remove(inspected["Id"])
        else:
            self._strays.suspect(handle)  # A killed agent's create may be on its way.
        # The engine says nothing of a volume that it fails to remove.
        if not inspected or any(each["Type"] == "volume" for each in inspected["Mounts"]):
            for volume in await self._volumes(self.labels(handle)):
                with _ignoring(404, 409):  # In use only by a create that came late.
                    await self._engine.command("DELETE", f"/volumes/{volume['Name']}")

    @asynccontextmanager
    async def scratch(self, config: Json, platform: str = "") -> AsyncIterator[str]:
        """A container for the backend's own use. After a crash it is listed, and so swept."""
        handle = f"{_SCRATCH}{secrets.token_hex(6)}"
        self._scratches.add(handle)
        try:
            yield await self.create(handle, config, platform)
        finally:
            try:
                await self.remove(handle)
            except BackendError:
                self._strays.suspect(handle)
            finally:
                self._scratches.remove(handle)

    async def output_of(self, image: str, script: str, mounts: Sequence[Json] = ()) -> str:
        """Runs a short script in an image that has the toolbox."""
        async with self.scratch(scratch_config(image, script, mounts)) as container:
            await self._engine.command("POST", f"/containers/{container}/start")
            async with self._engine.stream("POST", f"/containers/{container}/wait") as reply:
                await reply.read()
            path = f"/containers/{container}/logs"
            async with self._engine.stream("GET", path, {"stdout": "1"}) as reply:
                pieces = [stdout async for stdout, _ in demultiplex(reply.content)]
        return b"".join(pieces).decode(errors="replace")

    async def close(self) -> None:
        await self._strays.close()
        if self._creating:
            await asyncio.wait(self._creating)

    async def _create(self, handle: str, config: Json, platform: str) -> str:
        """One create, which outlives its caller as the engine's does. `remove` waits for it."""
        params = {"name": self._name(handle)} | ({"platform": platform} if platform else {})
        call: asyncio.Task[Json] = asyncio.create_task(
            self._engine.call("POST", "/containers/create", params, config)
        )
        self._creating[call] = handle
        call.add_done_callback(self._created)
        created = await asyncio.shield(call)
        for warning in created.get("Warnings") or ():
            self._logger.debug("engine-warning", {"handle": handle, "warning": warning})
        return str(created["Id"])

    async def _remove(self, container: str, *, force: bool = True) -> None:
        deadline_s = monotonic_s() + self._engine.timeout_s
        for pause_s in backoff(_RETRY_S, 1):
            try:
                params = {"v": "1", "force": "1" if force else "0"}
                await self._engine.command("DELETE", f"/containers/{container}", params)
                return
            except EngineError as error:
                if error.status == 404 or (error.status == 409 and not force):
                    return
                if error.status != 409:
                    raise
                if monotonic_s() > deadline_s:
                    raise self._engine.unavailable(str(error)) from error
            await asyncio.sleep(pause_s)  # Another removal is under way.

    async def _sweep(self) -> None:
        """Removes the strays that never started, and scratch containers that have ended."""
        for handle, container in (await self.list(status=["created", "exited"])).items():
            idle = container["State"] == "created" or handle.startswith(_SCRATCH)
            if idle and handle in self._strays and handle not in self._wanted:
                self._logger.debug("removing-stray-container", {"handle": handle})
                await self._remove(container["Id"], force=False)

    async def _volumes(self, labels: Mapping[str, str]) -> Sequence[Json]:
        listed = await self._engine.get("/volumes", {"filters": _filters(labels, {})})
        return listed["Volumes"] or ()

    def _name(self, handle: str) -> str:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,255}", handle):
            raise BackendError(f"{handle!r} is not a valid handle")
        return self._prefix + handle

    def _created(self, call: asyncio.Task[Json]) -> None:
        handle = self._creating.pop(call)
        if call.cancelled() or isinstance(call.exception(), BackendUnavailableError):
            self._strays.suspect(handle)


def _filters(labels: Mapping[str, str], others: Mapping[str, Sequence[str]]) -> str:
    return json.dumps({"label": [f"{name}={value}" for name, value in labels.items()], **others})


@contextmanager
def _ignoring(*statuses: int) -> Iterator[None]:
    try:
        yield
    except EngineError as error:
        if error.status not in statuses:
            raise
