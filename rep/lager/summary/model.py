"""What went wrong, as findings. Times are nanoseconds since the Unix epoch."""

from typing import Literal, NamedTuple

import msgspec

from rep.lager.cells import LoggedCell
from rep.lager.record import Place

Severity = Literal["critical", "error", "warning", "notice"]
Kind = Literal[
    "silent",
    "bbs-outage",
    "unhealthy",
    "agent-failure",
    "lost-presence",
    "evacuation-timeout",
    "unclean-restart",
    "failed-creates",
    "crash",
    "failed-task",
    "lost",
    "rejected-task",
    "not-started",
    "refused",
    "interrupted",
    "unknown",
    "error",
    "evacuation",
    "restart",
    "shutdown",
]

SEVERITIES: dict[Kind, Severity] = {
    "silent": "critical",
    "bbs-outage": "critical",
    "unhealthy": "critical",
    "agent-failure": "critical",
    "lost-presence": "critical",
    "evacuation-timeout": "error",
    "unclean-restart": "error",
    "failed-creates": "error",
    "crash": "error",
    "failed-task": "error",
    "lost": "error",
    "rejected-task": "error",
    "not-started": "warning",
    "refused": "warning",
    "interrupted": "warning",
    "unknown": "warning",
    "error": "warning",
    "evacuation": "notice",
    "restart": "notice",
    "shutdown": "notice",
}
"""Every kind of finding, worst first."""


class Occurrence(NamedTuple):
    """One thing that went wrong, on one cell."""

    kind: Kind
    cell: LoggedCell
    place: Place
    """The line to look at. It began then."""
    cause: str = ""
    until_ns: int | None = None
    """When it ended, if it lasted."""
    ongoing: bool = False
    guid: str = ""
    app: str = ""
    message: str = ""
    cell_id: str = ""


class Period(msgspec.Struct, gc=False):
    """When a finding occurred: once, or several times close together."""

    from_ns: int
    until_ns: int
    count: int = 1


class Finding(msgspec.Struct, kw_only=True):
    """The occurrences that share a kind, a subject and a cause."""

    kind: Kind
    severity: Severity
    title: str = ""
    subject: str
    """The process guid of an app that crashed or did not start, or an error's message."""
    cause: str
    count: int = 0
    first_ns: int
    last_ns: int
    longest_ns: int = 0
    """How long the longest occurrence lasted."""
    ongoing: bool = False
    """The log does not show its end."""
    cells: list[str] = []
    apps: list[str] = []
    guids: list[str] = []
    file: str
    line: int
    periods: list[Period] = []


class Summary(msgspec.Struct, kw_only=True):
    """All that `rep lager summary` reports."""

    from_ns: int
    until_ns: int
    files: list[str]
    lines: int
    cells: list[str]
    containers: dict[str, int]
    """How many had each outcome."""
    findings: list[Finding]
    notes: list[str]
    """What the logs do not allow the summary to see."""
    bucket_ns: int
    failures: dict[int, int]
    """How many containers failed in each `bucket_ns`, by the bucket's start."""
