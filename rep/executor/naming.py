"""Lets an instance have its names for just as long as it is ready."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from rep.backends import protocol as backends
from rep.base.nursery import Nursery
from rep.executor.app_log import AppLog
from rep.executor.container import Container, State
from rep.executor.runtime import Runtime
from rep.executor.steps.errors import EmittableError
from rep.executor.steps.readiness import Routing
from rep.executor.steps.step import Ready, Step
from rep.executor.steps.stop import Stop
from rep.model.names import names_of

RETRY_S = 30


class Naming:
    """Keeps one instance's names in step with its health, its readiness and its routes.

    It stands between the steps and the record. The instance has its names before the record says
    that it is ready, and has lost them before it is asked to stop.
    """

    def __init__(
        self,
        process_guid: str,
        record: Container,
        container: backends.Container,
        *,
        runtime: Runtime,
        nursery: Nursery,
        app_log: AppLog,
        set_routable: Callable[[bool], None],
        restored: bool,
    ) -> None:
        self._process_guid = process_guid
        self._record = record
        self._container = container
        self._runtime = runtime
        self._nursery = nursery
        self._app_log = app_log
        self._set_routable = set_routable
        self._healthy = record.state is State.RUNNING
        self._routable = record.routable
        self._ending = record.stopped or bool(record.imposed_reason)
        self._held: tuple[str, ...] | None = None if restored else ()
        """The container's names, or None while they are not known."""
        self._lock = asyncio.Lock()
        self._problem = ""
        self._retry: asyncio.Task[None] | None = None

    @property
    def routing(self) -> Routing:
        """What the health checks report to."""
        return Routing(self._routable, self._on_routable, partial(_Watched, self))

    def on_healthy(self, then: Ready) -> None:
        self._healthy = True
        self.refresh(then)

    def withdraw(self, then: Callable[[], None] | None = None) -> None:
        """Takes the names away for good."""
        self._ending = True
        self.refresh(then)

    def refresh(self, then: Callable[[], None] | None = None) -> None:
        """Brings the names up to date in the background. Calls `then` even if that fails."""
        if self._held != self._wanted() or self._lock.locked():
            self._nursery.spawn(self._refresh(then))
        elif then:
            then()

    def _on_routable(self, routable: bool) -> None:
        self._routable = routable
        if routable:
            self.refresh(lambda: self._set_routable(self._routable))
        else:
            self._set_routable(False)
            self.refresh()

    def _wanted(self) -> tuple[str, ...]:
        if self._healthy and self._routable and not self._ending:
            return names_of(self._process_guid, self._record.internal_routes)
        return ()

    async def _refresh(self, then: Callable[[], None] | None) -> None:
        async with self._lock:
            try:
                if self._held != self._wanted() and self._record.state is not State.COMPLETED:
                    await self._runtime.retry(self._assign)
            except backends.ContainerNotFoundError:
                pass  # Its steps find that out too.
            except backends.BackendError as error:
                self._failed(f"Changing the instance's names failed: {error}")
            if then and self._record.state is not State.COMPLETED:
                then()

    async def _assign(self) -> None:
        wanted, self._held = self._wanted(), None
        await self._container.set_names(wanted)
        self._held, self._problem = wanted, ""

    def _failed(self, problem: str) -> None:
        if problem != self._problem:
            self._problem = problem
            self._app_log.complain(problem)
        if self._retry is None:
            self._retry = self._nursery.spawn(self._try_later())

    async def _try_later(self) -> None:
        await asyncio.sleep(RETRY_S)
        self._retry = None
        self.refresh()


@dataclass(frozen=True, slots=True)
class _Watched:
    """A health check whose failure withdraws the names, as the app may take long to stop."""

    naming: Naming
    check: Step

    async def perform(self, stop: Stop, ready: Ready) -> None:
        try:
            await self.check.perform(stop, ready)
        except EmittableError:
            self.naming.withdraw()
            raise
