"""Follows a cell's troubles that have a start and an end, such as a time without the BBS."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from rep.lager.cells import LoggedCell
from rep.lager.record import Place, Record
from rep.lager.summary.model import Kind, Occurrence

MAX_CAUSE = 300


class _Spell(NamedTuple):
    """A kind of trouble, with the patterns of the messages that begin, explain and end it."""

    kind: Kind
    begins: str
    ends: str
    cause: str
    """What to say if no line gives an error."""
    explains: str = "$^"


_SPELLS = (
    _Spell(
        "bbs-outage",
        begins="do-request.failed-doing-request|failed-to-retrieve-(?:lrp-groups|lrps|tasks)",
        ends="succeeded-(?:getting-containers-lrps-and-tasks|starting-task|completing-task)"
        "|task-already-started|process-reserved-container.running-container",
        cause="",
    ),
    _Spell(
        "unhealthy",
        begins="set-state-unhealthy|failed-to-ping-garden|runtime-unavailable",
        ends="set-state-healthy|ping-garden-success|runtime-available",
        cause="its health check failed",
        explains="failed-(?:initial-)?health-?check(?:-timeout)?",
    ),
    _Spell("unhealthy", "store-unwritable", "store-writable", "its state cannot be written"),
    _Spell(
        "lost-presence",
        begins="locket-lock.lost-lock|heartbeat-lost-lock",
        ends="locket-lock.acquired-lock|maintainer.ready",
        cause="",
    ),
    _Spell(
        "evacuation",
        begins="running-evacuator.notified-of-evacuation",
        ends="running-evacuator.(?:evacuation-complete|finished|failed-to-evacuate-before-timeout)",
        cause="",
    ),
)


@lru_cache(maxsize=4096)
def roles_of(message: str) -> tuple[tuple[_Spell, str], ...]:
    """Returns the spells in which a message has a part, and whether it begins, explains or ends."""
    return tuple(
        (spell, role)
        for spell in _SPELLS
        for role in ("begins", "explains", "ends")
        if re.search(rf"\.(?:{getattr(spell, role)})$", message)
    )


def error_of(record: Record) -> str:
    error = record.data.get("error")
    return str(error)[:MAX_CAUSE] if error else ""


class Spells:
    """The troubles that cells are in."""

    def __init__(self) -> None:
        self._open: dict[tuple[LoggedCell, _Spell], Occurrence] = {}
        self._explanations: dict[tuple[LoggedCell, _Spell], str] = {}

    def take(self, record: Record, cell: LoggedCell, file: str) -> Iterator[Occurrence]:
        """Yields the spells that a line ends."""
        for spell, role in roles_of(record.message[-MAX_CAUSE:]):
            key = cell, spell
            if role == "explains":
                self._explanations[key] = error_of(record) or "its health check timed out"
            elif role == "begins" and key not in self._open:
                cause = error_of(record) or self._explanations.pop(key, spell.cause)
                place = Place(record.time_ns, file, record.line)
                self._open[key] = Occurrence(spell.kind, cell, place, cause)
            elif role == "ends" and (began := self._open.pop(key, None)):
                if record.message.endswith("before-timeout"):
                    began = began._replace(kind="evacuation-timeout")
                yield began._replace(until_ns=record.time_ns)
            elif role == "ends" and record.message.endswith("before-timeout"):
                yield Occurrence(
                    "evacuation-timeout", cell, Place(record.time_ns, file, record.line)
                )

    def lacks_bbs(self, cell: LoggedCell) -> bool:
        return (cell, _SPELLS[0]) in self._open

    def has_cause(self, cell: LoggedCell, error: str) -> bool:
        """Whether an error is that of a spell which the cell is in."""
        spells = (self._open.get((cell, spell)) for spell in _SPELLS)
        return any(error and spell and spell.cause == error for spell in spells)

    def cut_short(self, cell: LoggedCell, until_ns: int) -> Iterator[Occurrence]:
        """Ends a cell's spells, because its agent has ended."""
        for spell in _SPELLS:
            if began := self._open.pop((cell, spell), None):
                yield began._replace(until_ns=until_ns)

    def finish(self) -> Iterator[Occurrence]:
        """Yields the spells that have no end in the log."""
        for (cell, _), began in self._open.items():
            yield began._replace(until_ns=cell.last.time_ns, ongoing=not cell.exit)
