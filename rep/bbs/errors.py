"""The BBS's errors, with its own texts."""

from typing import Literal, Self

from rep.base.errors import RepError


class BBSError(RepError):
    """A call to the BBS failed, perhaps because it could not be reached."""


class RefusedError(BBSError):
    """The BBS heard the request and said no. Asking again will not help."""

    @classmethod
    def with_text(cls, text: str) -> Self:
        """Makes this kind of refusal with the text that a remote BBS sent."""
        error = cls.__new__(cls)
        error.args = (text,)
        return error


class InvalidRequestError(RefusedError):
    """The request is wrong in itself."""

    diegos_text = ""
    """What `/v1` answers, where Diego says less than the error's own text."""

    def __init__(self, text: str, *, diegos_text: str = "") -> None:
        super().__init__(text)
        self.diegos_text = diegos_text


class ResourceNotFoundError(RefusedError):
    def __init__(self) -> None:
        super().__init__("the requested resource could not be found")


class ResourceExistsError(RefusedError):
    def __init__(self) -> None:
        super().__init__("the requested resource already exists")


class InvalidStateTransitionError(RefusedError):
    def __init__(self, source: str, target: str) -> None:
        super().__init__(f"Cannot transition from {source} to {target}")


class RunningOnDifferentCellError(RefusedError):
    def __init__(self, owner: str, caller: str) -> None:
        super().__init__(f"Running on cell {owner} not {caller}")


class ActualLRPTransitionError(RefusedError):
    """The instance's state forbids the change. Diego's `ActualLRPCannotBe...` errors."""

    def __init__(self, verb: Literal["claim", "start", "crash", "fail"]) -> None:
        super().__init__(f"cannot {verb} actual LRP")
        self.verb = verb
