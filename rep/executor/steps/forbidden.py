"""Stops an adopted container that the cell's present settings would not have let it create."""

from dataclasses import dataclass

from rep.executor.steps.errors import StepError
from rep.executor.steps.step import Ready, Step, ignore_ready, outcome
from rep.executor.steps.stop import Stop


@dataclass(frozen=True, slots=True)
class ForbiddenStep:
    """Stops a tree of steps at once, and fails with `reason`."""

    tree: Step
    reason: str

    async def perform(self, stop: Stop, ready: Ready) -> None:
        with stop.child() as at_once:
            at_once.request()
            error = await outcome(self.tree, at_once, ignore_ready)
        if at_once.obeyed:
            raise StepError(self.reason)
        if error:  # It had ended by itself.
            raise error
