"""Follows one run of one container through the records that name it."""

import msgspec

from rep.lager.record import Record
from rep.lager.subject import cell_of, process_guid_of
from rep.lager.timeline import spans
from rep.lager.timeline.model import Container, Outcome, Phase, PhaseOutcome
from rep.lager.timeline.spans import Meaning, Span
from rep.lager.timeline.wording import size

MAX_PHASES = 500
MAX_TEXT = 200
# Repetitions shown one by one before a container is ready. Afterwards, all are merged.
_REPEATS_SHOWN = 5
_SHOWN_WITHOUT_START = ("create", "download", "run", "upload")


class Tracker:
    """Builds one `Container` from its records: opens and closes phases, and finds the outcome."""

    def __init__(self, guid: str, origin: str, time_ns: int) -> None:
        self.container = Container(guid=guid, cell=origin, start_ns=time_ns, end_ns=time_ns)
        self.ended = False
        """Its container is gone, though a late operation may still name it."""
        self.past_reserve = False
        """Work on it has begun, so another reservation of its guid is a new container."""
        self.size = 0
        """How many phases it holds."""
        self._open: dict[tuple[Span, str], Phase] = {}
        self._previous: dict[Span, tuple[Phase, int]] = {}
        self._causes: list[tuple[Outcome, str]] = []
        self._healthy = False
        self._action_ns: int | None = None

    def reserve(self, time_ns: int, line: int) -> None:
        """Starts the container's first phase, its reservation."""
        if (spans.RESERVE, "") not in self._open:
            self._begin(spans.RESERVE, "", "", time_ns, line)
            self.container.start_seen = True

    def take(self, record: Record, meaning: Meaning) -> None:
        """Applies one record to the container."""
        if self.container.kind == "container":
            self._identify(record)
        for span, outcome in meaning.ends:
            self._close(span, outcome, record)
        for span in meaning.begins:
            self._start(span, record)
        match meaning.event:
            case "fail":
                self._add_cause("failed", meaning.reason)
            case "stop":
                self._add_cause("stopped", meaning.reason)
            case "ignore-failure" if self._causes and self._causes[-1][0] == "failed":
                self._causes.pop()
            case "lost" if not self.ended:
                self._add_cause("failed", meaning.reason)
                self._mark_ended(record.time_ns)

    def finish(self, last_line_ns: int) -> Container:
        """Returns the container. Open phases last until its end, or else its cell's last line."""
        container = self.container
        for phase in self._open.values():
            phase.end(container.end_ns if self.ended else last_line_ns, "unfinished")
        container.phases.sort(key=lambda phase: phase.start_ns)
        container.start_ns = min([container.start_ns, *(p.start_ns for p in container.phases)])
        container.end_ns = max([container.end_ns, *(p.end_ns for p in container.phases)])
        # The first cause stands: what follows it is mostly its consequence.
        container.outcome, container.reason = (self._causes or [self._default_outcome()])[0]
        return container

    def _identify(self, record: Record) -> None:
        container = self.container
        if ".task-processor." in record.message or ".cancel-task." in record.message:
            container.kind = "task"
        elif process_guid := process_guid_of(record):
            container.kind, container.process_guid = "lrp", process_guid[:MAX_TEXT]
            container.cell = container.cell or cell_of(record)[:MAX_TEXT]

    def _start(self, span: Span, record: Record) -> None:
        if span is spans.DESTROY:
            if self.ended:
                return  # The second attempt, after a cancellation, finds nothing.
            self._abandon_health(record.time_ns)
        elif span.name == "result":
            self._causes.clear()  # Only a task that succeeded is asked for one.
        elif span is spans.ACTION:
            self._action_ns = record.time_ns
        elif span in (spans.MONITOR_CHECK, spans.STARTUP_CHECK):
            self._await_health(record)
        if not span.repeats:
            self.past_reserve = True
        detail = str(record.data.get(span.detail_key, span.detail))[:MAX_TEXT]
        session = record.session if span.per_session else ""
        self._begin(span, session, detail, record.time_ns, record.line)

    def _await_health(self, record: Record) -> None:
        """Opens the wait for health at the first check. It dates from the action's start."""
        if self._action_ns and not self._healthy and (spans.HEALTH, "") not in self._open:
            self._begin(spans.HEALTH, "", spans.HEALTH.detail, self._action_ns, record.line)

    def _abandon_health(self, time_ns: int) -> None:
        if phase := self._open.pop((spans.HEALTH, ""), None):
            phase.end(time_ns, "stopped")

    def _begin(self, span: Span, session: str, detail: str, time_ns: int, line: int) -> None:
        phase = Phase(name=span.name, detail=detail, line=line, start_ns=time_ns, end_ns=time_ns)
        if self.size >= MAX_PHASES and span is not spans.DESTROY:
            self.container.phases_left_out += 1
        elif span.part_of is None:
            self.container.phases.append(phase)
            self.size += 1
        elif whole := self._open.get((span.part_of, session if span.part_of.per_session else "")):
            whole.parts.append(phase)
            self.size += 1
        if len(self._open) < MAX_PHASES:
            self._open[span, session] = phase

    def _close(self, span: Span, outcome: PhaseOutcome, record: Record) -> None:
        session = record.session if span.per_session else ""
        outcome, note = _ending(outcome, record)
        if (span, session) not in self._open and self._lacks_start(span, outcome):
            detail = str(record.data.get(span.detail_key, span.detail))[:MAX_TEXT]
            self._begin(span, session, detail, record.time_ns, record.line)
            if phase := self._open.get((span, session)):
                phase.start_seen = False
        if span is spans.HEALTH and outcome == "ok":
            self._healthy = True
        if not (phase := self._open.pop((span, session), None)):
            return
        phase.end(record.time_ns, outcome)
        phase.note = note or phase.note
        if span.name == "fetch" and (whole := self._open.get((spans.DOWNLOAD, session))):
            whole.note, phase.note = phase.note, ""
        self._update_container(span, phase)
        if span.repeats:
            self._fold(span, phase)

    def _lacks_start(self, span: Span, outcome: PhaseOutcome) -> bool:
        """Whether to show a phase of which only the end is seen: an excerpt may begin anywhere."""
        if self.container.start_seen or span.part_of:
            return False
        if span.name == "create":  # Its message of failure is shared, and repeated.
            return outcome == "ok"
        return span.name in _SHOWN_WITHOUT_START

    def _update_container(self, span: Span, phase: Phase) -> None:
        """Records what a phase that has just ended means for the container as a whole."""
        if phase.outcome == "failed" and span.decisive and not span.part_of:
            self._add_cause("failed", f"{span.name}: {phase.note}")
        if span is spans.RESERVE and phase.outcome == "ok":
            self._causes.clear()  # An earlier attempt may have found the BBS away.
        elif span is spans.RESERVE and phase.outcome == "stopped":
            self._add_cause("stopped", "the BBS did not grant it")
        elif span is spans.ACTION and phase.outcome != "ok":
            self._abandon_health(phase.end_ns)
        elif span in (spans.TASK_REPORT, spans.LRP_REPORT) and phase.outcome == "ok":
            self.container.ready_ns = self.container.ready_ns or phase.end_ns
        elif span is spans.DESTROY and phase.outcome == "ok":
            self._mark_ended(phase.end_ns)

    def _fold(self, span: Span, phase: Phase) -> None:
        """Adds a phase to the last of its kind, if they ended alike and enough have been shown."""
        previous, shown = self._previous.get(span, (None, 0))
        settled_ns = self.container.ready_ns or (None if self.container.start_seen else 0)
        if (
            previous
            and (previous.outcome, previous.note) == (phase.outcome, phase.note)
            and (
                shown >= _REPEATS_SHOWN
                or (settled_ns is not None and previous.start_ns > settled_ns)
            )
            and self._remove(phase)
        ):
            previous.count += 1
            previous.duration_ns += phase.duration_ns
            previous.end_ns = max(previous.end_ns, phase.end_ns)
        else:
            self._previous[span] = (phase, shown + 1)

    def _remove(self, phase: Phase) -> bool:
        phases = self.container.phases
        for index in reversed(range(len(phases))):
            if phases[index] is phase:
                del phases[index]
                self.size -= 1
                return True
        return False

    def _add_cause(self, outcome: Outcome, reason: str) -> None:
        if len(self._causes) < MAX_PHASES:
            self._causes.append((outcome, reason))

    def _mark_ended(self, time_ns: int) -> None:
        self.ended = True
        self.container.end_ns = max(self.container.end_ns, time_ns)

    def _default_outcome(self) -> tuple[Outcome, str]:
        """Infers the outcome and its reason, where no record gave a cause."""
        container = self.container
        runs = {phase.outcome for phase in container.phases if phase.name == "run"}
        if container.kind == "task" and container.ready_ns and "stopped" not in runs:
            return "completed", ""
        report, _ = self._previous.get(spans.TASK_REPORT, (None, 0))
        if self.ended and report and report.outcome == "failed":
            return "failed", f"report: {report.note}"
        if self.ended and container.kind == "lrp" and runs == {"ok"}:
            return "failed", "its process exited"
        if self.ended:
            return "stopped", ""
        checked = self._healthy or (not container.start_seen and self._action_ns is None)
        if container.kind == "lrp" and (container.ready_ns or checked):
            return "running", ""
        return "unfinished", ""


def _ending(outcome: PhaseOutcome, record: Record) -> tuple[PhaseOutcome, str]:
    """Returns a phase's outcome and note, from its closing line's error, exit status or size."""
    data = record.data
    if outcome == "failed":
        error = data.get("error") or data.get("step-error")
        action = record.message.rpartition(".")[2].replace("-", " ")
        return outcome, str(action if error in (None, "", "EOF") else error)[:MAX_TEXT]
    if (status := _as_int(data.get("exitStatus"))) is not None:
        if data.get("cancelled") is True:
            return "stopped", f"exit {status}"
        return ("failed", f"exit {status}") if status else ("ok", "")
    if (
        record.message.endswith(".fetch-complete")
        and (bytes_ := _as_int(data.get("size"))) is not None
    ):
        return outcome, size(bytes_) if bytes_ else "from the cache"
    return outcome, ""


def _as_int(value: object) -> int | None:
    """Reads an integer leniently, because log pipelines turn exit status 1 into "1" or 1.0."""
    try:
        return None if value is None else msgspec.convert(value, int, strict=False)
    except msgspec.ValidationError:
        return None
