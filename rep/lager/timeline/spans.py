"""Which messages open and close which phases, in the vocabularies of 2016 and 2024.

A pattern matches the end of a message, from a dot on: the same steps log under several prefixes.
"""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple


@dataclass(frozen=True, slots=True, eq=False)
class Span:
    """A kind of phase, with the patterns of the messages that open, close, fail or stop it."""

    name: str
    opens: str = ""
    closes: str = ""
    fails: str = ""
    stops: str = ""
    detail: str = ""
    detail_key: str = ""
    """The data key that holds the detail, if it is not fixed."""
    part_of: "Span | None" = None
    per_session: bool = False
    """Several may be open at once, each in its own session."""
    decisive: bool = True
    """If it fails, the container has failed."""
    repeats: bool = False
    """May recur without end, so repetitions are merged into one phase."""


def _process(name: str, under: str, detail: str) -> Span:
    """Returns the span of a process that runs in a session that matches `under`."""
    step = f"(?:{under}).run-step"
    return Span(
        name,
        opens=f"{step}.running",
        closes=f"{step}.process-exit",
        fails=f"{step}.(?:failed-creating-process|running-error|(?:.+[.])?process-did-not-exit)",
        stops=f"{step}.cancelled-before-creating-process",
        detail=detail,
        per_session=True,
        decisive=name == "run",
        repeats=name == "check",
    )


def _download_part(name: str, opens: str, closes: str, fails: str = "") -> Span:
    patterns = [f"download-step.{action}" if action else "" for action in (opens, closes, fails)]
    return Span(name, patterns[0], patterns[1], patterns[2], part_of=DOWNLOAD, per_session=True)


RESERVE = Span(
    "reserve",
    closes="running-container",
    fails="failed-(?:starting-task|fetching-task|to-fetch-desired|to-construct-run-request)",
    stops="deleting-container",
    repeats=True,
)
PREPARE = Span(
    "prepare",
    opens="containerstore-create.starting",
    closes="creating-container-in-garden",
    fails="failed-fetching-cache-dependency|failed-to-mount-volume|failed-to-create-container",
    detail="cached dependencies",
)
DOWNLOAD = Span(
    "download",
    opens="download-step.acquiring-limiter",
    closes="download-step.stream-in-complete",
    fails="download-step.(?:parse-request-uri-error|fetch-failed|stream-in-failed)",
    detail_key="to",
    per_session=True,
)
ACTION = _process("run", "action", "action")
HEALTH = Span(
    "wait",
    closes="transitioned-to-healthy",
    fails="timed-out-before-healthy",
    detail="until healthy",
)
MONITOR_CHECK = _process("check", "monitor-run", "monitor")
STARTUP_CHECK = _process("check", "startup-check", "startup")
TASK_REPORT = Span(
    "report",
    opens="completing-task|failing-task|rejecting-task",
    closes="succeeded-(?:completing|failing)-task|task-processor.deleting-container",
    fails="failed-(?:completing|failing|rejecting)-task",
    decisive=False,
    repeats=True,
)
LRP_REPORT = Span(
    "report",
    opens="bbs-start-actual-lrp|bbs-evacuate-running-actual-lrp",
    closes="executing-container-operation.finished",
    fails="process-running-container.do-request.failed-doing-request"
    "|failed-to-evacuate-running-actual-lrp",
    decisive=False,
    repeats=True,
)
DESTROY = Span(
    "destroy",
    opens="containerstore.destroy.starting",
    closes="containerstore.destroy.complete",
    fails="containerstore.destroy.failed-to-destroy-container",
    per_session=True,
    decisive=False,
    repeats=True,
)

SPANS = (
    RESERVE,
    PREPARE,
    Span(
        "download",
        opens="node-create.downloader.download.starting",
        closes="node-create.downloader.download.completed",
        fails="node-create.downloader.download.download-failed",
        detail_key="host",
        part_of=PREPARE,
        per_session=True,
    ),
    Span(
        "create",
        opens="creating-container-in-garden",
        closes="created-container-in-garden",
        fails="failed-to-creat(?:e|ing)-container(?:-in-garden)?",
    ),
    Span(
        "configure",
        opens="created-container-in-garden",
        closes="containerstore-create.complete",
        fails="failed-to-create-container",
    ),
    DOWNLOAD,
    _download_part("queue", "acquiring-limiter", "acquired-limiter"),
    _download_part("fetch", "fetch-starting", "fetch-complete", "(?:fetch-failed|parse-.+-error)"),
    _download_part("unpack", "stream-in-starting", "stream-in-complete", "stream-in-failed"),
    _process("run", "setup", "setup"),
    _process("run", "node-run|post-setup", "post-setup hook"),
    _process("run", "sidecar", "sidecar"),
    ACTION,
    HEALTH,
    MONITOR_CHECK,
    STARTUP_CHECK,
    _process("check", "readiness-check", "readiness"),
    _process("check", "liveness-check", "liveness"),
    Span(
        "upload",
        opens="upload-step.upload-starting",
        closes="upload-step.upload-successful",
        fails="upload-step.failed-.+",
        detail_key="from",
        per_session=True,
    ),
    Span(
        "result",
        opens="fetching-container-result",
        closes="succeeded-fetching-container-result",
        fails="failed-fetching-container-result.*",
    ),
    TASK_REPORT,
    LRP_REPORT,
    DESTROY,
)

Event = Literal["boot", "operation", "reserved", "fail", "ignore-failure", "stop", "lost"]

# Messages about a container, or the cell, as a whole: the event, its pattern and a reason to show.
_EVENTS: tuple[tuple[Event, str, str], ...] = (
    ("boot", "executor-fetching-containers-to-destroy|wait-for-garden.ping-garden", ""),
    ("operation", "executing-container-operation.starting", ""),
    (
        "reserved",
        "starting-task|process-reserved-container.(?:running-container|failed-to-[^.]+)",
        "",
    ),
    ("reserved", "process-reserved-container.deleting-container", ""),
    ("fail", "timeout-step.timed-out", "timed out"),
    ("fail", "transitioned-to-unhealthy", "became unhealthy"),
    ("fail", "run-container.failed-[^.]+", "could not start"),
    ("ignore-failure", "try-step.failed", ""),
    ("stop", "cancel-task.deleting-container", "cancelled"),
    ("stop", "containerstore-stop.starting", "asked to stop"),
    ("stop", "evacuation-lrp-processor.+deleting-container", "evacuated"),
    ("stop", "evacuation-cleanup.delete-container.starting", "the cell shut down"),
    ("lost", "executor-destroyed-stray-container", "lost when the cell restarted"),
    ("lost", "expired-container|container-expired", "its reservation expired"),
    ("lost", "reaped-missing-container", "vanished from the runtime"),
)


class Meaning(NamedTuple):
    """What a message means for a container: an event, and the spans that it ends and begins."""

    event: Event | None
    reason: str
    ends: tuple[tuple[Span, Literal["ok", "failed", "stopped"]], ...]
    begins: tuple[Span, ...]


@lru_cache(maxsize=4096)
def meaning_of(message: str) -> Meaning | None:
    """Returns what a message means, or None for the many that start and end nothing."""

    def matches(pattern: str) -> bool:
        return bool(pattern and re.search(rf"\.(?:{pattern})$", message))

    event, reason = next(((e, r) for e, pattern, r in _EVENTS if matches(pattern)), (None, ""))
    ends: list[tuple[Span, Literal["ok", "failed", "stopped"]]] = []
    for span in SPANS:
        if matches(span.closes):
            ends.append((span, "ok"))
        elif matches(span.fails):
            ends.append((span, "failed"))
        elif matches(span.stops):
            ends.append((span, "stopped"))
    begins = tuple(span for span in SPANS if matches(span.opens))
    return Meaning(event, reason, tuple(ends), begins) if event or ends or begins else None
