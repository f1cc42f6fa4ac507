"""Keeps a cell's presence in Locket, the only place where Diego looks for cells."""

import asyncio
import math
import uuid
from collections.abc import Callable
from signal import SIGTERM

import msgspec

from rep.base.clock import monotonic_s
from rep.bbs.remote.locket import LockCollisionError, Locket, LocketError
from rep.lager.logger import Logger
from rep.lager.vocabulary import Trait
from rep.model import gojson
from rep.model.presence import PRESENCE, CellPresence, Resource


class Presence:
    """One cell's entry in Locket. Call `acquire`, then run `maintain`, then call `release`."""

    def __init__(
        self,
        locket: Locket,
        presence: CellPresence,
        *,
        owner: str,
        ttl_s: float,
        retry_s: float,
        logger: Logger,
        new_request_id: Callable[[], object] = uuid.uuid4,
    ) -> None:
        self.held = False
        self._locket = locket
        self._new_request_id = new_request_id
        self._resource = Resource(
            key=presence.cell_id,
            owner=owner,
            value=gojson.encode(presence).decode(),
            type="presence",
            type_code=PRESENCE,
        )
        self._ttl_s = math.ceil(ttl_s)
        self._retry_s = retry_s
        self._next_try_s = 0.0
        self._last_failure = ""
        in_order = logger.has(Trait.LOCK_IN_FIELD_ORDER)
        lock = self._resource if in_order else msgspec.to_builtins(self._resource)
        self._logger = logger.session("locket-lock", {"lock": lock, "ttl_in_seconds": self._ttl_s})

    async def acquire(self) -> None:
        """Takes the cell's key, and waits out another owner or an outage for however long."""
        self._logger.info("started")
        await self._lock()
        while not self.held:
            await self._pause()
            await self._lock()

    async def maintain(self) -> None:
        """Renews until cancelled. A lost presence is logged and taken again."""
        while True:
            await self._pause()
            await self._lock()

    async def release(self, signal: int = SIGTERM) -> None:
        """Gives up the key, once `maintain` has ended. If that fails, the key soon expires."""
        self._logger.info("signalled", {"signal": int(signal)})
        self.held = False
        try:
            await self._locket.release(self._resource)
        except LocketError as error:
            self._logger.error("failed-to-release-lock", error)
        else:
            self._logger.info("released-lock")
        self._logger.info("completed")

    async def _pause(self) -> None:
        await asyncio.sleep(self._next_try_s - monotonic_s())

    async def _lock(self) -> None:
        # Counted from the start of a try, so that a slow one does not delay the next.
        self._next_try_s = monotonic_s() + self._retry_s
        request_id = str(self._new_request_id())
        try:
            # Gives up on a hung connection while there is still time to renew on another.
            async with asyncio.timeout(self._ttl_s / 2):
                await self._locket.lock(self._resource, self._ttl_s, request_id=request_id)
        except TimeoutError:
            await self._failed(LocketError(f"no answer in {self._ttl_s / 2:g}s"), request_id)
        except LocketError as error:
            await self._failed(error, request_id)
        else:
            if not self.held:
                self._logger.info("acquired-lock")
            self.held = True

    async def _failed(self, error: LocketError, request_id: str) -> None:
        """Marks the key as not held, and logs that once for each outage or collision."""
        was_held, self.held = self.held, False
        collided = isinstance(error, LockCollisionError)
        failure = "collision" if collided else "outage"
        is_news, self._last_failure = failure != self._last_failure, failure
        data = {"request-uuid": request_id}
        if was_held:
            self._logger.error("lost-lock", error, data)
        elif is_news:
            if collided:
                data["lock-owner"] = await self._current_owner(request_id)
            self._logger.error("failed-to-acquire-lock", error, data)

    async def _current_owner(self, request_id: str) -> str:
        try:
            return (await self._locket.fetch(self._resource.key, request_id=request_id)).owner
        except LocketError:
            return ""
