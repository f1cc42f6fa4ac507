"""Formats text for display, and makes untrusted text safe for a terminal."""

import re

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Escapes the control characters that a terminal would obey. Keeps newlines and tabs."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def json_printable(document: str) -> str:
    """Like `printable`, but with JSON's escapes, so that the document keeps its meaning."""
    return _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", document)


def one_line(text: str) -> str:
    """Like `printable`, but escapes newlines and tabs too."""
    return text if text.isprintable() else printable(text).replace("\n", r"\n").replace("\t", r"\t")


def count(number: int, noun: str) -> str:
    """Formats a number with its noun, as in `1 task` or `1,200 tasks`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
