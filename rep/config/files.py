"""Reads the files that people write by hand, in JSON or TOML."""

import json
import os
import tomllib
from pathlib import Path
from typing import Any, TypeVar, get_args

from rep.base.errors import RepError, did_you_mean
from rep.base.handwritten import decode_text, syntax_hint, unique_pairs
from rep.model import gojson
from rep.model.profile import FaultKind

T = TypeVar("T")

MAX_FILE_BYTES = 2**20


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
        text = decode_text(data)
        is_json = path.suffix.lower() == ".json" or text.lstrip().startswith("{")
        fields = (
            json.loads(text, object_pairs_hook=unique_pairs) if is_json else tomllib.loads(text)
        )
        if is_json and gojson.valid_text(flat := json.dumps(fields, ensure_ascii=False)) != flat:
            raise ValueError("an escape stands for half of a character")
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeError as error:
        raise ConfigError(f"{path}: {error}") from error
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path}: invalid TOML: {error}{syntax_hint(text)}") from error
    except json.JSONDecodeError as error:
        hint = syntax_hint(text) or "; JSON allows no comment or trailing comma"
        raise ConfigError(f"{path}: invalid JSON: {error}{hint}") from error
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path}: invalid JSON: {error}") from error
    if not isinstance(fields, dict):
        raise ConfigError(f"{path}: must hold one JSON object")
    return fields
