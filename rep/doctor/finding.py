"""What a check found."""

from dataclasses import dataclass
from typing import Literal

from rep.base.errors import RepError

Status = Literal["ok", "warn", "fail", "skip"]


@dataclass(frozen=True, slots=True)
class Finding:
    status: Status
    detail: str
    fix: str = ""


EMBEDDED = Finding("skip", "not used with an embedded BBS")
"""The finding of a check that applies only to a cell which joins a real Diego."""


class CheckFailedError(RepError):
    """Ends a check that cannot go on."""

    def __init__(self, detail: str, fix: str) -> None:
        super().__init__(detail)
        self.finding = Finding("fail", detail, fix)
