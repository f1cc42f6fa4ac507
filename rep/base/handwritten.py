"""What every reader of hand-written files needs, whatever their syntax."""

import codecs
import re
import unicodedata
from typing import Any

_LOOKALIKE = re.compile("[\u00a0\u200b\u2018\u2019\u201c\u201d]")


def decode_text(data: bytes) -> str:
    """Editors and shells on Windows add a byte order mark, or write UTF-16."""
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UnicodeError(f"is not UTF-8 text, at line {line}; save it as UTF-8") from None


def unique_pairs(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An `object_pairs_hook` for JSON. Raises `ValueError`."""
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields and fields[key] != value:
            raise ValueError(f'"{key[:100]}" is given twice, with different values')
        fields[key] = value
    return fields


def syntax_hint(text: str) -> str:
    """To append to a parser's error: what copying from a page leaves behind, or nothing."""
    if not text.strip():
        return "; the file is empty"
    if text.lstrip().startswith("```"):
        return "; remove the ``` lines"
    if found := _LOOKALIKE.search(text):
        line = text.count("\n", 0, found.start()) + 1
        return f"; line {line} has a {unicodedata.name(found[0]).lower()}"
    return ""
