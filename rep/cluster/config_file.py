"""Reads the configuration: a JSON or TOML file, then `REP_*` variables, then flags."""

import codecs
import json
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

from rep.base.errors import RepError, did_you_mean
from rep.cluster.definitions import Defaults
from rep.cluster.inert_keys import INERT_KEYS, is_idle, is_inert
from rep.model import gojson
from rep.model.config import Config, Pause
from rep.model.validation import InvalidDefinitionError

MAX_FILE_BYTES = 2**20
_KEYS = Config.__struct_fields__


class ConfigError(RepError):
    pass


def load_config(
    path: Path | None,
    *,
    environ: Mapping[str, str],
    flags: Mapping[str, object],
    warn: Callable[[str], None],
) -> Config:
    from_file = _read(path) if path else {}
    fields = {_canonical(key): value for key, value in from_file.items()}
    origins = dict.fromkeys(fields, f"{path}: ")
    for key in _KEYS:
        if text := environ.get(variable := f"REP_{key.upper()}"):
            fields[key], origins[key] = _from_text(key, text), f"{variable}: "
    for key, value in flags.items():
        fields[key], origins[key] = value, ""
    _check_keys(fields, prefix=f"{path}: ", warn=warn)
    try:
        config = gojson.convert(fields, Config, dec_hook=_duration)
        Defaults.of(config)
    except (gojson.DecodeError, InvalidDefinitionError) as error:
        key = str(error).partition(":")[0].partition("[")[0]
        raise ConfigError(f"{origins.get(key, '')}{error}{_choices(key)}") from error
    return config


def _duration(kind: type[Pause], value: object) -> Pause:
    return kind.parse(value)


def _canonical(key: str) -> str:
    """Keys match in any case, as in Go. An unknown one keeps its spelling for the error."""
    return key.lower() if key.lower() in _KEYS or is_inert(key.lower()) else key


def _check_keys(fields: Mapping[str, object], *, prefix: str, warn: Callable[[str], None]) -> None:
    foreign = [key for key in fields if key not in _KEYS]
    joined = bool(fields.get("bbs_address"))
    idle = (key for key in _KEYS if key in fields and is_idle(key, joined=joined))
    if inert := sorted((*filter(is_inert, foreign), *idle)):
        warn(f"{prefix}these keys have no effect here: {', '.join(inert)}")
    problems = [
        f'{prefix}unknown key "{key}"{did_you_mean(key, (*_KEYS, *INERT_KEYS))}'
        for key in foreign
        if not is_inert(key)
    ]
    # A real Diego's file may come from a release that has keys which we have never seen.
    if problems and not joined:
        raise ConfigError("\n".join(problems))
    for problem in problems:
        warn(problem)


def _read(path: Path) -> dict[str, Any]:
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
        raise ConfigError(f"{path}: invalid TOML: {error}") from error
    except json.JSONDecodeError as error:
        hint = "JSON allows no comment or trailing comma" if text.strip() else "the file is empty"
        raise ConfigError(f"{path}: invalid JSON: {error}; {hint}") from error
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path}: invalid JSON: {error}") from error
    if not isinstance(fields, dict):
        raise ConfigError(f"{path}: must hold one JSON object")
    return fields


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


def _from_text(key: str, text: str) -> object:
    """Text stays text where the key takes text. Elsewhere it is JSON, or a list with commas."""
    default = getattr(Config(), key)
    if isinstance(default, str | Pause):
        return text
    is_list = isinstance(default, tuple) or key == "supported_providers"
    if is_list and not text.lstrip().startswith("["):
        return [item.strip() for item in text.split(",")]
    try:
        return json.loads(text)
    except ValueError:
        return text


def _choices(key: str) -> str:
    hint = get_type_hints(Config).get(key)
    return f"; use one of {', '.join(get_args(hint))}" if get_origin(hint) is Literal else ""
