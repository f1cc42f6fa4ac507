"""Reads the files that people write by hand, in JSON, TOML or YAML, into plain values."""

import codecs
import json
import re
import sys
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from rep.base.errors import RepError

Syntax = Literal["JSON", "TOML", "YAML"]

_BETWEEN_VALUES = re.compile(r"\s*")
_LOOKALIKE = re.compile("[\u00a0\u200b\u2018\u2019\u201c\u201d]")


class DocumentError(RepError):
    """A file cannot be read or parsed. The message names it, and says what to change."""


def read_text(path: Path | None, shown: str, *, limit_bytes: int) -> str:
    """The text of a file, or of stdin for None. Errors call it `shown`."""
    try:
        with path.open("rb") if path else sys.stdin.buffer as file:
            data = file.read(limit_bytes + 1)
        if len(data) > limit_bytes:
            raise DocumentError(f"{shown}: is over the limit of {limit_bytes // 2**20} MiB")
        return decode_text(data)
    except OSError as error:
        raise DocumentError(f"cannot read {shown}: {error.strerror}") from error
    except ValueError as error:
        raise DocumentError(f"{shown}: {error}") from error


def decode_text(data: bytes) -> str:
    """Decodes UTF-8, or what Windows may write: a byte order mark, or UTF-16."""
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UnicodeError(f"is not UTF-8 text, at line {line}; save it as UTF-8") from None


def parse_documents(
    text: str,
    syntax: Syntax,
    shown: str,
    *,
    fraction: Callable[[str], Any] = float,
    yaml_fractions: bool = False,
) -> list[object]:
    """The documents in `text`. `fraction` reads the numbers of JSON and TOML that have a dot.

    YAML's stay text, unless `yaml_fractions` is set for a file whose values are passed on as JSON.
    """
    try:
        if syntax == "JSON":
            return _json_values(text, fraction)
        if syntax == "TOML":
            from rep.config.toml_documents import toml_document

            return [toml_document(text, fraction)]
        from rep.config.yaml_documents import yaml_documents

        return yaml_documents(text, fraction if yaml_fractions else None)
    except RecursionError:
        raise DocumentError(f"{shown}: is nested too deeply") from None
    except ArithmeticError:
        raise DocumentError(f"{shown}: invalid {syntax}: a number is out of range") from None
    except json.JSONDecodeError as error:
        raise DocumentError(
            f"{shown}: invalid JSON at line {error.lineno}, column {error.colno}: {error.msg}. "
            f"JSON needs double quotes, and allows no comment or trailing comma{_paste_hint(text)}"
        ) from None
    except ValueError as error:
        raise DocumentError(f"{shown}: invalid {syntax}: {error}{_paste_hint(text)}") from None


def _json_values(text: str, fraction: Callable[[str], Any]) -> list[object]:
    """Parses a series of JSON values, since Diego's client, cfdot, prints one on each line."""
    decoder = json.JSONDecoder(object_pairs_hook=_unique, parse_float=fraction, parse_constant=str)
    values: list[object] = []
    end = 0
    while (gap := _BETWEEN_VALUES.match(text, end)) and gap.end() < len(text):
        value, end = decoder.raw_decode(text, gap.end())
        values.append(value)
    return values


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Builds a JSON object, and refuses a key that is repeated with another value."""
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields and fields[key] != value:
            raise ValueError(f'"{key[:100]}" is given twice, with different values')
        fields[key] = value
    return fields


def _paste_hint(text: str) -> str:
    """Names what copying from a web page has left in the text, if anything."""
    if text.lstrip().startswith("```"):
        return "; remove the ``` lines"
    if found := _LOOKALIKE.search(text):
        line = text.count("\n", 0, found.start()) + 1
        return f"; line {line} has a {unicodedata.name(found[0]).lower()}"
    return ""
