"""Gives containers their names, as aliases on the cluster's network. The engine's DNS answers.

A container's aliases change only when it is reconnected. So that nobody notices:

- its default route and its published ports are on another network, the engine's default bridge;
- it comes back with the same address, so the kernel keeps its connections;
- it is paused meanwhile, so that none of its own lookups or connections starts in the gap.

If the agent is killed in that gap, a process of `rescuers` finishes the change.
"""

import asyncio
import json
from collections.abc import Callable, Collection, Coroutine
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from functools import partial
from ipaddress import IPv4Network
from itertools import chain
from typing import Any, TypeVar

from rep.backends.docker.engine import Engine, EngineError, Json
from rep.backends.docker.execs import require_running
from rep.backends.docker.inventory import HANDLE_LABEL
from rep.backends.docker.network import ClusterNetwork
from rep.backends.docker.rescuers import Rescuers
from rep.backends.protocol import BackendError, ContainerNotFoundError
from rep.base.nursery import for_all

T = TypeVar("T")

_NETWORK = ""
"""Stands among the handles for a change to the network itself."""
_CONCURRENT_PAUSES = 2
"""More would only queue in the engine, with their containers paused."""
_CLOSE_S = 5.0


class Names:
    """The names of all the containers of one state directory, whichever their cell."""

    def __init__(self, engine: Engine, uuid: str, rescuers: Rescuers | None = None) -> None:
        self._engine = engine
        self._rescuers = rescuers
        self._uuid = uuid
        self._network = ClusterNetwork(engine, uuid)
        self._all_joined = False
        self._changes: dict[str, asyncio.Task[Any]] = {}
        """Those under way, by handle."""
        self._pauses = asyncio.Semaphore(_CONCURRENT_PAUSES)
        self._kept: set[str] = set()
        """The addresses of the containers that are being reconnected."""

    async def restore(self) -> None:
        """Finds an earlier run's network, and mends any container that it left half way."""
        if await self._network.find():
            if self._rescuers:
                await self._rescuers.wait()
            await self.subnet()

    async def subnet(self) -> IPv4Network:
        """The network's subnet. The first call makes it, and connects the containers that run."""
        if self._all_joined and self._network.subnet:
            return self._network.subnet
        return await self._change(_NETWORK, self._open)

    async def provide(self) -> None:
        """Makes the network if it can. If the engine has no subnet left, `assign` says so."""
        with suppress(EngineError):
            await self.subnet()

    async def join(self, handle: str, container: str) -> None:
        """Connects a container that has no process yet, if there is a network or is about to be."""
        await self.settle(_NETWORK)
        if not self._network.subnet:
            return
        try:
            await self._change(handle, partial(self._connect_if_absent, container, (), {}))
        except EngineError:
            if await self._network.find():
                raise
            await self.provide()  # It was pruned while it was empty.

    async def assign(self, handle: str, container: str, names: Collection[str]) -> None:
        """Replaces a running container's names."""
        if names or self._network.subnet:
            await self.subnet()
            await self._change(handle, partial(self._reconnect, container, names))

    async def finish_swap(self, container: str, names: Collection[str], former: Json) -> None:
        """Connects and resumes a container, wherever a dead agent's change of it had got to."""
        try:
            await self._network.find()
            await self._connect_if_absent(container, names, former)
        finally:
            await self._resume(container)

    async def settle(self, handle: str) -> None:
        """Waits until no change to a container is under way."""
        while change := self._changes.get(handle):
            await asyncio.wait([change])

    async def close(self) -> None:
        """Lets the changes end, and removes the network unless a container still runs on it."""
        with suppress(TimeoutError, BackendError):
            async with asyncio.timeout(_CLOSE_S):
                while self._changes:
                    await asyncio.wait(self._changes.values())
                if self._engine.architecture:  # Else it has never answered.
                    await self._network.remove()
        while self._changes:
            for change in self._changes.values():
                change.cancel()
            await asyncio.wait(self._changes.values())

    async def _change(self, handle: str, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Runs a container's changes one at a time, each to its end even if its caller leaves."""

        def ended(change: asyncio.Task[T]) -> None:
            del self._changes[handle]
            if not change.cancelled():
                change.exception()  # Or asyncio would log it, if the caller has left.

        await self.settle(handle)
        self._changes[handle] = change = asyncio.create_task(work())
        change.add_done_callback(ended)
        return await asyncio.shield(change)

    async def _open(self) -> IPv4Network:
        if self._all_joined and self._network.subnet:
            return self._network.subnet
        self._all_joined = False
        subnet = await self._network.provide()
        filters = {"label": [f"rep.owner={self._uuid}"], "network": ["bridge"]}
        running = await self._engine.get("/containers/json", {"filters": json.dumps(filters)})
        await for_all(running, self._mend)
        self._all_joined = True
        return subnet

    async def _mend(self, listed: Json) -> None:
        if listed["State"] == "paused" or not self._endpoint(listed):
            handle = listed["Labels"][HANDLE_LABEL]
            with suppress(ContainerNotFoundError, EngineError):  # The others must not wait for it.
                await self._change(handle, partial(self._reconnect, listed["Id"], None))

    async def _connect_if_absent(
        self, container: str, names: Collection[str], former: Json
    ) -> None:
        if not self._endpoint(await self._engine.get(f"/containers/{container}/json")):
            await self._connect(container, names, former)

    async def _reconnect(self, container: str, names: Collection[str] | None) -> None:
        """Leaves a container unpaused and connected, with these names or else with its own."""
        path = f"/containers/{container}"
        try:
            inspected = await self._engine.get(f"{path}/json")
            endpoint = self._endpoint(inspected)
            held = set(endpoint.get("Aliases") or ()) - {container[:12]}
            if not endpoint or (names is not None and held != set(names)):
                await self._swap(container, names or (), endpoint)
            elif inspected["State"]["Paused"]:
                await self._engine.command("POST", f"{path}/unpause")
        except EngineError:
            await require_running(self._engine, container)
            raise

    async def _swap(self, container: str, names: Collection[str], endpoint: Json) -> None:
        path, address = f"/containers/{container}", endpoint.get("IPAddress", "")
        async with self._pauses, self._rescuer(container, names, endpoint):
            self._kept.add(address)
            try:
                with suppress(EngineError):  # A rootless engine without cgroups cannot pause.
                    await self._engine.command("POST", f"{path}/pause")
                if endpoint:
                    await self._tell_network("disconnect", {"Container": container})
                await self._connect(container, names, endpoint)
            finally:
                self._kept.discard(address)
                await self._resume(container)

    def _rescuer(
        self, container: str, names: Collection[str], endpoint: Json
    ) -> AbstractAsyncContextManager[None]:
        if self._rescuers is None:
            return nullcontext()
        former = {key: endpoint[key] for key in ("IPAddress", "MacAddress")} if endpoint else {}
        return self._rescuers.standing_by(self._uuid, container, json.dumps([[*names], former]))

    async def _resume(self, container: str) -> None:
        with suppress(EngineError):  # It is not paused, or has gone.
            await self._engine.command("POST", f"/containers/{container}/unpause")

    async def _connect(self, container: str, names: Collection[str], former: Json) -> None:
        """Connects a container at its former address, or else at one that is free."""
        others = (each for each in self._network.addresses(container) if each not in self._kept)
        for address in chain([former["IPAddress"]] if former else [], others):
            endpoint = {"IPAMConfig": {"IPv4Address": address}, "Aliases": list(names)}
            if former and address == former["IPAddress"]:
                endpoint["MacAddress"] = former["MacAddress"]  # Its peers have cached it.
            try:
                body = {"Container": container, "EndpointConfig": endpoint}
                return await self._tell_network("connect", body)
            except EngineError as error:
                if "Address already in use" not in str(error):
                    raise
        raise BackendError(f"the network {self._network.name} has no address left")

    async def _tell_network(self, verb: str, body: Json) -> None:
        async with self._engine.stream(
            "POST",
            f"{self._network.path}/{verb}",
            body=json.dumps(body).encode(),
            headers={"Content-Type": "application/json"},
            stall_s=self._engine.timeout_s,
        ):
            pass

    def _endpoint(self, container: Json) -> Json:
        """A container's place on the network, or nothing. A failed connect leaves an empty one."""
        found: Json = (container["NetworkSettings"]["Networks"] or {}).get(self._network.name, {})
        return found if found.get("IPAddress") else {}
