"""The ways in which a step can fail."""

from collections.abc import Iterable

from rep.base.errors import RepError

MISSING_CONTAINER = "missing garden container"


class StepError(RepError):
    """The root's text becomes the failure reason."""


class EmittableError(StepError):
    """Quoted by `timeout` and `emit_progress`."""


class StoppedError(StepError):
    """Left out when errors are joined: a stop is an effect, not a cause."""

    def __init__(self, text: str = "cancelled") -> None:
        super().__init__(text)


class LostContainerError(StepError):
    """Has the same reason as the reaper gives, whichever of the two notices first."""

    def __init__(self) -> None:
        super().__init__(MISSING_CONTAINER)


def raise_joined(outcomes: Iterable[StepError | None]) -> None:
    errors = [error for error in outcomes if error is not None]
    if errors:
        texts = (str(error) for error in errors if not isinstance(error, StoppedError))
        raise StepError("; ".join(filter(None, texts)))
