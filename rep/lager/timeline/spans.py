"""Which messages open and close which phases, in every vocabulary.

A pattern matches the end of a message, from a dot on: the same steps log under several prefixes.
"""

import re
from dataclasses import dataclass
from functools import cache, lru_cache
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
        stops=f"{step}.cancelled-before-(?:creating-process|process-creation-completed)",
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
SETUP = _process("run", "setup", "setup")
HOOK = _process("run", "node-run|node-resume|post-setup", "post-setup hook")
SIDECAR = _process("run", "sidecar", "sidecar")
ACTION = _process("run", "action", "action")
HEALTH = Span(
    "wait",
    closes="transitioned-to-healthy",
    fails="timed-out-before-healthy",
    detail="until healthy",
)
MONITOR_CHECK = _process("check", "monitor-run", "monitor")
STARTUP_CHECK = _process("check", "startup-check", "startup")
UPLOAD = Span(
    "upload",
    opens="upload-step.upload-starting",
    closes="upload-step.upload-successful",
    fails="upload-step.failed-.+",
    detail_key="from",
    per_session=True,
)
RESULT = Span(
    "result",
    opens="fetching-container-result",
    closes="succeeded-fetching-container-result",
    fails="failed-fetching-container-result.*",
)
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
    SETUP,
    HOOK,
    SIDECAR,
    ACTION,
    HEALTH,
    MONITOR_CHECK,
    STARTUP_CHECK,
    _process("check", "readiness-check", "readiness"),
    _process("check", "liveness-check", "liveness"),
    UPLOAD,
    RESULT,
    TASK_REPORT,
    LRP_REPORT,
    DESTROY,
)

STEPS = frozenset({DOWNLOAD, SETUP, HOOK, SIDECAR, ACTION, UPLOAD, RESULT})
"""The phases that must all be seen to pass, for a task to have succeeded."""
_OF_OUTCOME = STEPS | {RESERVE, TASK_REPORT, DESTROY}

Event = Literal[
    "operation",
    "reserved",
    "up",
    "readopted",
    "fail",
    "exit-error",
    "ignore-failure",
    "rejected",
    "stop",
    "shutdown",
    "lost",
    "missing",
]

# Messages about a container as a whole: the event, its pattern and a reason to show.
_EVENTS: tuple[tuple[Event, str, str], ...] = (
    ("operation", "executing-container-operation.starting", ""),
    (
        "reserved",
        "starting-task|process-reserved-container.(?:running-container|failed-to-[^.]+)",
        "",
    ),
    ("reserved", "process-reserved-container.deleting-container", ""),
    ("up", "transitioned-to-healthy|bbs-start-actual-lrp|bbs-evacuate-running-actual-lrp", ""),
    ("readopted", "readopt-container.readopting", ""),
    ("fail", "timeout-step.timed-out", "timed out"),
    ("fail", "transitioned-to-unhealthy", "became unhealthy"),
    ("fail", "(?:run|readopt)-container.failed-[^.]+", "could not start"),
    ("fail", "task-processor.failing-task", "reported as failed"),
    (
        "exit-error",
        "(?:action|setup|sidecar).run-step.run-step-failed-with-nonzero-status-code",
        "",
    ),
    ("rejected", "task-processor.rejecting-task", ""),
    ("ignore-failure", "try-step.failed", ""),
    ("stop", "cancel-task.deleting-container", "cancelled"),
    ("stop", "containerstore-stop.starting", "asked to stop"),
    ("stop", "evacuation-lrp-processor.+deleting-container", "evacuated"),
    ("shutdown", "evacuation-cleanup.(?:delete|stop)-container.starting", "the cell shut down"),
    ("lost", "executor-destroyed-stray-container", "lost when the cell restarted"),
    ("lost", "expired-container|container-expired", "its reservation expired"),
    ("lost", "reaped-missing-container", "vanished from the runtime"),
    ("missing", "residual-[a-z-]+-operation.failed-fetch-container", "the cell no longer has it"),
)


class Meaning(NamedTuple):
    """What a message means for a container: an event, and the spans that it ends and begins."""

    event: Event | None
    reason: str
    ends: tuple[tuple[Span, Literal["ok", "failed", "stopped"]], ...]
    begins: tuple[Span, ...]


@lru_cache(maxsize=4096)
def meaning_of(message: str, brief: bool = False) -> Meaning | None:
    """Returns what a message means, or None for the many that start and end nothing.

    If `brief`, it means only what bears on the container's outcome.
    """

    def matches(pattern: str) -> bool:
        return bool(pattern and _compiled(pattern).search(message))

    event, reason = next(((e, r) for e, pattern, r in _EVENTS if matches(pattern)), (None, ""))
    if brief and event == "operation":
        event = None
    ends: list[tuple[Span, Literal["ok", "failed", "stopped"]]] = []
    begins: list[Span] = []
    for span in SPANS:
        followed = not brief or span in _OF_OUTCOME
        if followed and matches(span.closes):
            ends.append((span, "ok"))
        elif (followed or span.decisive) and matches(span.fails):
            ends.append((span, "failed"))
        elif followed and matches(span.stops):
            ends.append((span, "stopped"))
        if followed and matches(span.opens):
            begins.append(span)
    return Meaning(event, reason, tuple(ends), tuple(begins)) if event or ends or begins else None


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"\.(?:{pattern})$")
