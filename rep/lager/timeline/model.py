"""A container's life as a list of phases. Times are nanoseconds since the Unix epoch."""

from typing import Literal

import msgspec

PhaseOutcome = Literal["ok", "failed", "stopped", "unfinished", "unknown"]
Outcome = Literal["completed", "failed", "stopped", "running", "unfinished", "unknown"]


class Phase(msgspec.Struct, kw_only=True):
    """One timed step of a container's life, such as a download, or several repetitions of one."""

    name: str
    detail: str = ""
    line: int
    """The number of the log line at which it starts."""
    start_ns: int
    end_ns: int
    duration_ns: int = 0
    """If `count` is above 1, the sum of the repetitions."""
    count: int = 1
    outcome: PhaseOutcome = "unfinished"
    note: str = ""
    start_seen: bool = True
    parts: list["Phase"] = []

    def end(self, time_ns: int, outcome: PhaseOutcome) -> None:
        self.end_ns = max(time_ns, self.start_ns)  # Clocks are set back now and then.
        self.duration_ns = self.end_ns - self.start_ns
        self.outcome = outcome


class Container(msgspec.Struct, kw_only=True):
    """One life of a container, from its reservation to its removal. A guid may have several."""

    guid: str
    kind: Literal["task", "lrp", "container"] = "container"
    cell: str = ""
    process_guid: str = ""
    index: int | None = None
    file: str = ""
    """The file that holds its first line."""
    trace_ids: list[str] = []
    """Those of the requests that reserved, stopped or cancelled it."""
    outcome: Outcome = "unfinished"
    reason: str = ""
    start_seen: bool = False
    """Whether the log holds its reservation."""
    start_ns: int
    ready_ns: int | None = None
    """When the BBS learnt a task's result, or that an LRP was up."""
    end_ns: int
    phases: list[Phase] = []
    phases_left_out: int = 0

    @property
    def wait_ns(self) -> int:
        """How long whoever asked for it had to wait."""
        return max(0, (self.ready_ns or self.end_ns) - self.start_ns)

    @property
    def is_routine(self) -> bool:
        """Whether it started before the log did, and only went on being healthy."""
        return self.outcome == "running" and not self.start_seen and not self.awaited()

    def awaited(self) -> list[Phase]:
        """The phases that somebody waited for: not an LRP's own processes, nor the clean-up."""
        # An LRP's processes do count if it never came up and no health check says why.
        skip_processes = self.kind == "lrp" and (
            self.ready_ns or not self.start_seen or any(p.name == "wait" for p in self.phases)
        )
        return [
            phase
            for phase in self.phases
            if phase.start_seen
            and phase.start_ns < (self.ready_ns or self.end_ns)
            and phase.name not in ("check", "destroy")
            and not (skip_processes and phase.detail in ("action", "sidecar"))
            and not (self.kind == "lrp" and phase.name == "report" and not self.start_seen)
        ]

    def longest(self) -> Phase | None:
        return max(self.awaited(), key=lambda phase: phase.duration_ns, default=None)
