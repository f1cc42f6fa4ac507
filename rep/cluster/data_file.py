"""Reads the files that people write by hand, in JSON or TOML."""

import codecs
import json
import os
import re
import tomllib
import unicodedata
from pathlib import Path
from typing import Any, TypeVar, get_args

from rep.base.errors import RepError, did_you_mean
from rep.model import gojson
from rep.model.profile import FaultKind

T = TypeVar("T")

MAX_FILE_BYTES = 2**20
_LOOKALIKE = re.compile("[\u00a0\u200b\u2018\u2019\u201c\u201d]")


class ConfigError(RepError):
    pass


def typed(fields: object, into: type[T], *, prefix: str = "") -> T:
    """Refuses unknown keys. A field of a class of our own is read by that class's `parse`."""
    try:
        return gojson.convert(
            fields,
            into,
            known_keys_only=True,
            dec_hook=lambda kind, value: kind.parse(value),  # type: ignore[attr-defined]
        )
    except gojson.DecodeError as error:
        kinds = f"; use one of {', '.join(get_args(FaultKind))}"
        hint = kinds if "kind: Invalid enum value" in str(error) else ""
        raise ConfigError(f"{prefix}{error}{hint}") from error


def shipped_names(directory: Path) -> list[str]:
    return sorted(path.stem for path in directory.glob("*.toml"))


def find_file(name: str, *, shipped: Path, base: Path, what: str) -> Path:
    """A shipped file's name wins, so that a command means the same in every directory."""
    names = shipped_names(shipped)
    if name in names:
        return shipped / f"{name}.toml"
    if name and os.path.exists(base / name):  # noqa: PTH110 - this one never raises.
        return base / name
    hint = did_you_mean(name, names) or f"; those shipped are {', '.join(names)}"
    raise ConfigError(f'there is no {what} or file "{name[:200]}"{hint}')


def read_table(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise ConfigError(f"{path}: is over the limit of {MAX_FILE_BYTES // 2**20} MiB")
        text = _text(data)
        is_json = path.suffix.lower() == ".json" or text.lstrip().startswith("{")
        fields = json.loads(text, object_pairs_hook=_unique) if is_json else tomllib.loads(text)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeError as error:
        raise ConfigError(f"{path}: is not UTF-8 text: {error}") from error
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path}: invalid TOML: {error}{_hint(text)}") from error
    except json.JSONDecodeError as error:
        hint = _hint(text) or "; JSON allows no comment or trailing comma"
        raise ConfigError(f"{path}: invalid JSON: {error}{hint}") from error
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path}: invalid JSON: {error}") from error
    if not isinstance(fields, dict):
        raise ConfigError(f"{path}: must hold one JSON object")
    return fields


def _hint(text: str) -> str:
    """What copying from a page leaves behind, and parsers describe badly."""
    if not text.strip():
        return "; the file is empty"
    if text.lstrip().startswith("```"):
        return "; remove the ``` lines"
    if found := _LOOKALIKE.search(text):
        line = text.count("\n", 0, found.start()) + 1
        return f"; line {line} has a {unicodedata.name(found[0]).lower()}"
    return ""


def _text(data: bytes) -> str:
    """Editors and shells on Windows add a byte order mark, or write UTF-16."""
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if wide else "utf-8-sig")


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields and fields[key] != value:
            raise ValueError(f'"{key}" is given twice, with different values')
        fields[key] = value
    return fields
