"""Expands `catalogue.toml` into every session and message that rep can log."""

import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from itertools import pairwise
from typing import Literal, NamedTuple

import msgspec

from rep.lager.check.notation import Document, Key, SessionTable, parse_keys, parse_vocabulary

Relation = Literal["sequence", "requires", "precedes"]


class Edge(NamedTuple):
    """A rule that some lines come before others, named by selectors relative to their session.

    In a `sequence` each later line needs an earlier one of its own. With `requires`, one earlier
    line serves for all. With `precedes`, either may be absent.
    """

    relation: Relation
    earlier: str
    later: str
    closes: bool = False
    """The later line is written whatever happens, so its absence is reported."""


@dataclass(frozen=True, eq=False, slots=True)
class Session:
    """A kind of session, at one place in the tree of sessions."""

    prefix: str
    """Its full name without the source, with a closing dot; empty for the root."""
    parent: "Session | None"
    numbers: tuple[int | None, ...]
    """One for each part of its id; None where any number will do."""
    keys: Mapping[str, Key]
    vocabulary: str
    edges: tuple[Edge, ...]
    table: SessionTable

    @property
    def shape(self) -> str:
        """The pattern of its ids, such as `N.1.N`."""
        return ".".join(str(number or "N") for number in self.numbers)

    def lineage(self) -> list["Session"]:
        """Returns the sessions from the root down to this one."""
        return [*(self.parent.lineage() if self.parent else ()), self]


@dataclass(frozen=True, eq=False, slots=True)
class Message:
    """A kind of line: its full name, level and data keys, and which Diego's vocabulary it is in."""

    name: str
    level: str
    keys: Mapping[str, Key]
    vocabulary: str
    session: Session


class Catalogue:
    """Every message that rep can log, by its full name without the source."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self._children: dict[str, list[str]] = {name: [] for name in document.sessions}
        for name, table in document.sessions.items():
            for parent in table.under.split():
                self._children[parent].append(name)
        self.messages: dict[str, dict[str, Message]] = {}
        """By name, then by level."""
        for message in self._expand("root", None):
            self.messages.setdefault(message.name, {})[message.level] = message
        self._open_ended = [name for name in self.messages if name.endswith("*")]
        self._open_stems = tuple(name[:-1] for name in self._open_ended)

    def find(self, name: str) -> Mapping[str, Message]:
        """The message called `name`, at each level that it has."""
        if not name.startswith(self._open_stems):
            return self.messages.get(name, {})
        stem = next((each for each in self._open_ended if name.startswith(each[:-1])), name)
        return self.messages.get(stem, {})

    def _expand(self, label: str, parent: Session | None) -> Iterator[Message]:
        labels = self._with_templates(label)
        tables = [self.document.sessions[each] for each in labels]
        own = tables[-1]
        for name in (own.names or label).split():
            session = _session(name, parent, tables)
            for level, action, text in (line for table in tables for line in _lines(table)):
                keys = {**session.keys, **parse_keys(text)}
                vocabulary = parse_vocabulary(text) or session.vocabulary
                yield Message(session.prefix + action, level, keys, vocabulary, session)
            for child in (child for each in labels for child in self._children[each]):
                yield from self._expand(child, session)

    def _with_templates(self, label: str) -> list[str]:
        like = self.document.sessions[label].like
        return [*(self._with_templates(like) if like else ()), label]


@cache
def load_catalogue() -> Catalogue:
    text = (files(__package__) / "catalogue.toml").read_text(encoding="utf-8")
    return Catalogue(msgspec.convert(tomllib.loads(text), Document))


def _session(name: str, parent: Session | None, tables: list[SessionTable]) -> Session:
    own = tables[-1]
    if parent is None:
        return Session("", None, (), {}, "", (), own)
    return Session(
        prefix=f"{parent.prefix}{name}.",
        parent=parent,
        numbers=(*parent.numbers, own.number),
        keys={**parent.keys, **parse_keys(f"session {own.binds}")},
        vocabulary=own.vocabulary or parent.vocabulary,
        edges=tuple(edge for table in tables for edge in _edges(table)),
        table=own,
    )


def _lines(table: SessionTable) -> Iterator[tuple[str, str, str]]:
    for action in table.span or ():
        yield "info", action, ""
    for level, actions in (("info", table.info), ("error", table.error), ("fatal", table.fatal)):
        for action, text in actions.items():
            yield level, action, text


def _edges(table: SessionTable) -> Iterator[Edge]:
    if table.span:
        first, last = table.span
        yield Edge("sequence", first, last, closes=True)
        if table.inside:
            yield Edge("requires", first, table.inside)
            yield Edge("precedes", table.inside, last)
    chains: dict[Relation, tuple[str, ...]] = {
        "sequence": table.sequence,
        "requires": table.requires,
        "precedes": table.precedes,
    }
    for relation, texts in chains.items():
        for text in texts:
            for earlier, later in pairwise(" ".join(text.split()).split(" > ")):
                yield Edge(relation, earlier, later)
