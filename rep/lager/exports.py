"""Finds the log's own line in what a log store exports: a JSON document, or a row of CSV."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

ESCAPED_RECORD = b'{\\"timestamp\\"'

# As journald, Logstash, Splunk, Loki, Google Cloud, GELF, OpenTelemetry and most others call it.
_LINE_KEYS = (
    *("MESSAGE", "@raw", "@message", "_raw", "line", "textPayload", "short_message", "body"),
    *("log", "message", "msg"),
)
_HOST_KEYS = ("_HOSTNAME", "pod_name", "hostname", "host")
_WITHIN = ("_source", "result", "kubernetes", "labels")
_CSV_FIELD = re.compile(rb'(?:^|[,;\t])"([^"]*\{""timestamp""(?:[^"]|"")*+)')


def exported_line(text: bytes, *, expected: bool) -> tuple[str, bytes] | None:
    """Returns the host and the line in an exported document, or None if `text` is not one.

    Unless one is `expected`, the line must hold a record: a faulty record has a `message` too.
    """
    if not (expected or ESCAPED_RECORD in text):
        return None
    try:
        document = msgspec.json.decode(text, type=dict[str, Any])
    except (ValueError, RecursionError):
        return None
    if "data" in document and "timestamp" in document:
        return None
    line = next(_strings(document, _LINE_KEYS), None)
    return None if line is None else (next(_strings(document, _HOST_KEYS), ""), line.encode())


def csv_line(text: bytes) -> bytes | None:
    """Returns the field of a row of CSV that holds a record, if there is one."""
    if b'{""timestamp""' in text and (field := _CSV_FIELD.search(text)):
        return field[1].replace(b'""', b'"')
    return None


def _strings(document: dict[str, Any], keys: tuple[str, ...]) -> Iterator[str]:
    parts = [document, *(part for key in _WITHIN if isinstance(part := document.get(key), dict))]
    for key in keys:
        for part in parts:
            value = part.get(key)
            if isinstance(value, dict):  # Beats writes `"host": {"name": ...}`.
                value = value.get("name")
            if isinstance(value, str):
                yield value
