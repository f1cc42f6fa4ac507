"""Judges the order of lines within one piece of work: a request, an operation, a tick.

An edge is a rule that one line comes before another. The earlier line leaves a mark, and the later
one looks for it. Marks are counted, so any interleaving of correct sessions is correct, even where
their ids collide. A line that finds no mark is kept as unmatched. If its earlier line comes after
all, the two are out of order. If it never comes, it is missing, or else lies before the file.

Most pieces of work are alike. So a short one's lines are only kept, as its history, and are judged
when it is forgotten, unless the same history has already been found faultless.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

from msgspec import Struct

from rep.lager.check.catalogue import Edge, Message, Session
from rep.lager.check.notation import Condition, select
from rep.lager.check.report import Findings
from rep.lager.check.writer import Writer

# The size of each of two generations of work, in marks. Work idle for both is forgotten.
GENERATION = 200_000
_MAX_INVERTED = 64

_MAX_HISTORY = 3 * 100
_MAX_FAULTLESS = 50_000

_Place = tuple[int, bytes]
"""An edge's number, and the id of the session that declares it, below that of its work."""
_Key = tuple[Writer, Session, bytes, int]
"""A piece of work: its writer, its kind, its session id, and the hash of its name or else 0."""
_History = list[Any]
"""The writer's `run`, and then for each line its number, its role and its id below the work's."""


class Link(NamedTuple):
    """One end of an edge: says that a message is its earlier or its later line."""

    number: int
    edge: Edge
    relation: str
    is_earlier: bool
    depth: int
    """How far below the work's session is the one that declares the edge."""
    action: str
    condition: Condition | None


@dataclass(frozen=True, eq=False, slots=True)
class Role:
    """A message's part in the order: the piece of work that it belongs to, and its links."""

    work: Session
    """The session at which its piece of work starts."""
    opens: bool
    """It is the work's first line."""
    repeats: bool
    links: tuple[Link, ...]


class _Unmatched(NamedTuple):
    """The later line of an edge, for which no earlier line has been seen."""

    line: int
    link: Link
    start_seen: bool
    """The work's first line had been seen."""
    repeats: bool


class _Work(Struct, gc=False):
    """What has been seen so far of one piece of work."""

    run: int
    """Its writer's `run` when it was last seen."""
    named: bool
    """It has a guid, or another identity beside its session id."""
    opened: int = 0
    reopened: int = -1
    """How often it was opened again in this run; -1 before the first time."""
    marks: dict[_Place, int] = {}
    """How many earlier lines of each edge are there for later ones to match."""
    spans: dict[_Place, tuple[int, Link]] = {}
    """The opening lines whose closing line has not come yet."""
    passed: dict[_Place, tuple[int, Link]] = {}
    """The lines after which others may no longer come."""
    unmatched: dict[_Place, _Unmatched] = {}
    inverted: tuple[_Place, ...] = ()
    """The latest edges whose earlier line came after the later one."""
    faults: dict[int, tuple[str, str]] = {}

    def __len__(self) -> int:
        return len(self.marks) + len(self.passed) + len(self.unmatched) + len(self.faults)


class Order:
    """Follows every piece of work in a log, in bounded memory, and reports lines out of order."""

    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self._numbers: dict[tuple[Session, int], int] = {}
        self._young: dict[_Key, _Work | _History] = {}
        self._old: dict[_Key, _Work | _History] = {}
        self._faultless: set[int] = set()
        """The hashes of the histories that have been judged, and left nothing open."""
        self._weight = 0
        self._has_forgotten = False

    def role_of(self, message: Message) -> Role | None:
        """Returns a message's role, if any. Errors have none: a log may hold nothing but errors."""
        sessions = _work_sessions(message.session)
        links = [
            link for at, each in enumerate(sessions) for link in self._links(each, at, message)
        ]
        if message.level != "info" or not links:
            return None
        work = sessions[0]
        opens = message.name == work.prefix + work.edges[0].earlier
        repeats = any(each.table.repeats for each in sessions)
        return Role(work, opens, repeats, tuple(links))

    def place(
        self, line: int, writer: Writer, role: Role, work_id: bytes, below: bytes, name: bytes
    ) -> None:
        """Adds a line to its piece of work.

        `work_id` and `below` make up its session id. `name` is the work's identity, if it has one.
        """
        key = (writer, role.work, work_id, hash(name))
        if (work := self._young.get(key)) is None:
            work = self._young[key] = self._recall(key)
        if (
            isinstance(work, list)
            and work[0] == writer.run
            and len(work) < _MAX_HISTORY
            and not role.repeats
        ):
            work += line, role, below
            self._weight += 2
        else:
            if isinstance(work, list):
                work = self._young[key] = self._replay(key, work)
            if work.run != writer.run:
                self._flush(writer, work)
            self._judge(writer, work, line, role, below)
            self._weight += len(role.links)
        if self._weight > GENERATION:
            self._age()

    def _judge(self, writer: Writer, work: _Work, line: int, role: Role, below: bytes) -> None:
        """Checks a line against each of its edges."""
        repeats, marks = role.repeats, work.marks
        if role.opens:
            work.opened += 1
            work.reopened += 1
            if work.reopened and not (work.named or repeats):
                writer.merged = True
        ids = list(accumulate(below.split(b"."), _child_id))
        for link in role.links:
            number, edge, relation, is_earlier, depth, _, _ = link
            place = (number, ids[depth])
            if relation == "precedes":
                if not is_earlier:
                    work.passed.setdefault(place, (line, link))
                elif passed := work.passed.get(place):
                    _out_of_order(work, *passed, line, link)
            elif is_earlier:
                if work.unmatched and self._match_late(work, place, line, link):
                    continue
                marks[place] = marks.get(place, 0) + 1
                if edge.closes:
                    work.spans[place] = (line, link)
            elif not (count := marks.get(place)):
                work.unmatched.setdefault(place, _Unmatched(line, link, work.opened > 0, repeats))
            elif relation == "sequence":
                if count > 1:
                    marks[place] = count - 1
                else:
                    del marks[place]
                if edge.closes:
                    work.spans.pop(place, None)

    def finish(self) -> None:
        """Reports what is still open or unmatched at the end of the file."""
        for writer, work in (*self._judged(self._old), *self._judged(self._young)):
            # Work that a restart cut short did end in the file, so it is not reported.
            if work.run == writer.run and work.spans and not work.unmatched:
                line, link = min(work.spans.values())
                if not writer.may_lack(link.number):
                    expected = f"{link.edge.later} after {link.action}"
                    self._findings.add(line, "ends-outside", expected, "the end of the file")
            self._flush(writer, work)

    def _judged(self, generation: dict[_Key, _Work | _History]) -> Iterator[tuple[Writer, _Work]]:
        """Yields a generation's work, but not that whose history is known to be faultless."""
        for key, work in generation.items():
            if isinstance(work, list):
                if (shape := hash((*work[2::3], *work[3::3]))) in self._faultless:
                    continue
                work = self._replay(key, work)
                if not (work.unmatched or work.faults or work.spans or work.reopened > 0):
                    if len(self._faultless) < _MAX_FAULTLESS:
                        self._faultless.add(shape)
                    continue
            yield key[0], work

    def _replay(self, key: _Key, history: _History) -> _Work:
        writer, _, _, identity = key
        work = _Work(history[0], named=identity != 0)
        for line, role, below in zip(history[1::3], history[2::3], history[3::3], strict=True):
            self._judge(writer, work, line, role, below)
        return work

    def _links(self, session: Session, depth: int, message: Message) -> Iterator[Link]:
        action = message.name.removeprefix(session.prefix)
        for index, edge in enumerate(session.edges):
            earlier, later = select(edge.earlier, action), select(edge.later, action)
            if earlier and later:  # A wildcard has caught the line at the edge's other end.
                earlier, later = (None, later) if "*" in edge.earlier else (earlier, None)
            if condition := earlier or later:
                number = self._numbers.setdefault((session, index), len(self._numbers))
                test = condition if condition.key else None
                yield Link(number, edge, edge.relation, bool(earlier), depth, action, test)

    def _match_late(self, work: _Work, place: _Place, line: int, link: Link) -> bool:
        """Records a fault if this line's later one came first. Returns whether that uses it up."""
        if (early := work.unmatched.get(place)) is None:
            return False
        # In an excerpt, a line that may come many times may also have come before the file.
        if early.repeats:
            if not (early.start_seen if work.named else work.run and not self._has_forgotten):
                return False
        elif link.relation == "requires" and not work.opened:
            return False
        del work.unmatched[place]
        work.inverted = (*work.inverted[-_MAX_INVERTED:], place)
        _out_of_order(work, early.line, early.link, line, link)
        return link.relation == "sequence"

    def _flush(self, writer: Writer, work: _Work) -> None:
        """Reports and clears the work's faults. Marks stay, for a cell that has not restarted."""
        if work.unmatched or work.faults:
            self._report(writer, work)
        work.run, work.reopened, work.inverted = writer.run, -1, ()
        work.spans, work.passed, work.unmatched, work.faults = {}, {}, {}, {}

    def _report(self, writer: Writer, work: _Work) -> None:
        errors = {line: ("order", *texts) for line, texts in work.faults.items()}
        outside = self._has_forgotten
        for line, link, start_seen, _ in work.unmatched.values():
            if writer.may_lack(link.number):
                continue
            expected = f"{link.edge.earlier.replace(' | ', ' or ')} before {link.action}"
            if start_seen:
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
                self._findings.hold(writer.one_cell_premise, line, *error)

    def _recall(self, key: _Key) -> _Work | _History:
        """Takes a piece of work out of the old generation, or starts a new one."""
        work = self._old.pop(key, None)
        if isinstance(work, _Work) and len(work) > GENERATION // 10:
            self._flush(key[0], work)
            self._has_forgotten, work = True, None
        if work is None:
            work = [key[0].run]
        self._weight += len(work) + 4
        return work

    def _age(self) -> None:
        """Reports and forgets the old generation of work, and makes the young one old."""
        for writer, work in self._judged(self._old):
            if work.unmatched or work.faults:
                self._report(writer, work)
        if self._old:
            self._has_forgotten = True
        self._old, self._young, self._weight = self._young, {}, 0


def _work_sessions(session: Session) -> list[Session]:
    """Returns the sessions from the one where a line's piece of work starts, down to its own."""
    sessions: list[Session] = []
    for each in session.lineage():
        if each.table.identity or (sessions and sessions[-1].table.lifelong):
            sessions = []
        if sessions or each.edges:
            sessions.append(each)
    return sessions


def _holds_two_cells(work: _Work) -> bool:
    """Whether one cell's work began before the file, and another's has the same id.

    Then the first's lines seem early, and the second's seem to lack the starts that those used up.
    """
    return any(
        place in work.inverted or (work.opened and not early.start_seen)
        for place, early in work.unmatched.items()
        if not early.repeats
    )


def _child_id(parent: bytes, number: bytes) -> bytes:
    return parent + b"." + number


def _out_of_order(work: _Work, early_line: int, early: Link, late_line: int, late: Link) -> None:
    texts = f"{late.action} before {early.action}", f"it later, on line {late_line}"
    work.faults.setdefault(early_line, texts)
