"""Judges one record by itself: lager's five keys, then the keys and values of its data."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from rep.lager.check.notation import Document, Key, parse_keys

JsonObject = dict[str, Any]
Fault = tuple[str, str, str]
"""The rule, what it expected, and what it found."""

LEVELS = ("debug", "info", "error", "fatal")
EPOCH_KEYS = ("timestamp", "source", "message", "log_level", "data")
RFC3339_KEYS = ("timestamp", "level", "source", "message", "data")

# The order of the first weeks of `time_format`, in March 2018.
_EARLY_RFC3339_KEYS = ("timestamp", "source", "message", "level", "data")

EPOCH = re.compile(r"\d+\.\d{9}", re.ASCII)
RFC3339_SECOND = (
    r"\d{4}-(?:0[1-9]|1[0-2])-(?:0[1-9]|[12]\d|3[01])T(?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d"
)
# Until May 2018 lager dropped a fraction's trailing zeros, and at first it wrote local time.
RFC3339 = re.compile(
    rf"{RFC3339_SECOND}(?:\.\d{{9}}|\.\d{{0,7}}[1-9])?(?:Z|[+-][01]\d:[0-5]\d)", re.ASCII
)
_SESSION_ID = re.compile(r"[1-9]\d*(?:\.[1-9]\d*)*", re.ASCII)
_DUMP_KEYS = ({"data_dump", "lager serialisation error"}, {"data_dump", "unknown_error"})
_START_OF_2024 = "1704067200"
_PLAIN = {"string": str, "int": int, "bool": bool, "object": dict}


def is_masked(value: object) -> bool:
    """Whether a value was truncated or redacted, and so cannot be judged."""
    return isinstance(value, str) and value.endswith(("-(truncated)", "*REDACTED*"))


def is_dump(data: JsonObject) -> bool:
    """Whether lager could not encode a line's data, and wrote its error and a dump instead."""
    return "data_dump" in data and data.keys() in _DUMP_KEYS


def predates_2024(record: JsonObject) -> bool:
    return str(record.get("timestamp")) < ("2024" if "level" in record else _START_OF_2024)


def quote(value: object) -> str:
    """Formats a value for a finding: as JSON, or only its kind if it is an object or a list."""
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    return json.dumps(value, ensure_ascii=False)


def level_of(record: JsonObject) -> str | None:
    if "level" in record:
        return level if (level := record["level"]) in LEVELS else None
    number = record.get("log_level")
    return LEVELS[number] if type(number) is int and 0 <= number < len(LEVELS) else None


def format_faults(record: JsonObject) -> list[Fault]:
    """Returns what is wrong with a record's five top-level keys and their values."""
    faults = []
    epoch = "level" not in record
    keys = EPOCH_KEYS if epoch else RFC3339_KEYS
    if tuple(record) not in (keys, _EARLY_RFC3339_KEYS):
        rule = "key-order" if record.keys() == set(keys) else "format"
        faults.append((rule, f"the keys {', '.join(keys)}", ", ".join(record)))
        if not record.keys() >= set(keys):
            return faults
    stamp, source, message = record["timestamp"], record["source"], record["message"]
    if type(stamp) is not str or not (EPOCH if epoch else RFC3339).fullmatch(stamp):
        example = "1482488862.619482040" if epoch else "2016-12-23T10:27:42.619482123Z"
        faults.append(("timestamp", f'a string like "{example}"', quote(stamp)))
    if level_of(record) is None:
        expected = "log_level 0 to 3" if epoch else "level debug, info, error or fatal"
        faults.append(("level", expected, quote(record["log_level" if epoch else "level"])))
    if type(source) is not str:
        faults.append(("format", "a string as source", quote(source)))
    elif type(message) is not str or not message.startswith(f"{source}."):
        faults.append(("format", f"a message that starts with {quote(source)}", quote(message)))
    if type(record["data"]) is not dict:
        faults.append(("format", "an object as data", quote(record["data"])))
    return faults


class Types:
    """Checks values against the types that the catalogue names."""

    def __init__(self, document: Document) -> None:
        self._patterns = {name: re.compile(text) for name, text in document.patterns.items()}
        self._objects = {name: parse_keys(text) for name, text in document.objects.items()}

    def faults(
        self, keys: Mapping[str, Key], data: Mapping[str, object], path: str = ""
    ) -> Iterator[Fault]:
        """Yields the required keys that are missing, and the values of the wrong type."""
        for name, key in keys.items():
            if name not in data:
                if key.required == "always":
                    yield "missing-key", f'the data key "{path}{name}"', "none"
            elif (fields := self._objects.get(key.type)) and isinstance(value := data[name], dict):
                yield from self.faults(fields, value, f"{path}{name}.")
            elif not self._fits(key.type, data[name]):
                yield "value-type", f'"{path}{name}" to be of type {key.type}', quote(data[name])

    def pattern(self, type_name: str) -> str | None:
        """Returns the regular expression of a type that has one."""
        return pattern.pattern if (pattern := self._patterns.get(type_name)) else None

    def quick_test(self, type_name: str) -> Callable[[Any], object] | None:
        """Returns a fast test that usual values pass, or None if their Python type is enough."""
        if pattern := self._patterns.get(type_name):
            return pattern.fullmatch
        if fields := self._objects.get(type_name):
            names = tuple(fields)
            types = [_PLAIN.get(key.type, list) for key in fields.values()]
            return lambda it: type(it) is dict and [*map(type, map(it.get, names))] == types
        return None

    def _fits(self, type_name: str, value: object) -> bool:
        if type_name == "any" or value == "*REDACTED*":
            return True
        if pattern := self._patterns.get(type_name):
            return isinstance(value, str) and bool(pattern.fullmatch(value) or is_masked(value))
        if type_name == "list":
            return value is None or isinstance(value, list)  # Go writes an empty one as null.
        return type(value) is _PLAIN.get(type_name)


def key_faults(keys: Mapping[str, Key], data: Mapping[str, object]) -> Iterator[Fault]:
    """Yields the faults of data keys that are unknown, unsorted, or lack their partner."""
    if extra := [name for name in data if name not in keys and name != "session"]:
        yield "unknown-key", "only the message's own data keys", ", ".join(map(quote, extra))
    if "session" in data and "session" not in keys:
        yield "session", "no session on a line of the root logger", quote(data["session"])
    for name, partner in (("trace-id", "span-id"), ("span-id", "trace-id")):
        if name in keys and name not in data and partner in data:
            yield "missing-key", f'the data key "{name}" beside "{partner}"', "none"
    if list(data) != sorted(data):
        yield "key-order", "sorted data keys", ", ".join(data)


def form_faults(data: JsonObject) -> Iterator[Fault]:
    """Yields what is wrong with a line's data, whichever component wrote it."""
    session = data.get("session", "1")
    if not (is_masked(session) or (type(session) is str and _SESSION_ID.fullmatch(session))):
        yield "session", "an id like N.N", quote(session)
    if list(data) != sorted(data):
        yield "key-order", "sorted data keys", ", ".join(data)


def resource_faults(data: JsonObject) -> Iterator[Fault]:
    """Yields a fault for each amount of a cell's resources that is negative or above the total."""
    available, total = data.get("available-resources"), data.get("total-resources")
    if not (isinstance(available, dict) and isinstance(total, dict)):
        return
    amounts = [(f"available {name}", free, total.get(name)) for name, free in available.items()]
    amounts.append(("num-lrps", data.get("num-lrps"), total.get("Containers")))
    for name, amount, most in amounts:
        if type(amount) is int and type(most) is int and not 0 <= amount <= most:
            yield "resources", f"{name} between 0 and the total, {most}", str(amount)
