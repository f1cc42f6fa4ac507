"""Decides how a container ended, from what its lines prove.

Diego logs no outcome: a task that failed is `completing-task` like any other. So success needs
evidence of its own, and where that is missing the outcome is `unknown`.
"""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from rep.lager.record import Place
from rep.lager.timeline.model import Container, Outcome

_MAX_CAUSES = 500

Circumstance = Literal["", "not-started", "rejected", "lost", "shutdown"]


class Ending(NamedTuple):
    """A container's outcome, why, and the line that shows it."""

    outcome: Outcome
    reason: str
    place: Place
    circumstance: Circumstance = ""
    """Set if it was not the work itself that failed, or its owner who stopped it."""
    phase: str = ""
    """The name of the phase that failed, if one did."""


@dataclass(slots=True)
class Evidence:
    """What a container's lines have shown that bears on its outcome."""

    last: Place
    """Its latest line."""
    causes: list[Ending] = field(default_factory=list)
    """Failures and stops. The first stands, since what follows is mostly its consequence."""
    step_passed: bool = False
    step_stopped: bool = False
    doubted: bool = False
    """A cut line may have been about it, or did not say how a step ended."""
    forgave: bool = False
    """A `try` has forgiven a failure, and nothing has failed since."""
    rejected: bool = False
    is_up: bool = False
    """An LRP has passed its health check, or has been reported as running."""
    exited: Place | None = None
    """Where an LRP's process exited with 0, unless another has started since."""
    report_failure: Ending | None = None

    def add(
        self, outcome: Outcome, reason: str, circumstance: Circumstance = "", phase: str = ""
    ) -> None:
        """Adds a cause, which its latest line has shown."""
        self.forgave = False
        if outcome == "stopped" and self.doubted:
            outcome, reason = "unknown", f"{reason}, but a cut line may hold an earlier failure"
        if len(self.causes) < _MAX_CAUSES:
            self.causes.append(Ending(outcome, reason, self.last, circumstance, phase))

    def forgive(self) -> None:
        if self.causes and self.causes[-1].outcome == "failed":
            self.causes.pop()
        self.forgave = True

    def ending(self, container: Container, *, removed: bool, step_open: bool) -> Ending:
        """Weighs the evidence. `step_open` says that a step has no closing line."""
        if self.causes:
            first = self.causes[0]
            return first._replace(circumstance="rejected") if self.rejected else first
        if self.rejected:
            return Ending("failed", "rejected", self.last, "rejected")
        if container.kind == "task" and container.ready_ns:
            return self._of_reported_task(step_open=step_open)
        if removed:
            if self.report_failure:
                return self.report_failure
            if container.kind == "lrp" and self.exited:
                return Ending("failed", "its process exited", self.exited)
            return Ending("unknown", "the log does not show why it ended", self.last)
        if self.doubted:
            return Ending("unknown", "a line that may be about it is cut", self.last)
        return Ending("running" if self.is_up else "unfinished", "", self.last)

    def _of_reported_task(self, *, step_open: bool) -> Ending:
        if self.step_stopped and not self.forgave:
            return Ending("failed", "its process was stopped", self.last)
        if self.doubted:
            return Ending("unknown", "a line that may hold its result is cut", self.last)
        if step_open or not (self.step_passed or self.forgave):
            return Ending("unknown", "the log does not show how its steps ended", self.last)
        return Ending("completed", "", self.last)
