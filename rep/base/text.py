"""Text made fit to show, above all text that came from outside."""

import re

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spells out the characters that a terminal would obey."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def json_printable(document: str) -> str:
    """Like `printable`, and the JSON means what it did."""
    return _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", document)


def one_line(text: str) -> str:
    """Like `printable`, and spells out line ends and tabs too."""
    return text if text.isprintable() else printable(text).replace("\n", r"\n").replace("\t", r"\t")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
