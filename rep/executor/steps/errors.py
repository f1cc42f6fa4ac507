"""The ways in which a step can fail."""

from collections.abc import Iterable

from rep.model.cause import Cause, CausedError

MISSING_CONTAINER = "missing garden container"


class StepError(CausedError):
    """A step has failed. The error of the tree's root is the container's failure reason."""


class EmittableError(StepError):
    """An error whose text `timeout` and `emit_progress` may show to the user."""


class StoppedError(StepError):
    """The step was told to stop. Left out when errors are joined, as it explains nothing."""

    def __init__(self, text: str = "cancelled", cause: Cause | None = None) -> None:
        super().__init__(text, cause)


class LostContainerError(StepError):
    """The container has gone. The reaper gives the same reason, should it notice first."""

    def __init__(self, text: str = MISSING_CONTAINER, cause: Cause | None = None) -> None:
        super().__init__(text, cause)


def raise_joined(outcomes: Iterable[StepError | None]) -> None:
    """Raises the errors of several steps as one, with the first cause among them."""
    errors = [error for error in outcomes if error is not None]
    if errors:
        failures = [error for error in errors if not isinstance(error, StoppedError)]
        cause = next((error.cause for error in failures if error.cause), None)
        raise StepError("; ".join(filter(None, map(str, failures))), cause)
