"""The one interface of every step."""

from collections.abc import Callable
from typing import Protocol

from rep.executor.steps.errors import StepError, StoppedError
from rep.executor.steps.stop import Stop

Ready = Callable[[], None]
"""Says that a step is up. An instance counts as running once its whole tree has said so."""


class Step(Protocol):
    async def perform(self, stop: Stop, ready: Ready) -> None:
        """Does the step's work. Raises `StepError`, and calls `ready` at most once.

        `stop` ends the step's processes. Cancelling the coroutine only detaches from them.
        """


def ignore_ready() -> None:
    """A `Ready` for steps whose readiness nobody waits for."""


def when_all_ready(count: int, ready: Ready) -> Ready:
    """A `Ready` for `count` steps to share. The last of their calls is passed on to `ready`."""
    waiting = count

    def one_ready() -> None:
        nonlocal waiting
        waiting -= 1
        if not waiting:
            ready()

    return one_ready


async def outcome(step: Step, stop: Stop, ready: Ready) -> StepError | None:
    """Runs a step, and gives its error in place of raising it."""
    try:
        await step.perform(stop, ready)
    except StepError as error:
        return error
    return None


async def run_check(check: Step, stop: Stop) -> StepError | None:
    """Runs a health check, and gives its failure. Raises `StoppedError` if it was stopped."""
    error = await outcome(check, stop, ignore_ready)
    if stop.requested:
        raise StoppedError
    return error
