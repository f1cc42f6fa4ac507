"""The executor's refusals, in Diego's words."""

from rep.base.errors import RepError


class ExecutorError(RepError):
    """The executor has refused a request."""


class CreateError(RepError):
    """A container could not be created. Another cell might do better, so a task is rejected."""


class FinalCreateError(CreateError):
    """No other cell would do better, so a task fails at once."""


class UnknownContainerError(ExecutorError):
    def __init__(self) -> None:
        super().__init__("container not found")


class GuidNotAvailableError(ExecutorError):
    def __init__(self) -> None:
        super().__init__("container guid not available")


class InsufficientResourcesError(ExecutorError):
    def __init__(self, shortfall: str) -> None:
        super().__init__("insufficient resources available")
        self.shortfall = shortfall


class InvalidTransitionError(ExecutorError):
    def __init__(self) -> None:
        super().__init__("container cannot transition to given state")
