"""Recognises faultless lines without decoding them.

A line that differs from a faultless one only in its time, its ids and the contents of its values
is faultless too. A template is a regular expression that matches just those lines. What it does
not match is judged in full, so a template can only save time.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from rep.lager.check.compiled import CompiledMessage
from rep.lager.check.lifecycle import Trigger
from rep.lager.check.order import Role
from rep.lager.check.values import RFC3339_SECOND, JsonObject
from rep.lager.check.writer import Writer

_MAX_LINE_BYTES = 4000
_STRING = r'"[ !#-\[\]-~]*+"'
_ESCAPED_STRING = r'"(?:[ !#-\[\]-~]|\\["\\/bfnrt]|\\u00[0-9a-f]{2}){0,4000}"'
_NAME = r"[ !#-'+-\[\]-~]++"  # With no `(` or `*`, so it is neither truncated nor redacted.
_SCALARS = {int: "-?(?:0|[1-9][0-9]{0,17})", bool: "(?:true|false)", type(None): "null"}
# Each ends at `HEAD_START`. The head, which is already known, follows.
_EPOCH = r'\{"timestamp":"[0-9]{10}\.[0-9]{9}","source"'
_RFC3339 = rf'\{{"timestamp":"{RFC3339_SECOND}\.[0-9]{{9}}Z'


class Template(NamedTuple):
    """Matches some faultless lines of one message, and says what else to do with them."""

    match: Callable[[bytes], re.Match[bytes] | None]
    """Its groups are `work` and `below`, which make up the session id, `name` and `guid`."""
    writer: Writer
    role: Role | None
    triggers: tuple[Trigger, ...]


class _UnfitError(Exception):
    """The line has a value that a template does not cover."""


def template_of(
    text: bytes, record: JsonObject, compiled: CompiledMessage, writer: Writer
) -> Template | None:
    """Makes a template from a faultless line and its record, if that can be done."""
    if len(text) > _MAX_LINE_BYTES or compiled.has_resources or b"*REDACTED*" in text:
        return None
    data = record["data"]
    role = compiled.role_for(data)
    triggers = compiled.triggers_for(data) if "container-guid" in data else ()
    try:
        fields = ",".join(_field(key, value, compiled) for key, value in data.items())
    except (_UnfitError, RecursionError):
        return None
    if "(?P<name>" not in fields:
        fields += "(?P<name>)"
    start = _RFC3339 if "level" in record else _EPOCH
    match = _compile(rf"{start}[^{{]*+\{{{fields}\}}\}}").fullmatch
    return Template(match, writer, role, triggers) if match(text) else None


def _field(key: str, value: object, compiled: CompiledMessage) -> str:
    if key == "session":
        pattern = f'"{compiled.id_pattern}"'
    elif key in compiled.tested_keys:  # Its value decides the line's role, so it may not vary.
        pattern = re.escape(f'"{value}"' if isinstance(value, str) else str(value))
    elif key in (compiled.identity, "container-guid"):
        pattern = f"(?P<name>{_NAME})" if key == compiled.identity else _NAME
        pattern = f'"(?P<guid>{pattern})"' if key == "container-guid" else f'"{pattern}"'
    elif typed := compiled.patterns.get(key):
        pattern = f'"(?:{typed})"'
    else:
        pattern = _like(value)
    return f'"{re.escape(key)}":{pattern}'


def _like(value: object) -> str:
    """Returns a pattern for the JSON values that have this one's structure and types."""
    if isinstance(value, str):
        return _ESCAPED_STRING if re.search(r'["\\<>&\n\t]', value) else _STRING
    if isinstance(value, list):
        return rf"\[{','.join(map(_like, value))}\]"
    if isinstance(value, dict) and all(re.fullmatch(r"[\w-]+", key) for key in value):
        fields = (f'"{key}":{_like(item)}' for key, item in value.items())
        return rf"\{{{','.join(fields)}\}}"
    if type(value) not in _SCALARS:
        raise _UnfitError
    return _SCALARS[type(value)]


@lru_cache(maxsize=2000)
def _compile(pattern: str) -> re.Pattern[bytes]:
    return re.compile(pattern.encode())
