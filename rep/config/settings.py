"""Reads the configuration: a JSON or TOML file, then `REP_*` variables, then flags."""

import json
import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar, get_args, get_origin, get_type_hints

from msgspec.structs import replace

from rep.base.errors import did_you_mean
from rep.config.definitions import Defaults
from rep.config.files import ConfigError as ConfigError
from rep.config.files import read_table
from rep.config.inert_keys import INERT_KEYS, is_for_other_mode, is_inert
from rep.config.profiles import load_profile
from rep.config.stacks import with_extra_stacks
from rep.model import gojson, loggregator
from rep.model.config import Config, Pause
from rep.model.validation import InvalidDefinitionError

C = TypeVar("C", bound=Config)

_MAX_UNKNOWN_SHOWN = 50


class Origin(NamedTuple):
    """Where a key was set."""

    prefix: str = ""
    """Names the file or the variable in a message, as in `REP_ZONE: `. Empty for a flag."""
    base: Path = Path()
    """Where a relative path in its value starts."""


def load_config(
    path: Path | None,
    *,
    environ: Mapping[str, str],
    flags: Mapping[str, object],
    warn: Callable[[str], None],
) -> Config:
    """Loads one cell's configuration. A mistake raises `ConfigError`; warnings go to `warn`."""
    return load_settings(Config, path, environ=environ, flags=flags, warn=warn)[0]


def load_settings(
    kind: type[C],
    path: Path | None,
    *,
    environ: Mapping[str, str],
    flags: Mapping[str, object],
    warn: Callable[[str], None],
    in_use: Collection[str] = (),
) -> tuple[C, dict[str, Origin]]:
    """Loads a configuration of type `kind`, and says where each key was set.

    The keys `in_use` have an effect for the caller, even if they have none on a single cell.
    """
    keys = kind.__struct_fields__
    from_file = read_table(path) if path else {}
    if path and not from_file:
        warn(f"{path}: sets nothing, so the defaults apply")
    fields = {_canonical(key, keys): value for key, value in from_file.items()}
    origins = dict.fromkeys(fields, Origin(f"{path}: ", path.parent) if path else Origin())
    for key in keys:
        if text := environ.get(variable := f"REP_{key.upper()}"):
            fields[key], origins[key] = _from_text(kind, key, text), Origin(f"{variable}: ")
    for key, value in flags.items():
        fields[key], origins[key] = value, Origin()
    in_doubt = {key: value for key, value in fields.items() if key not in in_use}
    _check_keys(in_doubt, keys, prefix=f"{path}: " if path else "", warn=warn)
    if isinstance(given := fields.get("loggregator"), dict):
        fields["loggregator"] = _known_to_loggregator(given, origins["loggregator"].prefix, warn)
    if "sim_profile" in fields:
        prefix, base = origins["sim_profile"]
        try:
            fields["sim_profile"] = load_profile(fields["sim_profile"], base=base)
        except ConfigError as error:
            raise ConfigError(f"{prefix}sim_profile: {error}") from error
    try:
        config = gojson.convert(
            _known(fields, keys), kind, known_keys_only=True, dec_hook=_duration
        )
        Defaults.of(config)
    except (gojson.DecodeError, InvalidDefinitionError) as error:
        prefix = origins.get(error.key, Origin()).prefix
        raise ConfigError(f"{prefix}{error}{_choices(error.key)}") from error
    if "sim_profile" in fields and config.backend != "sim":
        warn("sim_profile has no effect: the backend is not sim")
    if config.allowed_host_paths:
        config = _with_resolved_host_paths(config, origins["allowed_host_paths"].base)
    return with_extra_stacks(config), origins


def _with_resolved_host_paths(config: C, base: Path) -> C:
    """Resolves links once, so that a workload cannot widen what is allowed by making one."""
    paths = (base / os.path.expanduser(each) for each in config.allowed_host_paths)  # noqa: PTH111
    return replace(config, allowed_host_paths=tuple(map(os.path.realpath, paths)))


def _known(fields: Mapping[str, object], keys: Collection[str]) -> dict[str, object]:
    return {key: value for key, value in fields.items() if key in keys}


def _known_to_loggregator(
    given: Mapping[str, object], prefix: str, warn: Callable[[str], None]
) -> dict[str, object]:
    """The keys of `loggregator` that have an effect. An unknown one gets only a warning."""
    keys = loggregator.LoggregatorSettings.__struct_encode_fields__
    unknown = [k for k in given if k.lower() not in keys and k not in loggregator.UNUSED_KEYS]
    for key in unknown[:_MAX_UNKNOWN_SHOWN]:
        warn(f'{prefix}loggregator: unknown key "{key[:100]}"{did_you_mean(key, keys)}')
    return {key: value for key, value in given.items() if key.lower() in keys}


def _duration(kind: type[Pause], value: object) -> Pause:
    return kind.parse(value)


def _canonical(key: str, keys: Collection[str]) -> str:
    """A key's declared spelling: as in Go, any case matches. An unknown key stays as written."""
    return key.lower() if key.lower() in keys or is_inert(key.lower()) else key


def _check_keys(
    fields: Mapping[str, object], keys: Collection[str], *, prefix: str, warn: Callable[[str], None]
) -> None:
    unknown = [key for key in fields if key not in keys]
    joined = bool(fields.get("bbs_address"))
    other_mode = (key for key in keys if key in fields and is_for_other_mode(key, joined=joined))
    if inert := sorted((*filter(is_inert, unknown), *other_mode)):
        warn(f"{prefix}these keys have no effect here: {', '.join(inert)}")
    unknown = [key for key in unknown if not is_inert(key)]
    problems = [
        f'{prefix}unknown key "{key[:100]}"{did_you_mean(key, (*keys, *INERT_KEYS))}'
        for key in unknown[:_MAX_UNKNOWN_SHOWN]
    ]
    if more := len(unknown) - len(problems):
        problems.append(f"{prefix}and {more:,} more unknown keys")
    # A real Diego's file may come from a release that has keys which we have never seen.
    if problems and not joined:
        raise ConfigError("\n".join(problems))
    for problem in problems:
        warn(problem)


def _from_text(kind: type[Config], key: str, text: str) -> object:
    """Parses a `REP_*` variable for its key: as text, as a list with commas, or else as JSON."""
    default = getattr(kind(), key)
    if isinstance(default, str | Pause):
        return text
    is_list = isinstance(default, tuple) or key == "supported_providers"
    if is_list and not text.lstrip().startswith("["):
        return [item.strip() for item in text.split(",")]
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _choices(key: str) -> str:
    """A hint that lists the values of `key`, if it only takes a few."""
    hint = get_type_hints(Config).get(key)
    return f"; use one of {', '.join(get_args(hint))}" if get_origin(hint) is Literal else ""
