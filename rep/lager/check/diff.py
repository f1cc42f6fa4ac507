"""Compares two vocabularies, each that of a year or of a log: what an upgrade will break."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from rep.lager.check.catalogue import load_catalogue
from rep.lager.check.values import is_dump, is_masked
from rep.lager.check.years import YEARS, kinds_of
from rep.lager.components import Components
from rep.lager.lines import LogReadError, Source, name_of, scan_lines
from rep.lager.record import parse_record

MAX_MESSAGES = 20_000
_MAX_KEYS = 200
_MAX_NAME = 500
_TYPES = {str: "string", int: "number", float: "number", bool: "bool", list: "list", dict: "object"}


@dataclass(slots=True)
class Shape:
    """What the lines of one message look like."""

    levels: set[str]
    always: set[str]
    """The data keys that every line has. In a log, a nested one is `outer.inner`."""
    types: dict[str, set[str]]
    """Every data key, with the JSON types that it has been seen to have."""
    line: int | None = None


@dataclass(slots=True)
class Vocabulary:
    """The messages of a year or of a log, by their names without the source."""

    name: str
    year: str | None
    """Of a log, the year that fits it best, if its messages tell."""
    is_log: bool
    messages: dict[str, Shape] = field(default_factory=dict)
    time_formats: set[str] = field(default_factory=set)


class Change(NamedTuple):
    """One difference in one message."""

    message: str
    change: Literal["came", "went", "changed"]
    levels_before: list[str]
    levels_after: list[str]
    keys_came: list[str]
    keys_went: list[str]
    types: dict[str, tuple[str, str]]
    """The keys whose type has changed, with the old one and the new."""
    certain: bool
    """False if a message may be missing from a log only because nothing made it appear."""
    line_before: int | None
    line_after: int | None

    @property
    def breaks(self) -> bool:
        """Whether a parser or an alert that was written for the first may fail on the second."""
        if self.change == "changed":
            return bool(self.keys_went or self.types or self.levels_before != self.levels_after)
        return self.change == "went"


class Difference(NamedTuple):
    before: Vocabulary
    after: Vocabulary
    changes: list[Change]

    def names(self, side: Vocabulary) -> set[str]:
        """Every message that one side has, or could have had."""
        return side.messages.keys() | (_known_in(side) if side.is_log and side.year else set())

    @property
    def time_format_changed(self) -> bool:
        before, after = self.before.time_formats, self.after.time_formats
        return bool(before and after and before != after)

    @property
    def breaks(self) -> bool:
        return self.time_format_changed or any(change.breaks for change in self.changes)


def vocabulary_of_year(year: str, *, only_diego: bool = True) -> Vocabulary:
    vocabulary = Vocabulary(year, year, is_log=False)
    for kind in kinds_of(year).values():
        if kind.origin == "diego" or not only_diego:
            shape = vocabulary.messages.setdefault(kind.name, Shape(set(), set(kind.keys), {}))
            shape.levels.add(kind.level)
            shape.always &= kind.keys
            shape.types |= {key: set() for key in kind.keys | kind.optional_keys}
    return vocabulary


def vocabulary_of_log(source: Source) -> Vocabulary:
    """Reads the shapes of a log's lines above debug level. Raises `LogReadError`."""
    vocabulary = Vocabulary(name_of(source), None, is_log=True)
    components, catalogue = Components(), load_catalogue()
    seen: set[int] = set()
    for number, _, text in scan_lines(source):
        record = parse_record(text, number)
        if not record or not record.level or is_dump(data := dict(record.data)):
            continue
        is_epoch = b'"log_level"' in text[:600]
        vocabulary.time_formats.add("unix-epoch" if is_epoch else "rfc3339")
        types = dict(_typed_keys(data))
        if (layout := hash((record.message, record.level, *types.items()))) in seen:
            continue
        if len(seen) < 50 * MAX_MESSAGES:
            seen.add(layout)
        other = components.other(record.source, record.message)
        name = (record.message if other == record.source else record.name)[:_MAX_NAME]
        name = next((each.name for each in catalogue.find(name).values()), name)
        if name not in vocabulary.messages and len(vocabulary.messages) >= MAX_MESSAGES:
            raise LogReadError(f"{vocabulary.name} has over {MAX_MESSAGES:,} different messages")
        shape = vocabulary.messages.setdefault(name, Shape(set(), set(types), {}, number))
        shape.levels.add(record.level.name.lower())
        shape.always &= types.keys()
        for key, type_name in types.items():
            if key in shape.types or len(shape.types) < _MAX_KEYS:
                shape.types.setdefault(key, set()).update([type_name] if type_name else [])
    if not vocabulary.messages:
        raise LogReadError(f"{vocabulary.name} holds no lager record (JSON, one to a line)")
    vocabulary.year = _best_year(vocabulary)
    return vocabulary


def compare(before: Vocabulary, after: Vocabulary) -> Difference:
    """Lists the differences, by message."""
    old, new = _messages(before, after), _messages(after, before)
    old_year, new_year = _known_in(before), _known_in(after)
    changes = []
    for name in sorted(old.keys() | new.keys()):
        if name in old and name in new:
            if change := _changed(name, old[name], new[name], before, after):
                changes.append(change)
        elif name in old:
            certain = not after.is_log or (name in old_year and name not in new_year)
            changes.append(_alone(name, "went", old[name], certain=certain))
        else:
            certain = not before.is_log or (name in new_year and name not in old_year)
            changes.append(_alone(name, "came", new[name], certain=certain))
    return Difference(before, after, changes)


def _messages(side: Vocabulary, other: Vocabulary) -> Mapping[str, Shape]:
    """Returns the messages to compare. Beside a log, a year omits what did not happen in it."""
    if side.is_log or not other.is_log:
        return side.messages
    known = _known_in(other)
    every = vocabulary_of_year(side.name, only_diego=False).messages
    return {
        name: shape
        for name, shape in every.items()
        if name in other.messages or (name in side.messages and name not in known)
    }


def _known_in(side: Vocabulary) -> set[str]:
    """The messages that whatever wrote this could write."""
    return {name for year in ([side.year] if side.year else YEARS) for name, _ in kinds_of(year)}


def _best_year(log: Vocabulary) -> str | None:
    kinds = [(name, level) for name, shape in log.messages.items() for level in shape.levels]
    fits = {year: len([kind for kind in kinds if kind in kinds_of(year)]) for year in YEARS}
    return max(YEARS, key=fits.__getitem__) if len(set(fits.values())) > 1 else None


def _changed(
    name: str, old: Shape, new: Shape, before: Vocabulary, after: Vocabulary
) -> Change | None:
    old_levels, new_levels = old.levels, new.levels
    # A log need not have a message at each level that its year allows.
    if before.is_log != after.is_log:
        log, year = (old, new) if before.is_log else (new, old)
        if log.levels <= year.levels:
            old_levels = new_levels = log.levels
    types = {
        key: ("|".join(sorted(old.types[key])), "|".join(sorted(new.types[key])))
        for key in sorted(old.types.keys() & new.types.keys())
        if old.types[key] and new.types[key] and old.types[key] != new.types[key]
    }
    came, went = _keys_only_in(new, after, old, before), _keys_only_in(old, before, new, after)
    if not (came or went or types or old_levels != new_levels):
        return None
    levels = sorted(old_levels), sorted(new_levels)
    return Change(name, "changed", *levels, came, went, types, True, old.line, new.line)


def _keys_only_in(
    shape: Shape, side: Vocabulary, other: Shape, other_side: Vocabulary
) -> list[str]:
    # A log need not have a year's optional keys, and a year does not list nested ones.
    keys = shape.always if other_side.is_log and not side.is_log else shape.types.keys()
    return sorted(
        key
        for key in keys
        if key not in other.types
        and ("." not in key or "object" in other.types.get(key.partition(".")[0], ()))
    )


def _alone(name: str, change: Literal["came", "went"], shape: Shape, *, certain: bool) -> Change:
    levels = sorted(shape.levels)
    if change == "came":
        return Change(name, change, [], levels, [], [], {}, certain, None, shape.line)
    return Change(name, change, levels, [], [], [], {}, certain, shape.line, None)


def _typed_keys(data: Mapping[str, object]) -> Iterator[tuple[str, str]]:
    """Yields each key, and those one level down, with its type. A null or a mask has none."""
    for key, value in data.items():
        yield key[:_MAX_NAME], _type_of(value)
        if isinstance(value, dict):
            for inner, item in value.items():
                yield f"{key}.{inner}"[:_MAX_NAME], _type_of(item)


def _type_of(value: object) -> str:
    return "" if is_masked(value) else _TYPES.get(type(value), "")
