"""Finds and reads files of settings: configurations, profiles and scenarios."""

import json
import os
from pathlib import Path
from typing import Any, TypeVar, get_args

from rep.base.errors import RepError, did_you_mean
from rep.config.documents import DocumentError, parse_documents, read_text
from rep.model import gojson
from rep.model.profile import FaultKind

T = TypeVar("T")

MAX_FILE_BYTES = 2**20


class ConfigError(RepError):
    """A setting, or a file of settings, is wrong. The message says which."""


def typed(fields: object, into: type[T], *, prefix: str = "") -> T:
    """Converts parsed settings to the type `into`, and refuses unknown keys.

    A field whose type is one of our own classes is read by that class's `parse`.
    """
    try:
        return gojson.convert(
            fields,
            into,
            known_keys_only=True,
            dec_hook=lambda kind, value: kind.parse(value),  # type: ignore[attr-defined]
        )
    except gojson.DecodeError as error:
        kinds = f"; use one of {', '.join(get_args(FaultKind))}"
        hint = kinds if error.path.rpartition(".")[2] == "kind" else ""
        raise ConfigError(f"{prefix}{error}{hint}") from error


def shipped_names(directory: Path) -> list[str]:
    return sorted(path.stem for path in directory.glob("*.toml"))


def find_file(name: str, *, shipped: Path, base: Path, what: str) -> Path:
    """Finds a file that ships with rep by its name, or else the user's own by its path.

    The shipped one wins, so that a command means the same in every directory.
    """
    names = shipped_names(shipped)
    if name in names:
        return shipped / f"{name}.toml"
    if name and os.path.exists(base / name):  # noqa: PTH110 - Path.exists can raise.
        return base / name
    hint = did_you_mean(name, names) or f"; those shipped are {', '.join(names)}"
    raise ConfigError(f'there is no {what} or file "{name[:200]}"{hint}')


def read_table(path: Path) -> dict[str, Any]:
    """The settings in a JSON or TOML file."""
    try:
        text = read_text(path, str(path), limit_bytes=MAX_FILE_BYTES)
        is_json = path.suffix.lower() == ".json" or text.lstrip().startswith("{")
        documents = parse_documents(text, "JSON" if is_json else "TOML", str(path))
    except DocumentError as error:
        raise ConfigError(str(error)) from error
    match documents:
        case [dict(fields)]:
            if (
                is_json
                and gojson.valid_text(flat := json.dumps(fields, ensure_ascii=False)) != flat
            ):
                raise ConfigError(f"{path}: invalid JSON: an escape stands for half of a character")
            return fields
        case []:
            raise ConfigError(f"{path}: invalid JSON: the file is empty")
    raise ConfigError(f"{path}: must hold one JSON object")
