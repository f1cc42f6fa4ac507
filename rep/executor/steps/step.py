"""The one interface of every step."""

from collections.abc import Callable
from typing import Protocol

from rep.executor.steps.errors import StepError, StoppedError
from rep.executor.steps.stop import Stop

Ready = Callable[[], None]


class Step(Protocol):
    async def perform(self, stop: Stop, ready: Ready) -> None:
        """Calls `ready` at most once. Returns on success, or raises `StepError`.

        `stop` ends the step's processes. Cancelling the coroutine only detaches from them.
        """


def ignore_ready() -> None:
    """A `Ready` for steps whose readiness nobody waits for."""


def when_all_ready(count: int, ready: Ready) -> Ready:
    waiting = count

    def one_ready() -> None:
        nonlocal waiting
        waiting -= 1
        if not waiting:
            ready()

    return one_ready


async def outcome(step: Step, stop: Stop, ready: Ready) -> StepError | None:
    try:
        await step.perform(stop, ready)
    except StepError as error:
        return error
    return None


async def verdict(check: Step, stop: Stop) -> StepError | None:
    """A check's outcome. One that was stopped has none, and raises `StoppedError`."""
    error = await outcome(check, stop, ignore_ready)
    if stop.requested:
        raise StoppedError
    return error
