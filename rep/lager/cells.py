"""What a log shows of a cell as a whole: its id, and when it started, exited and was silent."""

import re
from collections import deque
from functools import lru_cache
from typing import Literal, NamedTuple

from rep.lager.logger import Level
from rep.lager.record import Place, Record
from rep.lager.subject import cell_of
from rep.model.duration import parse_duration

SILENCE_NS = 75 * 10**9
"""A live cell logs a sync every 30 s, so after this long it has missed two."""

_FATAL = Level.FATAL  # Looking up an enum's member is slow.
BEFORE_PING = "garden-healthcheck-rootfs"
"""An agent's first line in 2026. In earlier years it begins with its ping of the runtime."""

_MAX_IDS = 1000
_MAX_BREAKS = 1000

Sign = Literal["boot", "started", "exited", "timer"]
Exit = Literal["", "clean", "failure"]

_SIGNS: dict[Sign, re.Pattern[str]] = {
    "boot": re.compile(rf"{BEFORE_PING}|wait-for-garden\.ping-garden"),
    "started": re.compile("started"),
    "exited": re.compile("exited|exited-with-failure"),
    "timer": re.compile(r"running-bulker\.(?:sync\.)?starting"),
}


class Break(NamedTuple):
    """A time in which a cell logged nothing: from its `last` line to its `next`."""

    last: Place
    next: Place
    restarted: bool
    exit: Exit
    """How the agent had exited before it, if the log says."""


@lru_cache(maxsize=4096)
def sign_of(name: str) -> Sign | None:
    """Returns what a message, without its source, says of the agent's own life."""
    return next((sign for sign, pattern in _SIGNS.items() if pattern.fullmatch(name)), None)


class LoggedCell:
    """The writer of the lines that share a prefix or, if they have none, a file."""

    def __init__(self, origin: str, file_label: str) -> None:
        self.origin = origin
        self.file_label = file_label
        self.ids: dict[str, None] = {}
        """The cell ids on its lines. With several, it is cells that nothing tells apart."""
        self.first: Place | None = None
        self.last = Place(0, "", 0)
        self.boots = 0
        self.exit: Exit = ""
        """How the agent exited, if it has not started again."""
        self.breaks: deque[Break] = deque(maxlen=_MAX_BREAKS)
        self.missed: Place | None = None
        """The latest line in which the BBS says that this cell has disappeared."""
        self._boot_id: object = None
        self._patience_ns = 0

    @property
    def name(self) -> str:
        """Its cell id if the log has it, or else its prefix or its file's name."""
        return next(iter(self.ids)) if len(self.ids) == 1 else self.origin or self.file_label

    @property
    def is_several(self) -> bool:
        return len(self.ids) > 1

    @property
    def has_timer(self) -> bool:
        """Whether its log has lines that come even when it is idle."""
        return self._patience_ns > 0

    def is_called(self, name: str) -> bool:
        """Whether `name` is its id, its file's name, its prefix, or a part of the prefix."""
        return name in (self.name, self.origin or self.file_label, *re.split("[ /]", self.origin))

    def is_silent(self, now_ns: int) -> bool:
        """Whether it has died by now, as far as a log can tell."""
        if self.missed and self.missed.time_ns > self.last.time_ns:
            return True
        return self.is_silence(now_ns - self.last.time_ns)

    def is_silence(self, gap_ns: int) -> bool:
        """Whether it would have logged something in so long a time, if it had been alive."""
        # Without a timer's lines, this is an excerpt or a log of errors, where gaps are usual.
        return 0 < self._patience_ns < gap_ns

    def observe(self, record: Record, file: str, sign: Sign | None) -> None:
        """Takes note of one of its lines, which has this `sign_of`."""
        time_ns, last = record.time_ns, self.last
        here = Place(time_ns, file, record.line)
        if "lrp-instance-key" in record.data or "cell-id" in record.data:
            cell_id = cell_of(record)
            if cell_id and cell_id not in self.ids:
                self._learn(cell_id)
        restarted = sign == "boot" and self._is_new_boot(record)
        if self.first is None:
            self.first = here
        elif restarted or (0 < self._patience_ns < time_ns - last.time_ns and not self.exit):
            self.breaks.append(Break(last, here, restarted, self.exit))
        if restarted:
            self.boots, self.exit = self.boots + 1, ""
        if time_ns >= last.time_ns:
            self.last = here
        if sign == "exited" or record.level == _FATAL:
            self.exit = "clean" if record.level < Level.ERROR else "failure"
        elif sign == "started":
            self.exit, self._boot_id = "", None
        elif sign == "timer":
            self._patience_ns = max(self._patience_ns, _patience_ns(record))

    def _is_new_boot(self, record: Record) -> bool:
        """An agent that waits for its runtime repeats its ping, with the same start time."""
        if record.name == BEFORE_PING:
            self._boot_id = BEFORE_PING
            return True
        earlier, self._boot_id = self._boot_id, record.data.get("initialTime:", record.time_ns)
        return earlier not in (self._boot_id, BEFORE_PING)

    def _learn(self, cell_id: str) -> None:
        if len(self.ids) < _MAX_IDS and not cell_id.endswith(("-(truncated)", "*REDACTED*")):
            self.ids[cell_id[:200]] = None


def _patience_ns(timer: Record) -> int:
    """How long a cell with this sync timer may be quiet."""
    interval = timer.data.get("interval")
    try:
        interval_s = parse_duration(interval) if isinstance(interval, str) else 0
    except ValueError:
        interval_s = 0
    return max(SILENCE_NS, round(2.5e9 * interval_s))
