"""The BBS's errors, with its own texts."""

from typing import Literal, Self

from rep.base.errors import RepError


class BBSError(RepError):
    """Also stands for a BBS that cannot be reached."""


class RefusedError(BBSError):
    """The BBS heard the request and said no. Asking again will not help."""

    @classmethod
    def with_text(cls, text: str) -> Self:
        """This kind of refusal, in words that a remote BBS chose."""
        error = cls.__new__(cls)
        error.args = (text,)
        return error


class InvalidRequestError(RefusedError):
    pass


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
    """ActualLRPCannotBeClaimed, ...Started, ...Crashed and ...Failed."""

    def __init__(self, verb: Literal["claim", "start", "crash", "fail"]) -> None:
        super().__init__(f"cannot {verb} actual LRP")
        self.verb = verb
