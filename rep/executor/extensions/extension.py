"""The hooks that an extension has in a container's life."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec import Struct

from rep.backends import protocol as backends
from rep.executor.app_log import AppLog
from rep.executor.container import Container, RunRequest
from rep.executor.runtime import Runtime
from rep.executor.steps.journal import Journal
from rep.executor.steps.probes import Prober
from rep.executor.steps.step import Step
from rep.lager.logger import Logger


@dataclass(slots=True)
class Plan:
    """A container that is about to be created, and what extensions have added to it so far."""

    record: Container
    request: RunRequest
    app_log: AppLog
    logger: Logger
    mounts: list[backends.Mount] = field(default_factory=list)
    ports: list[int] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    memory_bytes: int = 0
    """Memory to add to the workload's own limit."""
    libraries: backends.Libraries | None = None
    egress: backends.Egress | None = None
    needs: set[backends.Capability] = field(default_factory=set)
    """If the backend lacks one of these, the container is refused."""
    notes: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """Stored as the record's `notes` once the container exists. Each extension has its own key."""


class Site(Struct, frozen=True, kw_only=True):
    """A container whose steps are being built, with what a step needs to run and probe in it."""

    record: Container
    request: RunRequest
    container: backends.Container
    runtime: Runtime
    journal: Journal
    prober: Prober
    app_log: AppLog


class Extension:
    """One concern of a container's surroundings. Every hook does nothing by default.

    One object serves all of a cell's containers, and gets every hook for each of them.
    """

    async def wait_turn(self, record: Container, request: RunRequest, app_log: AppLog) -> None:
        """Waits for what another container still has. Unlike `prepare`, it holds up no others."""

    async def prepare(self, plan: Plan) -> None:
        """Adds to a container before it is created. Raises `CreateError` to refuse it.

        If the cell restarts before the container exists, this is called again.
        """

    def steps(
        self, record: Container, container: backends.Container, logger: Logger
    ) -> Sequence[Step]:
        """Steps to run beside the action. If one fails, the container stops.

        The container completes only once they have ended too, even if its action has succeeded.
        After a restart they are made and run anew.
        """
        return ()

    def around(
        self, tree: Step, record: Container, container: backends.Container, logger: Logger
    ) -> Step:
        """Wraps the whole tree of steps, for work that lasts from before the setup to the end.

        The wrapper must always run `tree`, which may have processes of the cell's last run to stop.
        """
        return tree

    def around_action(self, action: Step, site: Site, logger: Logger) -> Step:
        """Wraps what follows the setup: the action, and all that runs beside it."""
        return action

    def update(self, record: Container) -> None:
        """Hears that an instance's internal routes have changed."""

    async def restore(self, record: Container) -> None:
        """Takes up a container of the cell's last run, by its `notes`."""

    async def release(self, record: Container, logger: Logger) -> None:
        """Undoes `prepare` once the container is gone, even if that failed or never ran."""
