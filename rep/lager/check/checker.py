"""Takes a log's lines through every rule, in one pass."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import BinaryIO

import msgspec

from rep.lager.cells import BEFORE_PING
from rep.lager.check.catalogue import Catalogue, Message, load_catalogue
from rep.lager.check.compiled import CompiledMessage
from rep.lager.check.lifecycle import Lifecycles, triggers_of
from rep.lager.check.order import Order
from rep.lager.check.report import Findings, Report, vocabulary_of
from rep.lager.check.template import Template, template_of
from rep.lager.check.values import (
    EPOCH_KEYS,
    JsonObject,
    Types,
    form_faults,
    format_faults,
    is_dump,
    is_masked,
    level_of,
    predates_2024,
    quote,
)
from rep.lager.check.writer import Writer
from rep.lager.check.years import YEARS
from rep.lager.components import Components
from rep.lager.lines import HEAD_START, LogReadError, RawLine, name_of, scan_lines
from rep.lager.record import salvage_record

MAX_WRITERS = 10_000
LEARN_EVERY = 16
"""A template is made of one in so many of a message's lines that were judged in full."""

_MAX_TEMPLATES = 30_000
_TEMPLATES_PER_HEAD = 8
_MAX_COMPONENTS = 20

# msgspec gives up on deep nesting and on bad UTF-8 with errors of Python's own.
_UNDECODABLE = (msgspec.DecodeError, RecursionError, ValueError)
_decode = msgspec.json.Decoder(dict).decode


def check_log(
    source: str | os.PathLike[str] | BinaryIO,
    *,
    strict: bool = False,
    select: Collection[str] = (),
    ignore: Collection[str] = (),
    vocabulary: str | None = None,
) -> Report:
    """Judges the log at a path, on stdin (`-`) or in a binary file.

    `strict` makes warnings errors. `select` and `ignore` take rule ids. `vocabulary` is a year,
    such as `"2024"`, that the log must be of.
    Raises `LogReadError` if the log cannot be read or holds no record, and `UnknownRuleError`.
    """
    if vocabulary not in (None, *YEARS):
        raise ValueError(f"vocabulary must be one of {', '.join(map(repr, YEARS))}")
    catalogue, name = load_catalogue(), name_of(source)
    findings = Findings(name, catalogue.document.rules, strict=strict, select=select, ignore=ignore)
    report = _Checker(catalogue, findings, vocabulary).check(scan_lines(source))
    if not report.records:
        raise LogReadError(f"{name} holds no lager record (JSON, one to a line)")
    return report


class _Checker:
    """The state of one check. It passes each line to the rules that apply to it."""

    def __init__(self, catalogue: Catalogue, findings: Findings, year: str | None) -> None:
        self._catalogue = catalogue
        self._findings = findings
        self._year = year
        self._types = Types(catalogue.document)
        self._order = Order(findings)
        self._lifecycles = Lifecycles(findings)
        self._components = Components()
        self._others: Counter[str] = Counter()
        self._compiled: dict[tuple[str, str], CompiledMessage] = {}
        self._templates: dict[tuple[str, bytes], list[Template]] = {}
        self._template_room = _MAX_TEMPLATES
        self._writers: dict[int, Writer] = {}
        self._other_writers = Writer(merged=True)
        """Stands for all the writers past `MAX_WRITERS`."""
        self._records = 0
        self._broken: tuple[RawLine, str] | None = None
        """A line of bad JSON, with its error. What follows tells whether it was only cut short."""

    def check(self, lines: Iterable[RawLine]) -> Report:
        templates, place, follow = self._templates, self._order.place, self._lifecycles.follow
        last = matched = 0
        for line in lines:
            number, origin, text = line
            if number == last and not self._broken:
                self._findings.add(number, "json", "one JSON object", "several")
            last = number
            head = text[HEAD_START : text.find(b"{", HEAD_START)]
            known: Sequence[Template] = () if self._broken else templates.get((origin, head), ())
            for match, writer, role, triggers in known:
                if found := match(text):
                    matched += 1
                    if role:
                        place(number, writer, role, found["work"], found["below"], found["name"])
                    if triggers:
                        follow(number, writer, triggers, found["guid"].decode())
                    break
            else:
                self._judge_line(line)
        self._judge_broken(is_last=True)
        self._records += matched
        return self._finish()

    def _finish(self) -> Report:
        self._order.finish()
        marks: set[str] = set()
        for writer in (*self._writers.values(), self._other_writers):
            marks |= writer.vocabularies
            vocabulary = vocabulary_of(writer.vocabularies)
            if not writer.merged:
                self._findings.confirm(writer.one_cell_premise)
            if (self._year or vocabulary) in ("2024", "2026"):
                self._findings.confirm(writer.of_2024_premise)
            # 2026 has nearly all the messages of 2024, so no single line is out of place.
            if (self._year, vocabulary) == ("2026", "2024"):
                expected = "a message that is new in 2026"
                self._findings.add(writer.first_line, "vocabulary", expected, "only those of 2024")
        if self._year and self._others.total() == self._records:
            found = f"only lines of {', '.join(self._others)}"
            self._findings.add(1, "vocabulary", f"rep's log of {self._year}", found)
        return self._findings.report(
            vocabulary=vocabulary_of(marks), records=self._records, others=dict(self._others)
        )

    def _judge_line(self, line: RawLine) -> None:
        number, _, text = line
        try:
            record = _decode(text)
        except _UNDECODABLE as error:
            if not (text := text.strip()):
                self._findings.add(number, "blank-line", "a record", "a blank line")
            elif text.startswith(b"{"):
                self._judge_broken(is_last=False)
                self._broken = line, str(error)
            else:
                found = quote(text[:80].decode(errors="replace"))
                self._findings.add(number, "not-a-record", "a record", found)
        else:
            self._judge_record(line, record)

    def _judge_broken(self, *, is_last: bool) -> None:
        """Reports the pending bad line. The last before a restart or the end may be cut short."""
        if self._broken is None:
            return
        (line, error), self._broken = self._broken, None
        number, _, text = line
        if not (is_last and "truncated" in error):
            cut = f"one that is cut short after {len(text):,} bytes"
            found = cut if "truncated" in error else f"none ({error})"
            self._findings.add(number, "json", "one JSON object", found)
            self._excuse(line)
            return
        self._findings.add(number, "cut-record", "a whole record", "one that is cut short")
        try:
            record = msgspec.json.decode(text + b"}")
        except _UNDECODABLE:
            return
        if "data" in record:  # Only the last brace was lost.
            self._judge_record(line, record)

    def _excuse(self, line: RawLine) -> None:
        """Keeps the lines that depend on a damaged one from being reported too."""
        record = salvage_record(line[2])
        if record is None or self._components.other(record.source, record.message):
            return
        writer = self._writer(line, record.source)
        if record.message_is_cut:
            writer.merged = writer.illegible = True
        for message in self._catalogue.find(record.name).values():
            compiled = self._compile(message)
            writer.excuse(compiled.edges, has_triggers=bool(compiled.triggers))

    def _judge_record(self, line: RawLine, record: JsonObject) -> None:
        """Judges a record in full: its five keys, its message, and then its data."""
        number, add = line[0], self._findings.add
        source, message, data = record.get("source"), record.get("message"), record.get("data")
        if self._broken:
            names = (self._catalogue.document.startup, BEFORE_PING) if type(source) is str else ()
            self._judge_broken(is_last=any(message == f"{source}.{name}" for name in names))
        raised = self._findings.raised
        if faults := format_faults(record):
            for fault in faults:
                add(number, *fault)
            if len(record.keys() & EPOCH_KEYS) < 3:
                return
        self._records += 1
        level = level_of(record)
        if type(source) is not str or type(message) is not str or type(data) is not dict:
            return
        if faults and not message.startswith(f"{source}."):
            return
        if other := self._components.other(source, message):
            is_listed = other in self._others or len(self._others) < _MAX_COMPONENTS
            self._others[other if is_listed else "others"] += 1
            for fault in form_faults(data):
                add(number, *fault)
            return
        name = message[len(source) + 1 :]
        # Debug lines are many, and may share a name with a line of another level.
        if level == "debug" or (compiled := self._find_message(number, name, level)) is None:
            return
        writer = self._writer(line, source)
        writer.vocabularies.add(compiled.message.vocabulary)
        self._judge_year(number, writer, compiled, record)
        if is_dump(data):
            writer.excuse(compiled.edges, has_triggers=bool(compiled.triggers))
        elif name == self._catalogue.document.startup:
            writer.run += 1
            self._judge_data(number, writer, compiled, data)
        else:
            self._judge_data(number, writer, compiled, data)
            if self._findings.raised == raised:
                self._learn(line, record, compiled, writer)

    def _judge_year(
        self, number: int, writer: Writer, compiled: CompiledMessage, record: JsonObject
    ) -> None:
        year, data = self._year, record["data"]
        if year and year not in compiled.years:
            found = f"{quote(compiled.message.name)}, of {' and '.join(compiled.years) or 'none'}"
            self._findings.add(number, "vocabulary", f"a message of {year}", found)
        if not compiled.keys_of_2024 or year == "2016" or is_dump(data):
            return
        # These keys came one by one, so a log from between 2016 and 2024 may have any of them.
        if year or not ("2016" in writer.vocabularies or predates_2024(record)):
            for key in compiled.keys_of_2024:
                if key not in data:
                    expected = f'the data key "{key}", as the log is of {year or 2024}'
                    premise = writer.of_2024_premise
                    self._findings.hold(premise, number, "missing-key", expected, "none")

    def _judge_data(
        self, number: int, writer: Writer, compiled: CompiledMessage, data: JsonObject
    ) -> None:
        for fault in compiled.faults(data):
            self._findings.add(number, *fault)
        session = data.get("session")
        if type(session) is str and (ids := compiled.match_id(session.encode())):
            if role := compiled.role_for(data):
                value = data.get(compiled.identity)
                name = b"" if value is None or is_masked(value) else str(value).encode()
                self._order.place(number, writer, role, ids["work"], ids["below"], name)
        else:
            shape = compiled.message.session.shape
            if type(session) is str and shape and not is_masked(session):
                self._findings.add(number, "session", f"an id like {shape}", quote(session))
            writer.unplaced.update(compiled.edges)
        guid = data.get("container-guid")
        if compiled.triggers and type(guid) is str and not is_masked(guid):
            self._lifecycles.follow(number, writer, compiled.triggers_for(data), guid)

    def _learn(
        self, line: RawLine, record: JsonObject, compiled: CompiledMessage, writer: Writer
    ) -> None:
        """Now and then, makes a template of a faultless line. It costs as much as many lines do."""
        compiled.faultless += 1
        if compiled.faultless % LEARN_EVERY or self._template_room <= 0:
            return
        _, origin, text = line
        key = origin, text[HEAD_START : text.find(b"{", HEAD_START)]
        has_room = len(self._templates.get(key, ())) < _TEMPLATES_PER_HEAD
        if has_room and (template := template_of(text, record, compiled, writer)):
            self._templates.setdefault(key, []).append(template)
            self._template_room -= 1

    def _find_message(self, number: int, name: str, level: str | None) -> CompiledMessage | None:
        by_level = self._catalogue.find(name)
        if not by_level:
            self._findings.add(number, "unknown-message", "a known message", quote(name))
            return None
        if level and level not in by_level:
            self._findings.add(number, "level", f"level {' or '.join(by_level)}", level)
        return self._compile(by_level.get(level or "") or next(iter(by_level.values())))

    def _compile(self, message: Message) -> CompiledMessage:
        key = (message.name, message.level)
        if key not in self._compiled:
            triggers = triggers_of(message, self._catalogue.document.machines)
            self._compiled[key] = CompiledMessage(
                message, self._types, self._order.role_of(message), triggers
            )
        return self._compiled[key]

    def _writer(self, line: RawLine, source: str) -> Writer:
        key = hash((line[1], source))  # Either may be as long as a line.
        if writer := self._writers.get(key):
            return writer
        if len(self._writers) >= MAX_WRITERS:
            return self._other_writers
        return self._writers.setdefault(key, Writer(first_line=line[0]))
