"""The shape of `catalogue.toml`, and its two small languages: keys and selectors."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Literal, NamedTuple

from msgspec import Struct

Severity = Literal["error", "warning"]

_KEY = re.compile(r"(?P<name>.+?)(:(?P<type>[a-z-]+))?(?P<need>\?|@2024)?")
_CHOICE = re.compile(r"(?P<glob>[^\[]+)(\[(?P<key>.+)=(?P<value>.+)\])?")


class _Table(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class SessionTable(_Table, frozen=True):
    """One kind of session. docs/logs.md explains each field."""

    under: str = ""
    names: str = ""
    like: str = ""
    number: int | None = None
    vocabulary: str = ""
    binds: str = ""
    identity: str = ""
    lifelong: bool = False
    repeats: bool = False
    span: tuple[str, str] | None = None
    inside: str = ""
    sequence: tuple[str, ...] = ()
    requires: tuple[str, ...] = ()
    precedes: tuple[str, ...] = ()
    info: dict[str, str] = {}
    error: dict[str, str] = {}
    fatal: dict[str, str] = {}


class Event(_Table, frozen=True):
    """A state machine's transition: lines that match `on` apply `moves`, or fail in `never`."""

    on: str
    moves: dict[str, str] = {}
    never: dict[str, str] = {}


class Machine(_Table, frozen=True):
    """A state machine that follows one container, and the rule under which it reports."""

    rule: str
    events: tuple[Event, ...]


class Document(_Table, frozen=True):
    """The whole of `catalogue.toml`."""

    startup: str
    rules: dict[str, tuple[Severity, str]]
    patterns: dict[str, str]
    objects: dict[str, str]
    machines: tuple[Machine, ...]
    sessions: dict[str, SessionTable]


class Key(NamedTuple):
    """A data key's type, and when a line must have it."""

    type: str
    required: Literal["always", "2024", "never"]


class Condition(NamedTuple):
    """A selector's `[key=value]` test of a line's data. With no key it always holds."""

    key: str
    value: str

    def holds(self, data: Mapping[str, object]) -> bool:
        return not self.key or str(data.get(self.key)) == self.value


@cache
def parse_keys(text: str) -> Mapping[str, Key]:
    """Parses `name:type` words. `?` marks an optional key, `@2024` one that only 2024 requires."""
    keys = {}
    for word in text.split():
        if not word.startswith("@") and (match := _KEY.fullmatch(word)):
            need = match["need"]
            keys[match["name"]] = Key(
                match["type"] or "string", "never" if need == "?" else "2024" if need else "always"
            )
    return keys


def parse_vocabulary(text: str) -> str:
    """Returns the vocabulary that a word such as `@2016` names, or an empty string."""
    return next((word[1:] for word in text.split() if word.startswith("@")), "")


@cache
def select(selector: str, name: str) -> Condition | None:
    """Matches a message's name. Returns the condition on its data, or None if it does not match."""
    for choice in selector.split("|"):
        match = _CHOICE.fullmatch(choice.strip())
        assert match, selector
        pattern = re.escape(match["glob"]).replace(r"\*\*", ".*").replace(r"\*", "[^.]*")
        if re.fullmatch(pattern, name):
            return Condition(match["key"] or "", match["value"] or "")
    return None
