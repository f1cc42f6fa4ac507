"""The catalogue by year: the kinds of line that a log of each vocabulary may hold."""

from collections.abc import Mapping
from functools import cache
from typing import Literal, NamedTuple

from rep.lager.check.catalogue import Message, load_catalogue
from rep.model.years import YEARS as YEARS

_YEARS_BY_MARK = {
    "2016": ("2016",),
    "2024": ("2024", "2026"),
    "2024-only": ("2024",),
    "2026": ("2026",),
}
_TRACE_KEYS = frozenset({"trace-id", "span-id"})


class Kind(NamedTuple):
    """A message at one level, with the data keys that it has in one year."""

    name: str
    level: str
    keys: frozenset[str]
    optional_keys: frozenset[str]
    origin: Literal["diego", "borrowed", "own"]
    """A borrowed line is Diego's from 2024 on, and this rep writes it in the log of 2016 too."""


def years_of(message: Message) -> tuple[str, ...]:
    """The years whose log may hold the message, whether Diego or this rep wrote it."""
    marks = (message.vocabulary, *(each.vocabulary for each in message.session.lineage()))
    return tuple(
        year for year in YEARS if all(year in _YEARS_BY_MARK.get(mark, YEARS) for mark in marks)
    )


@cache
def kinds_of(year: str) -> Mapping[tuple[str, str], Kind]:
    """Every kind of line of a year, by its name without the source, and its level."""
    return {
        (message.name, level): _kind(message, year)
        for by_level in load_catalogue().messages.values()
        for level, message in by_level.items()
        if year in years_of(message)
    }


def _kind(message: Message, year: str) -> Kind:
    def keys(required: str) -> frozenset[str]:
        return frozenset(name for name, key in message.keys.items() if key.required == required)

    name, level, mark = message.name, message.level, message.vocabulary
    if year == "2016":
        always, optional = keys("always"), keys("never") - _TRACE_KEYS
        if mark == "borrowed":
            return Kind(name, level, always, optional, "borrowed")
    else:
        always, optional = keys("always") | keys("2024"), keys("never")
    return Kind(name, level, always, optional, "own" if mark == "own" else "diego")
