"""What a trial found, as `rep conformance --json` and `--junit` give it."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from rep.base.junit import Case, junit

Level = Literal["required", "good"]

_MAX_SHOWN = 12
_SUITE = "rep conformance"


class Exchange(Struct, kw_only=True, eq=False):
    """One request to the auctioneer or from it, and the answer, both put briefly."""

    at_s: float
    """When it was sent, in seconds from the start of the trial."""
    sender: Literal["BBS", "auctioneer"]
    method: str
    path: str
    sent: str = ""
    status: int | None = None
    """None if no answer came."""
    answer: str = "no answer"
    shows_why: bool = False
    """Whether it bears on the trial's failure."""

    def __str__(self) -> str:
        request = " ".join(filter(None, (self.method, self.path, self.sent)))
        answer = f"{self.status or ''} {self.answer}".strip()
        return f"{self.at_s:5.2f}s  {self.sender:<10}  {request} -> {answer}"


class Result(Struct, frozen=True, kw_only=True):
    """The outcome of one trial."""

    name: str
    level: Level
    summary: str
    outcome: Literal["passed", "failed", "skipped"]
    reason: str = ""
    duration_s: float = 0
    requests: tuple[Exchange, ...] = ()

    def spoils_verdict(self, *, strict: bool) -> bool:
        return self.outcome != "passed" and (strict or self.level == "required")

    def explanation(self) -> list[str]:
        """The lines that say why it did not pass: the reason, and the requests that show it."""
        lines = [str(each) for each in self.requests if each.shows_why]
        if (extra := len(lines) - _MAX_SHOWN) > 1:
            lines[_MAX_SHOWN // 2 : -_MAX_SHOWN // 2] = [f"        ({extra} more)"]
        return [self.reason, *lines]


def as_junit(results: Sequence[Result], *, strict: bool) -> bytes:
    """A JUnit report. Unless `strict`, a failed trial that is only good counts as skipped."""
    cases = [_case(result, strict=strict) for result in results]
    return junit(_SUITE, [(_SUITE, cases)]).encode()


def _case(result: Result, *, strict: bool) -> Case:
    group = f"conformance.{result.level}"
    case = Case(result.name, "passed", group=group, duration_s=result.duration_s)
    if result.outcome == "passed":
        return case
    counts = result.outcome == "failed" and result.spoils_verdict(strict=strict)
    text = "\n".join([result.summary, *result.explanation()])
    return case._replace(
        result="failure" if counts else "skipped", message=result.reason, text=text
    )
