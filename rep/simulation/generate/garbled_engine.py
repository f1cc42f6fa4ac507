"""An engine whose answers make no sense, under the Docker backend's real inventory."""

import asyncio
from typing import Any, cast

from rep.backends.docker.engine import Engine, EngineError
from rep.backends.docker.inventory import Inventory
from rep.backends.protocol import Backend, Container, ContainerSpec, Owner
from rep.lager.logger import Logger


class _GarbledEngine:
    """Knows no container, and yet lists one, with `null` for its labels."""

    async def get(self, path: str, _params: object = None) -> object:
        match path:
            case "/containers/json":
                return [{"Id": "0" * 64, "Labels": None}]
            case "/volumes":
                return {"Volumes": None}
        raise EngineError(404, "No such container")


class GarbledBackend:
    """A backend that, while `garbled` is set, also consults a `_GarbledEngine`."""

    def __init__(
        self, backend: Backend, owner: Owner, garbled: asyncio.Event, logger: Logger
    ) -> None:
        self._backend = backend
        self._garbled = garbled
        self._inventory = Inventory(cast(Engine, _GarbledEngine()), owner, logger)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)

    async def create(self, spec: ContainerSpec) -> Container:
        if self._garbled.is_set():
            await self._inventory.list()
        return await self._backend.create(spec)

    async def destroy(self, handle: str) -> None:
        if self._garbled.is_set():
            await self._inventory.remove(handle)
        await self._backend.destroy(handle)

    async def close(self) -> None:
        await self._inventory.close()
        await self._backend.close()
