"""The words and rows that the terminal and the page share."""

from collections.abc import Iterator
from datetime import UTC, datetime

from rep.base.text import one_line
from rep.lager.timeline.model import Container, Phase

_MINOR = ("prepare", "configure", "queue", "fetch", "unpack")
_SHORTEST_NS = 999_500  # Anything less is shown as "<1 ms".


def duration(ns: int) -> str:
    """Formats a duration to about three digits, as in `2.10 s` or `3m 05s`."""
    seconds = round(ns / 1e9)
    if ns < _SHORTEST_NS:
        return "<1 ms"
    if ns < 999_500_000:
        return f"{ns / 1e6:.0f} ms"
    if ns < 99_950_000_000:
        return f"{ns / 1e9:.{2 if ns < 9_995_000_000 else 1}f} s"
    if seconds < 3600:
        return f"{seconds // 60}m {seconds % 60:02}s"
    if seconds < 100 * 3600:
        return f"{seconds // 3600}h {seconds // 60 % 60:02}m"
    return f"{seconds // 86400}d {seconds // 3600 % 24:02}h"


def size(bytes_: int) -> str:
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if scale <= bytes_ < 2**64:
            return f"{bytes_ / scale:.1f} {unit}"
    return f"{bytes_} B"


def moment(ns: int) -> str:
    return f"{datetime.fromtimestamp(ns // 10**9, UTC):%F %T}.{ns // 10**6 % 1000:03} UTC"


def kind(container: Container) -> str:
    return "LRP" if container.kind == "lrp" else container.kind


def instance(container: Container) -> str:
    """Names an LRP's instance, as in `process web, index 0`. Empty for a task."""
    index = "" if container.index is None else f", index {container.index}"
    return container.process_guid and f"process {one_line(container.process_guid)}{index}"


def status(container: Container) -> str:
    """Says how a container fared: `completed in 20.3 s`, or `up in 2.10 s, then stopped`."""
    reason = f": {one_line(container.reason)}" if container.reason else ""
    outcome = "outcome unknown" if container.outcome == "unknown" else container.outcome
    ending = outcome + reason
    if not container.start_seen:
        return f"{ending}; it began before the log does"
    wait = duration(container.wait_ns)
    if container.kind == "lrp" and container.ready_ns:
        return f"up in {wait}" + ("" if container.outcome == "running" else f", then {ending}")
    preposition = "in" if container.outcome == "completed" else "after"
    return f"{outcome} {preposition} {wait}{reason}"


def longest_phase(container: Container) -> str:
    """Names the phase that took longest, as in `longest: run action, 13.0 s (64%)`."""
    if not (phase := container.longest()) or not container.wait_ns:
        return ""
    share = min(1, phase.duration_ns / container.wait_ns)
    return f"longest: {label(phase)}, {took(phase)} ({share:.0%})"


def label(phase: Phase) -> str:
    return one_line(f"{phase.name} {phase.detail}".rstrip())


def took(phase: Phase) -> str:
    """Formats a phase's duration: `?` if its start is unseen, and with `≥` if its end is."""
    if not phase.start_seen:
        return "?"
    text = duration(phase.duration_ns)
    at_least = phase.outcome == "unfinished" and phase.duration_ns >= _SHORTEST_NS
    return f"≥{text}" if at_least else text


def shown_outcome(phase: Phase, container: Container) -> str:
    """Returns a phase's outcome, but `running` for an unfinished process of a healthy LRP."""
    alive = container.outcome == "running" and phase.name in ("run", "check")
    return "running" if alive and phase.outcome == "unfinished" else phase.outcome


def remark(phase: Phase, container: Container) -> str:
    """Returns the text beside a phase's bar: its repetitions, a bad outcome, and its note."""
    notes = [
        f"{phase.count:,} times" if phase.count > 1 else "",
        "" if phase.outcome == "ok" else shown_outcome(phase, container),
        one_line(phase.note),
    ]
    return ", ".join(filter(None, notes))


def rows(container: Container) -> Iterator[tuple[Phase, bool]]:
    """The phases worth a row, and whether each is part of the one above."""

    def matters(phase: Phase) -> bool:
        brief = phase.duration_ns < max(10**6, container.wait_ns / 100)
        return not (brief and phase.name in _MINOR and phase.outcome == "ok")

    for phase in filter(matters, container.phases):
        yield phase, False
        yield from ((part, True) for part in filter(matters, phase.parts))


def axis_ns(container: Container) -> int:
    """Returns how much of a life to draw. Days of running would squeeze its start into nothing."""
    life_ns = container.end_ns - container.start_ns
    outlives = container.start_seen and life_ns > 1.5 * container.wait_ns
    return max(1, round(1.1 * container.wait_ns) if outlives else life_ns)
