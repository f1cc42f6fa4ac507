"""The backend, as the executor calls it: outages are waited out, so no workload is blamed."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from rep.backends.protocol import Backend, BackendUnavailableError, Capability, Container
from rep.base.retry import backoff
from rep.executor.timings import PHASES, Histogram
from rep.lager.logger import Logger
from rep.model.config import Config
from rep.output.meter import NO_METER, Meter

T = TypeVar("T")

_DESTRUCTION = (
    "GardenContainerDestructionSucceededDuration",
    "GardenContainerDestructionFailedDuration",
)


class Runtime:
    """A cell's backend, with its state of health and the limits on calls to it."""

    def __init__(
        self,
        backend: Backend,
        config: Config,
        *,
        wants_names: bool = False,
        meter: Meter = NO_METER,
    ) -> None:
        self.backend = backend
        self.meter = meter
        self.wants_names = wants_names
        """Whether containers are to reach each other by name, as those of a cluster do."""
        self.shutting_down = False
        """Whether all the cell's containers are being removed."""
        self.problem = ""
        """Why the backend does not answer, while it does not."""
        self.outages = 0
        """Counts the signs of an outage, so that a caller can tell if one came between."""
        self.on_health_change: Callable[[], None] = lambda: None
        """Called when an outage begins or ends, and after each health check."""
        self.timings = {phase: Histogram() for phase in PHASES}
        self._deletes = asyncio.Semaphore(config.delete_work_pool_size)
        self._reads = asyncio.Semaphore(config.read_work_pool_size)

    @property
    def has_names(self) -> bool:
        return self.wants_names and Capability.NAMES in self.backend.capabilities

    async def watch(self, on_return: Callable[[], None], logger: Logger) -> None:
        """Keeps `problem` up to date, until cancelled."""
        async for problem in self.backend.availability():
            self.problem = problem
            self.outages += 1
            if problem:
                logger.error("runtime-unavailable", BackendUnavailableError(problem))
            else:
                logger.info("runtime-available")
                on_return()
            self.on_health_change()

    def had_outage_since(self, outages: int) -> bool:
        """Whether the backend is away, or has been since `self.outages` had this value."""
        return bool(self.problem) or self.outages != outages

    async def retry(self, call: Callable[[], Awaitable[T]]) -> T:
        """Repeats a call until the backend has answered it."""
        pauses = None  # Nearly every call is answered at once.
        while True:
            try:
                return await call()
            except BackendUnavailableError:
                self.outages += 1
            pauses = pauses or backoff(0.1, 2)
            await asyncio.sleep(next(pauses))

    async def lookup(self, guid: str) -> Container:
        return await self.retry(lambda: self.backend.lookup(guid))

    async def read(self, container: Container, path: str, *, limit_bytes: int) -> bytes:
        async with self._reads:
            return await self.retry(lambda: container.read(path, limit_bytes=limit_bytes))

    async def destroy(self, guid: str) -> None:
        async with self._deletes:
            with self.timings["destroy"].timing(), self.meter.timing(*_DESTRUCTION):
                await self.retry(lambda: self.backend.destroy(guid))
