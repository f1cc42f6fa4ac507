"""Judges the order of lines within one piece of work: a request, an operation, a tick.

The earlier line of an edge leaves a mark, and the later one looks for it. Marks are counted, so
any interleaving of correct sessions is correct, even where their ids collide. A line that finds
no mark leaves a debt, and what becomes of the debt tells the three cases apart: paid late, the
lines are out of order; never paid, a start is missing, or else lies outside the file.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from rep.lager.check.catalogue import Edge, Message, Session
from rep.lager.check.notation import Condition, select
from rep.lager.check.report import Findings
from rep.lager.check.values import Record, is_masked
from rep.lager.check.writer import Writer

# Marks in each of two generations. Work that is idle for longer is forgotten.
GENERATION = 200_000
_MAX_PAID = 64

_Place = tuple[int, str]
"""An edge's number, and the id of the session that declares it."""


class Link(NamedTuple):
    """One end of an edge."""

    number: int
    edge: Edge
    relation: str
    is_earlier: bool
    group: int
    action: str
    condition: Condition | None


class Role(NamedTuple):
    """A message's part in the order."""

    work: Session
    group: int
    opens: bool
    repeats: bool
    links: tuple[Link, ...]


class _Debt(NamedTuple):
    line: int
    link: Link
    whole: bool
    """The work's first line had been seen."""
    repeats: bool


class _Work(Struct, gc=False):
    run: int
    named: bool
    """It has a guid, or another identity beside its session id."""
    opened: int = 0
    reopened: int = -1
    """How often it was opened again in this run; -1 before the first time."""
    marks: dict[_Place, int] = {}
    spans: dict[_Place, tuple[int, Link]] = {}
    """The lines that are still owed a closing one."""
    passed: dict[_Place, tuple[int, Link]] = {}
    """The lines after which others may no longer come."""
    debts: dict[_Place, _Debt] = {}
    paid: tuple[_Place, ...] = ()
    faults: dict[int, tuple[str, str]] = {}

    def __len__(self) -> int:
        return len(self.marks) + len(self.passed) + len(self.debts) + len(self.faults)


class Order:
    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self._numbers: dict[tuple[Session, int], int] = {}
        self._young: dict[tuple[Writer, Session, str, int], _Work] = {}
        self._old: dict[tuple[Writer, Session, str, int], _Work] = {}
        self._weight = 0
        self._has_forgotten = False

    def role_of(self, message: Message) -> Role | None:
        """Error lines have none: at `log_level` error they are all that there is."""
        sessions = _work_sessions(message.session)
        links = [link for session in sessions for link in self._links(session, message)]
        if message.level != "info" or not links:
            return None
        work = sessions[0]
        opens = message.name == work.prefix + work.edges[0].earlier
        repeats = any(each.table.repeats for each in sessions)
        return Role(work, _group(work, message), opens, repeats, tuple(links))

    def place(
        self, line: int, writer: Writer, role: Role, ids: re.Match[str], data: Record
    ) -> None:
        """`ids` has a group for the line's session id, then one for each ancestor's."""
        session, group, opens, repeats, links = role
        name = data.get(session.table.identity)
        identity = 0 if name is None or is_masked(name) else hash(str(name))
        key = (writer, session, ids[group], identity)
        if (work := self._young.get(key)) is None:
            work = self._young[key] = self._recall(key)
        if work.run != writer.run:
            self._settle(writer, work)
        if opens:
            work.opened += 1
            work.reopened += 1
            if work.reopened and not (work.named or repeats):
                writer.merged = True
        marks = work.marks
        for link in links:
            number, edge, relation, is_earlier, group, _, condition = link
            if condition and not condition.holds(data):
                continue
            place = (number, ids[group])
            if relation == "precedes":
                if not is_earlier:
                    work.passed.setdefault(place, (line, link))
                elif passed := work.passed.get(place):
                    _out_of_order(work, *passed, line, link)
            elif is_earlier:
                if work.debts and self._pay(writer, work, place, line, link):
                    continue
                marks[place] = marks.get(place, 0) + 1
                if edge.closes:
                    work.spans[place] = (line, link)
            elif not (count := marks.get(place)):
                work.debts.setdefault(place, _Debt(line, link, work.opened > 0, repeats))
            elif relation == "sequence":
                if count > 1:
                    marks[place] = count - 1
                else:
                    del marks[place]
                if edge.closes:
                    work.spans.pop(place, None)
        self._weight += len(links)
        if self._weight > GENERATION:
            self._age()

    def finish(self) -> None:
        for (writer, *_), work in (*self._old.items(), *self._young.items()):
            # What a restart cut short has ended, and in the file.
            if work.run == writer.run and work.spans and not work.debts:
                line, link = min(work.spans.values())
                if link.number not in writer.lost:
                    expected = f"{link.edge.later} after {link.action}"
                    self._findings.add(line, "ends-outside", expected, "the end of the file")
            self._settle(writer, work)

    def _links(self, session: Session, message: Message) -> Iterator[Link]:
        action = message.name.removeprefix(session.prefix)
        for index, edge in enumerate(session.edges):
            earlier, later = select(edge.earlier, action), select(edge.later, action)
            if earlier and later:  # A wildcard has caught the line at the edge's other end.
                earlier, later = (None, later) if "*" in edge.earlier else (earlier, None)
            if condition := earlier or later:
                number = self._numbers.setdefault((session, index), len(self._numbers))
                group = _group(session, message)
                test = condition if condition.key else None
                yield Link(number, edge, edge.relation, bool(earlier), group, action, test)

    def _pay(self, writer: Writer, work: _Work, place: _Place, line: int, link: Link) -> bool:
        """Whether the line is used up by an earlier one that it should have preceded."""
        if (debt := work.debts.get(place)) is None:
            return False
        # In an excerpt, a line that may come many times may also have come before the file.
        if debt.repeats:
            if not (debt.whole if work.named else writer.run and not self._has_forgotten):
                return False
        elif link.relation == "requires" and not work.opened:
            return False
        del work.debts[place]
        work.paid = (*work.paid[-_MAX_PAID:], place)
        _out_of_order(work, debt.line, debt.link, line, link)
        return link.relation == "sequence"

    def _settle(self, writer: Writer, work: _Work) -> None:
        """Reports what the work has gathered. Its marks stay, for a cell that has not restarted."""
        if work.debts or work.faults:
            self._report(writer, work)
        work.run, work.reopened, work.paid = writer.run, -1, ()
        work.spans, work.passed, work.debts, work.faults = {}, {}, {}, {}

    def _report(self, writer: Writer, work: _Work) -> None:
        errors = {line: ("order", *texts) for line, texts in work.faults.items()}
        outside = self._has_forgotten
        for line, link, whole, _ in work.debts.values():
            if link.number in writer.lost:
                continue
            expected = f"{link.edge.earlier.replace(' | ', ' or ')} before {link.action}"
            if whole:
                errors.setdefault(line, ("missing-start", expected, "none"))
            elif not outside:
                outside = True
                self._findings.add(line, "starts-outside", expected, "none in this file")
        if (work.named and work.reopened > 0) or _holds_two_cells(work):
            writer.merged = True
            return
        for line, error in errors.items():
            if work.named and work.opened <= 1:
                self._findings.add(line, *error)
            else:
                self._findings.hold(writer.is_one_cell, line, *error)

    def _recall(self, key: tuple[Writer, Session, str, int]) -> _Work:
        writer, _, _, identity = key
        work = self._old.pop(key, None)
        if work is not None and len(work) > GENERATION // 10:
            self._settle(writer, work)
            self._has_forgotten, work = True, None
        if work is None:
            work = _Work(writer.run, named=identity != 0)
        self._weight += len(work) + 4
        return work

    def _age(self) -> None:
        for (writer, *_), work in self._old.items():
            if work.debts or work.faults:
                self._report(writer, work)
        self._has_forgotten |= bool(self._old)
        self._old, self._young, self._weight = self._young, {}, 0


def _work_sessions(session: Session) -> list[Session]:
    """From the session at which a line's piece of work starts, down to the line's own."""
    sessions: list[Session] = []
    for each in session.lineage():
        if each.table.identity or (sessions and sessions[-1].table.lifelong):
            sessions = []
        if sessions or each.edges:
            sessions.append(each)
    return sessions


def _holds_two_cells(work: _Work) -> bool:
    """Whether one cell's work began before the file, and another's has the same id.

    Then the first's lines seem early, and the second's seem to lack the starts that paid for them.
    """
    return any(
        place in work.paid or (work.opened and not debt.whole)
        for place, debt in work.debts.items()
        if not debt.repeats
    )


def _group(ancestor: Session, message: Message) -> int:
    return len(message.session.numbers) - len(ancestor.numbers) + 1


def _out_of_order(work: _Work, early_line: int, early: Link, late_line: int, late: Link) -> None:
    texts = f"{late.action} before {early.action}", f"it later, on line {late_line}"
    work.faults.setdefault(early_line, texts)
