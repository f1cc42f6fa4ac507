"""Takes a log's lines through every rule, in one pass."""

import os
from collections.abc import Collection, Iterable
from typing import BinaryIO

import msgspec

from rep.lager.check.catalogue import Catalogue, Message, load_catalogue
from rep.lager.check.compiled import CompiledMessage
from rep.lager.check.lifecycle import Lifecycles, triggers_of
from rep.lager.check.order import Order
from rep.lager.check.report import Findings, Report, Vocabulary
from rep.lager.check.values import (
    EPOCH,
    EPOCH_KEYS,
    RFC3339,
    RFC3339_KEYS,
    JsonObject,
    Types,
    format_faults,
    is_masked,
    level_of,
    quote,
)
from rep.lager.check.writer import Writer
from rep.lager.lines import Line, LogReadError, name_of, read_lines

MAX_WRITERS = 10_000
_CACHE_BYTES = 8 * 2**20

# msgspec gives up on deep nesting and on bad UTF-8 with errors of Python's own.
_UNDECODABLE = (msgspec.DecodeError, RecursionError, ValueError)


def check_log(
    source: str | os.PathLike[str] | BinaryIO,
    *,
    strict: bool = False,
    select: Collection[str] = (),
    ignore: Collection[str] = (),
) -> Report:
    """Judges the log at a path, on stdin (`-`) or in a binary file.

    `strict` makes warnings errors. `select` and `ignore` take rule ids.
    Raises `LogReadError` if the log cannot be read or holds no record, and `UnknownRuleError`.
    """
    catalogue, name = load_catalogue(), name_of(source)
    findings = Findings(name, catalogue.document.rules, strict=strict, select=select, ignore=ignore)
    report = _Checker(catalogue, findings).check(read_lines(source))
    if not report.records:
        raise LogReadError(f"{name} holds no lager record (JSON, one to a line)")
    return report


class _Checker:
    """The state of one check. It passes each line to the rules that apply to it."""

    def __init__(self, catalogue: Catalogue, findings: Findings) -> None:
        self._catalogue = catalogue
        self._findings = findings
        self._types = Types(catalogue.document)
        self._order = Order(findings)
        self._lifecycles = Lifecycles(findings)
        self._compiled: dict[tuple[str, str], CompiledMessage] = {}
        self._cache: dict[tuple[str, str, str, object], tuple[Writer, CompiledMessage]] = {}
        self._cache_room = _CACHE_BYTES
        self._writers: dict[int, Writer] = {}
        self._other_writers = Writer(merged=True)
        """Stands for all the writers past `MAX_WRITERS`."""
        self._records = 0
        self._broken: tuple[Line, str] | None = None
        """A line of bad JSON, with its error. What follows tells whether it was only cut short."""

    def check(self, lines: Iterable[Line]) -> Report:
        decode = msgspec.json.Decoder(dict).decode
        for line in lines:
            try:
                record = decode(line.text)
            except _UNDECODABLE as error:
                self._judge_text(line, str(error))
            else:
                self._judge(line, record)
        self._judge_broken(is_last=True)
        self._order.finish()
        vocabularies: set[str] = set()
        for writer in (*self._writers.values(), self._other_writers):
            vocabularies |= writer.vocabularies
            if not writer.merged:
                self._findings.confirm(writer.one_cell_premise)
            if _vocabulary(writer.vocabularies) == "2024":
                self._findings.confirm(writer.of_2024_premise)
        return self._findings.report(vocabulary=_vocabulary(vocabularies), records=self._records)

    def _judge_text(self, line: Line, error: str) -> None:
        """Judges a line that is not valid JSON."""
        text = line.text.strip()
        if not text:
            self._findings.add(line.number, "blank-line", "a record", "a blank line")
        elif text.startswith(b"{"):
            self._judge_broken(is_last=False)
            self._broken = line, error
        else:
            found = quote(text[:80].decode(errors="replace"))
            self._findings.add(line.number, "not-a-record", "a record", found)

    def _judge_broken(self, *, is_last: bool) -> None:
        """Reports the pending bad line. The last before a restart or the end may be cut short."""
        if self._broken is None:
            return
        (line, error), self._broken = self._broken, None
        if not (is_last and "truncated" in error):
            self._findings.add(line.number, "json", "one JSON object", f"none ({error})")
            return
        self._findings.add(line.number, "cut-record", "a whole record", "one that is cut short")
        try:
            record = msgspec.json.decode(line.text + b"}")
        except _UNDECODABLE:
            return
        if "data" in record:  # Only the last brace was lost.
            self._judge(line, record)

    def _judge(self, line: Line, record: JsonObject) -> None:
        """Judges a record. One that is well formed and has a cached message takes a fast path."""
        keys = tuple(record)
        usual: object
        if keys == EPOCH_KEYS:
            stamp, source, message, level, data = record.values()
            usual = type(level) is int and type(stamp) is str and EPOCH.fullmatch(stamp)
        elif usual := keys == RFC3339_KEYS:
            stamp, level, source, message, data = record.values()
            usual = type(level) is type(stamp) is str and RFC3339.fullmatch(stamp)
        if usual and type(source) is type(message) is str and type(data) is dict:
            known = self._cache.get((line.origin, source, message, level))
            if known and not self._broken:
                self._records += 1
                self._judge_data(line.number, *known, data)
                return
        self._judge_format(line, record)

    def _judge_format(self, line: Line, record: JsonObject) -> None:
        """Judges a record in full: its five keys, its message, and then its data."""
        number, add = line.number, self._findings.add
        source, message, data = record.get("source"), record.get("message"), record.get("data")
        if self._broken:
            startup = f"{source}.{self._catalogue.document.startup}" if type(source) is str else ""
            self._judge_broken(is_last=message == startup)
        if faults := format_faults(record):
            for fault in faults:
                add(number, *fault)
            if len(record.keys() & EPOCH_KEYS) < 3:
                return
        self._records += 1
        level = level_of(record)
        if type(source) is not str or type(message) is not str or type(data) is not dict:
            return
        # Debug lines are many, and may share a name with a line of another level.
        if level == "debug" or (faults and not message.startswith(f"{source}.")):
            return
        name = message[len(source) + 1 :]
        if (compiled := self._find_message(number, name, level)) is None:
            return
        writer = self._writer(line.origin, source)
        writer.vocabularies.add(compiled.message.vocabulary)
        if name == self._catalogue.document.startup:
            writer.run += 1
        elif not faults and level == compiled.message.level and self._cache_room > 0:
            self._cache_room -= len(line.origin) + len(line.text)
            written = record.get("level", record.get("log_level"))
            self._cache[line.origin, source, message, written] = writer, compiled
        self._judge_data(number, writer, compiled, data)

    def _judge_data(
        self, number: int, writer: Writer, compiled: CompiledMessage, data: JsonObject
    ) -> None:
        for fault in compiled.faults(data):
            self._findings.add(number, *fault)
        for key in compiled.keys_of_2024:
            if key not in data:
                expected = f'the data key "{key}", as the log is of 2024'
                self._findings.hold(writer.of_2024_premise, number, "missing-key", expected, "none")
        session = data.get("session")
        if type(session) is str and (ids := compiled.match_id(session)):
            if compiled.role:
                self._order.place(number, writer, compiled.role, ids, data)
        else:
            shape = compiled.message.session.shape
            if type(session) is str and shape and not is_masked(session):
                self._findings.add(number, "session", f"an id like {shape}", quote(session))
            if compiled.role:
                writer.unplaced.update(link.number for link in compiled.role.links)
        if compiled.triggers:
            self._lifecycles.follow(number, writer, compiled.triggers, data)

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

    def _writer(self, origin: str, source: str) -> Writer:
        key = hash((origin, source))  # Either may be as long as a line.
        if writer := self._writers.get(key):
            return writer
        if len(self._writers) >= MAX_WRITERS:
            return self._other_writers
        return self._writers.setdefault(key, Writer())


def _vocabulary(vocabularies: set[str]) -> Vocabulary:
    """Names a log's vocabulary, given those of its messages."""
    if "2016" in vocabularies:
        return "mixed" if "2024" in vocabularies else "2016"
    return "2024" if "2024" in vocabularies else "unknown"
