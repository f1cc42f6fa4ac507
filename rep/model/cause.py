"""Why work failed, as a value. Programs read this; Diego's reason beside it is for people."""

from enum import StrEnum

from msgspec import Struct

from rep.base.errors import RepError
from rep.model.gojson import OmitEmpty


class CauseKind(StrEnum):
    """The kinds of failure that a program can tell apart."""

    EXITED = "exited"
    OUT_OF_MEMORY = "out-of-memory"
    TIMED_OUT = "timed-out"
    NEVER_HEALTHY = "never-healthy"
    PROGRAM_NOT_FOUND = "program-not-found"
    NOT_EXECUTABLE = "not-executable"
    NOTHING_TO_UPLOAD = "nothing-to-upload"
    PULL_FAILED = "pull-failed"
    NO_SUCH_PLATFORM = "no-such-platform"


SHELL_STATUSES = {
    CauseKind.TIMED_OUT: 124,
    CauseKind.NOT_EXECUTABLE: 126,
    CauseKind.PROGRAM_NOT_FOUND: 127,
}
"""The status that a shell, or `timeout`, exits with after the same failure."""


class Cause(Struct, frozen=True, gc=False):
    """Why a task failed or an instance crashed. A failure of any other kind has none."""

    kind: CauseKind
    exit_status: OmitEmpty[int | None] = None


class CausedError(RepError):
    """An error that may have a `Cause` beside its text."""

    def __init__(self, text: str = "", cause: Cause | None = None) -> None:
        super().__init__(text)
        self.cause = cause
