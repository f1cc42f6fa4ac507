"""Follows one run of one container through the records that name it."""

import msgspec

from rep.lager.record import Place, Record
from rep.lager.subject import cell_of, index_of, process_guid_of
from rep.lager.timeline import spans
from rep.lager.timeline.model import Container, Phase, PhaseOutcome
from rep.lager.timeline.outcome import Circumstance, Ending, Evidence
from rep.lager.timeline.spans import Meaning, Span
from rep.lager.timeline.wording import size

MAX_PHASES = 500
MAX_TEXT = 200
# Repetitions shown one by one before a container is ready. Afterwards, all are merged.
_REPEATS_SHOWN = 5
_MAX_TRACES = 8
_SHOWN_WITHOUT_START = ("create", "download", "run", "upload")


class Tracker:
    """Builds one `Container` from its records: opens and closes phases, and gathers evidence."""

    def __init__(self, guid: str, first: Place) -> None:
        time_ns, file = first.time_ns, first.file
        self.container = Container(guid=guid, file=file, start_ns=time_ns, end_ns=time_ns)
        self.evidence = Evidence(first)
        self.cell_id = ""
        self.ended = False
        """Its container is gone, though a late operation may still name it."""
        self.past_reserve = False
        """Work on it has begun, so another reservation of its guid is a new container."""
        self.size = 0
        """How many phases it holds."""
        self._open: dict[tuple[Span, str], Phase] = {}
        self._previous: dict[Span, tuple[Phase, int]] = {}
        self._healthy = False
        self._action_ns: int | None = None

    def reserve(self, operation: Place) -> None:
        """Starts the container's first phase, its reservation."""
        if (spans.RESERVE, "") not in self._open:
            self._begin(spans.RESERVE, "", "", operation.time_ns, operation.line)
            self.container.start_seen = True

    def add_trace(self, trace_id: str) -> None:
        known = self.container.trace_ids
        if trace_id and trace_id not in known and len(known) < _MAX_TRACES:
            known.append(trace_id)

    def awaits(self, meaning: Meaning) -> bool:
        """Whether a line with this meaning would end one of its phases."""
        return any(span is ended for span, _ in self._open for ended, _ in meaning.ends)

    def take(self, record: Record, meaning: Meaning, place: Place) -> None:
        """Applies one record to the container."""
        self.evidence.last = place
        if self.container.index is None and self.container.kind != "task":
            self._identify(record)
        unopened = []
        for span, outcome in meaning.ends:
            if not self._close(span, outcome, record):
                unopened.append((span, outcome))
        for span, outcome in unopened:
            self._fail_unopened(span, outcome, record)
        for span in meaning.begins:
            self._start(span, record)
        if meaning.event:
            self._apply(meaning, record)

    def finish(self, last_line_ns: int) -> Ending:
        """Completes the container. Open phases last until its end, or else its cell's last line."""
        container = self.container
        for phase in self._open.values():
            phase.end(container.end_ns if self.ended else last_line_ns, "unfinished")
        container.phases.sort(key=lambda phase: phase.start_ns)
        container.start_ns = min([container.start_ns, *(p.start_ns for p in container.phases)])
        container.end_ns = max([container.end_ns, *(p.end_ns for p in container.phases)])
        # An instance that began before the log, and is only checked, must have come up earlier.
        if container.kind == "lrp" and not container.start_seen and self._action_ns is None:
            self.evidence.is_up = True
        step_open = any(span in spans.STEPS for span, _ in self._open)
        return self.evidence.ending(container, removed=self.ended, step_open=step_open)

    def _apply(self, meaning: Meaning, record: Record) -> None:
        """Applies an event that concerns the whole container."""
        evidence, container = self.evidence, self.container
        settled = self.ended or (container.kind == "task" and container.ready_ns)
        match meaning.event:
            case "up":
                evidence.is_up, evidence.doubted = True, False
            case "readopted":  # Its steps are performed again, in new sessions.
                for key in [key for key in self._open if key[0] in spans.STEPS]:
                    self._open.pop(key).end(record.time_ns, "unfinished")
            case "fail":
                error = record.data.get("error")
                evidence.add("failed", meaning.reason + (f": {error}"[:MAX_TEXT] if error else ""))
            case "exit-error":
                self._explain_exit(record)
            case "ignore-failure":
                evidence.forgive()
            case "rejected":
                evidence.rejected = True
            case "stop" if not settled:
                evidence.add("stopped", meaning.reason)
            case "shutdown" if not settled:
                evidence.add("stopped", meaning.reason, "shutdown")
            case "lost" | "missing" if not self.ended:
                if not settled:
                    evidence.add("failed", meaning.reason, "lost")
                self._mark_ended(record.time_ns)

    def _explain_exit(self, record: Record) -> None:
        """Takes the error that follows `process-exit`. Only it says that memory ran out."""
        causes, error = self.evidence.causes, str(record.data.get("error") or "it failed")
        reason = f"run: {error[:MAX_TEXT].replace('Exit status', 'exit')}"
        if not causes:
            self.evidence.add("failed", reason)
        elif reason.startswith(causes[-1].reason) and not reason.endswith("…"):
            causes[-1] = causes[-1]._replace(reason=reason, place=self.evidence.last)

    def _identify(self, record: Record) -> None:
        container, message = self.container, record.message
        if ".task-processor." in message or ".cancel-task." in message:
            container.kind = "task"
        elif process_guid := process_guid_of(record):
            container.kind, container.process_guid = "lrp", process_guid[:MAX_TEXT]
            container.index = index_of(record)
            self.cell_id = cell_of(record)[:MAX_TEXT]
        elif "-lrp-processor." in message:
            container.kind = "lrp"

    def _start(self, span: Span, record: Record) -> None:
        if span is spans.DESTROY:
            if self.ended:
                return  # The second attempt, after a cancellation, finds nothing.
            self._abandon_health(record.time_ns)
        elif span is spans.RESULT and self.evidence.forgave:
            # One `try` may forgive several failures. Until 2024, only success has a result read.
            self.evidence.causes.clear()
        elif span is spans.ACTION:
            self._action_ns, self.evidence.exited = record.time_ns, None
        elif span in (spans.MONITOR_CHECK, spans.STARTUP_CHECK):
            self._await_health(record)
        if not span.repeats:
            self.past_reserve = True
        detail = str(record.data.get(span.detail_key, span.detail))[:MAX_TEXT]
        # A line that is cut has no session, and must not replace another that has none.
        session = (record.session or f"?{record.line}") if span.per_session else ""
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

    def _close(self, span: Span, outcome: PhaseOutcome, record: Record) -> bool:
        """Ends a phase. Returns whether there was one."""
        session = self._session_of(span, record) if span.per_session else ""
        if (span, session) not in self._open and self._lacks_start(span, outcome):
            detail = str(record.data.get(span.detail_key, span.detail))[:MAX_TEXT]
            self._begin(span, session, detail, record.time_ns, record.line)
            if phase := self._open.get((span, session)):
                phase.start_seen = False
        if span is spans.HEALTH and outcome == "ok":
            self._healthy = True
        if not (phase := self._open.pop((span, session), None)):
            return False
        outcome, note = _ending(outcome, record)
        phase.end(record.time_ns, outcome)
        phase.note = note or phase.note
        if span.name == "fetch" and (whole := self._open.get((spans.DOWNLOAD, session))):
            whole.note, phase.note = phase.note, ""
        self._update_container(span, phase, record)
        if span.repeats:
            self._fold(span, phase)
        return True

    def _session_of(self, span: Span, record: Record) -> str:
        """Returns the session of the phase that a line ends, even if a cut has taken it."""
        if (span, session := record.session) in self._open:
            return session
        sessions = (each for kind, each in self._open if kind is span)
        return next((each for each in sessions if not session or each[0] == "?"), session)

    def _fail_unopened(self, span: Span, outcome: PhaseOutcome, record: Record) -> None:
        """Takes a failure whose phase is not open, unless the container has a cause already."""
        if self.evidence.causes or not span.decisive or span.part_of or span is spans.RESERVE:
            return
        outcome, note = _ending(outcome, record)
        if outcome == "failed":
            self.evidence.add("failed", f"{span.name}: {note}", phase=span.name)

    def _lacks_start(self, span: Span, outcome: PhaseOutcome) -> bool:
        """Whether to show a phase of which only the end is seen: an excerpt may begin anywhere."""
        if self.container.start_seen or span.part_of:
            return False
        if span.name == "create":  # Its message of failure is shared, and repeated.
            return outcome == "ok"
        return span.name in _SHOWN_WITHOUT_START

    def _update_container(self, span: Span, phase: Phase, record: Record) -> None:
        """Records what a phase that has just ended means for the container as a whole."""
        evidence = self.evidence
        if phase.outcome == "failed" and span.decisive and not span.part_of:
            by_bbs = span is spans.RESERVE and not record.message.endswith("-run-request")
            circumstance: Circumstance = "not-started" if by_bbs else ""
            evidence.add("failed", f"{span.name}: {phase.note}", circumstance, span.name)
        if span in spans.STEPS:
            self._weigh_step(span, phase.outcome)
        if span is spans.RESERVE and phase.outcome == "ok":
            # An earlier attempt may have found the BBS away.
            evidence.causes = [each for each in evidence.causes if each.outcome != "failed"]
        elif span is spans.RESERVE and phase.outcome == "stopped":
            evidence.add("stopped", "the BBS did not grant it")
        elif span is spans.TASK_REPORT and phase.outcome == "failed":
            evidence.report_failure = Ending(
                "failed", f"report: {phase.note}", evidence.last, "lost"
            )
        elif span is spans.ACTION and phase.outcome != "ok":
            self._abandon_health(phase.end_ns)
        elif span in (spans.TASK_REPORT, spans.LRP_REPORT) and phase.outcome == "ok":
            self.container.ready_ns = self.container.ready_ns or phase.end_ns
        elif span is spans.DESTROY and phase.outcome == "ok":
            self._mark_ended(phase.end_ns)

    def _weigh_step(self, span: Span, outcome: PhaseOutcome) -> None:
        evidence = self.evidence
        if outcome == "unknown":
            evidence.doubted = True
        elif outcome == "stopped":
            evidence.step_stopped = True
        elif outcome == "ok" and span is not spans.RESULT:
            evidence.step_passed = True
            if span in (spans.ACTION, spans.SIDECAR):
                evidence.exited = evidence.last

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

    def _mark_ended(self, time_ns: int) -> None:
        self.ended = True
        self.container.end_ns = max(self.container.end_ns, time_ns)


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
    if record.message.endswith(".process-exit"):
        return ("stopped", "") if data.get("cancelled") is True else ("unknown", "the line is cut")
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
