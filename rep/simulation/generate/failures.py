"""The things around a simulated cell that a scenario can break: its runtime, BBS and disk."""

import asyncio
import errno
import os
from collections.abc import Awaitable, Callable
from typing import Any, cast

from rep.backends.protocol import BackendError
from rep.bbs.embedded.bbs import EmbeddedBBS
from rep.bbs.errors import BBSError
from rep.bbs.protocol import BBS
from rep.bbs.remote.client import RemoteBBS
from rep.bbs.remote.transport import Transport
from rep.bbs.wire import routes
from rep.lager.logger import Logger
from rep.store.null import NoStore
from rep.store.protocol import StoreError

_MAKERS = ("create", "lookup", "run")
"""The calls that give a container or a process."""
_ROUTES = {
    "tasks_on": routes.TASKS,
    "task": routes.TASK,
    "start_task": routes.START_TASK,
    "complete_task": routes.COMPLETE_TASK,
    "reject_task": routes.REJECT_TASK,
    "desired_lrp": routes.DESIRED_LRP,
    "actual_lrps_on": routes.ACTUAL_LRPS,
    "claim_actual_lrp": routes.CLAIM_LRP,
    "start_actual_lrp": routes.START_LRP,
    "crash_actual_lrp": routes.CRASH_LRP,
    "remove_actual_lrp": routes.REMOVE_LRP,
    "evacuate_claimed_actual_lrp": routes.EVACUATE_CLAIMED,
    "evacuate_running_actual_lrp": routes.EVACUATE_RUNNING,
    "evacuate_stopped_actual_lrp": routes.EVACUATE_STOPPED,
    "evacuate_crashed_actual_lrp": routes.EVACUATE_CRASHED,
    "remove_evacuating_actual_lrp": routes.REMOVE_EVACUATING,
}


class Unreliable:
    """Stands before a backend, a container or a process, and fails the calls that are named."""

    def __init__(self, target: object, failing: set[str]) -> None:
        self._target = target
        self._failing = failing

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._target, name)

        async def fail(*_args: object, **_kwargs: object) -> None:
            raise BackendError(f"simulated failure of {name}")

        async def make(*args: object) -> Unreliable:
            return Unreliable(await found(*args), self._failing)

        if name in self._failing:
            return fail
        return make if name in _MAKERS else found


class Network(Transport):
    """The way to the BBS. The real client's retries and lines run over it."""

    def __init__(self, address: str) -> None:
        super().__init__(cast(Any, None), address, timeout_s=0)  # `_attempt` needs neither.
        self.down = False
        self.lost: set[routes.Route] = set()
        """Routes whose calls fail although the BBS is up."""
        self.replies: dict[str, bytes] = {}
        """What the real client is given to read in place of the BBS's answer, by route's path."""
        self.delay_s = 0.003

    async def _attempt(self, url: str, body: bytes, headers: dict[str, str]) -> bytes:
        await asyncio.sleep(self.delay_s)
        if self.down:
            raise BBSError(f'Post "{url}": connection refused')
        if any(url.endswith(route.path) for route in self.lost):
            raise BBSError(f'Post "{url}": status 502')
        return next((reply for path, reply in self.replies.items() if url.endswith(path)), b"")


class DistantBBS:
    """The `BBS` protocol: each call crosses the `Network` before the embedded BBS has it."""

    def __init__(
        self, bbs: EmbeddedBBS, network: Network, logger: Logger, trace_id: str = ""
    ) -> None:
        self._bbs = bbs
        self._network = network
        self._logger = logger
        self._trace_id = trace_id
        self.pins, self.fallback_lrp = bbs.pins, bbs.fallback_lrp

    @property
    def errors(self) -> int:
        return self._network.errors

    def caller(self, logger: Logger, trace_id: str = "") -> BBS:
        return cast(BBS, DistantBBS(self._bbs, self._network, logger, trace_id))

    def __getattr__(self, name: str) -> Callable[..., Awaitable[Any]]:
        async def call(*args: object, **kwargs: object) -> Any:
            path = _ROUTES[name].path
            if path in self._network.replies:
                client = RemoteBBS(self._network, self._logger, self._trace_id)
                return await getattr(client, name)(*args, **kwargs)
            await self._network.post(path, b"", logger=self._logger, trace_id=self._trace_id)
            return await getattr(self._bbs, name)(*args, **kwargs)

        return call


class Disk(NoStore):
    """A store that keeps nothing, and whose commits fail while it is `full`."""

    full = False

    def __init__(self) -> None:
        self.mounts: dict[str, int | OSError] = {}
        """The flags of each of the machine's file systems, or the error that asking gives."""

    async def mount_flags(self, path: str) -> int:
        missing = FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        if isinstance(found := self.mounts.get(path, missing), OSError):
            raise found
        return found

    async def commit(self) -> None:
        if self.full:
            raise StoreError("cannot write the cell's records: database or disk is full")
