"""Coerces what a person wrote to the model's types, such as "2" to 2, or says what is wrong."""

import datetime
import math
import os
import re
from collections.abc import Mapping
from decimal import Decimal
from functools import cache, lru_cache
from typing import Any

from msgspec import inspect as types

from rep.base.errors import did_you_mean
from rep.model.actions import EnvironmentVariable, RunAction
from rep.model.gojson import MAX_DEPTH, valid_text
from rep.model.introspection import type_info
from rep.workloads.errors import BadKeyError

Fields = Mapping[str, types.Type]

_MAX_KEY_CHARS = 200
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def folded(key: object) -> str:
    """A key without its case and separators, so that `memory_mb` and `MemoryMB` match."""
    return _folded(str(key)[:_MAX_KEY_CHARS])


@lru_cache(maxsize=1024)
def _folded(key: str) -> str:
    return re.sub(r"[\s_-]", "", key.lower())


@cache
def fields_of(cls: type) -> Fields:
    """The keys of a struct, each with its type."""
    info = type_info(cls)
    assert isinstance(info, types.StructType)
    return _fields(info)


def coerce_table(value: object, fields: Fields, path: str = "", depth: int = 0) -> dict[str, Any]:
    """Coerces a table to `fields`. Keys get their declared spelling, and null ones are dropped."""
    if not isinstance(value, dict):
        raise _wrong_value(value, f"a table with keys such as {', '.join(list(fields)[:3])}", path)
    declared = {folded(key): key for key in fields}
    coerced: dict[str, Any] = {}
    for written, item in value.items():
        where = f"{path}.{str(written)[:100]}".lstrip(".")
        if (key := declared.get(folded(written))) is None:
            choices = f"; use one of {', '.join(fields)}" if path else "; see `rep apply --help`"
            hint = did_you_mean(str(written), fields) or choices
            raise BadKeyError(where, f"unknown key{hint}")
        if key in coerced:
            raise BadKeyError(where, f"is already given as {key}; remove one")
        if item is not None:
            coerced[key] = _coerce(item, fields[key], where, depth + 1)
    return coerced


def _fields(info: types.StructType) -> Fields:
    return {field.encode_name: field.type for field in info.fields}


def _coerce(value: object, info: types.Type, path: str, depth: int) -> object:
    if depth > MAX_DEPTH:
        raise BadKeyError(path.partition(".")[0], f"is nested more than {MAX_DEPTH} levels deep")
    match info:
        case types.Metadata(type=inner):
            return _coerce(value, inner, path, depth)
        case types.UnionType(types=choices):
            lists = [each for each in choices if isinstance(each, types.CollectionType)]
            tables = [e for e in choices if isinstance(e, types.StructType | types.DictType)]
            alike = lists if isinstance(value, list) else tables if isinstance(value, dict) else []
            chosen = (alike or choices)[0]
            return _coerce(value, chosen, path, depth)
        case types.StructType():
            coerced = coerce_table(value, _fields(info), path, depth)
            if info.cls is RunAction and isinstance(value, dict):
                _refuse_joined_args(value.get("args"), path)
            return coerced
        case types.CollectionType(item_type=item):
            items = _items(value, item, path)
            return [_coerce(each, item, f"{path}[{i}]", depth + 1) for i, each in enumerate(items)]
        case types.DictType(value_type=item):
            if not isinstance(value, dict):
                raise _wrong_value(value, "a table of names and values", path)
            return {
                _text(key, path): _coerce(each, item, f"{path}.{key}", depth + 1)
                for key, each in value.items()
            }
        case types.StrType():
            return _text(value, path)
        case types.IntType():
            return _integer(value, info, path)
        case types.BoolType():
            if (truth := _BOOLEANS.get(_text(value, path).lower())) is None:
                raise _wrong_value(value, "true or false", path)
            return truth
        case types.LiteralType(values=allowed):
            by_folded = {folded(each): each for each in allowed}
            if folded(value) not in by_folded:
                raise _wrong_value(value, " or ".join(str(each) for each in allowed if each), path)
            return by_folded[folded(value)]
    return _untyped(value, info, path, depth)


def _untyped(value: object, info: types.Type, path: str, depth: int) -> object:
    """Copies a value that may be of any type, such as a route's, as plain JSON values."""
    if isinstance(value, dict):
        return {_text(k, path): _coerce(v, info, path, depth + 1) for k, v in value.items()}
    if isinstance(value, list):
        return [_coerce(each, info, path, depth + 1) for each in value]
    if isinstance(value, Decimal | float) and Decimal(value).is_finite() and math.isfinite(value):
        return float(value)
    return value if value is None or isinstance(value, int) else _text(value, path)


def _items(value: object, item: types.Type, path: str) -> list[Any]:
    """Makes a value a list. One item needs no brackets; `env` may be a table or `NAME=value`."""
    is_env = isinstance(item, types.StructType) and item.cls is EnvironmentVariable
    if is_env and isinstance(value, dict):
        return [
            _callers(_text(k, path), f"{path}.{k}")
            if v is None
            else {"name": k, "value": _text(v, f"{path}.{k}")}
            for k, v in value.items()
        ]
    items = value if isinstance(value, list) else [value]
    if is_env:
        return [_variable(each, f"{path}[{i}]") for i, each in enumerate(items)]
    return items


def _variable(value: object, path: str) -> object:
    if not isinstance(value, str):
        return value
    name, equals, text = value.partition("=")
    return {"name": name, "value": text} if equals else _callers(name, path)


def _callers(name: str, path: str) -> dict[str, str]:
    """The variable that a bare name in `env` stands for: that of whoever runs the command."""
    if (value := os.environ.get(name.strip())) is None:
        why = f'has no value, and you have no variable "{name[:100]}"; set it, or write a value'
        raise BadKeyError(path, why)
    return {"name": name.strip(), "value": value}


def _refuse_joined_args(args: object, path: str) -> None:
    if isinstance(args, str) and len(args.split()) > 1:
        raise _wrong_value(args, 'a list, such as ["-c", "echo hello"]', f"{path}.args")


def _text(value: object, path: str) -> str:
    match value:
        case bool():
            return str(value).lower()
        case str() | int() | float() | Decimal():
            return valid_text(str(value))
        case datetime.date() | datetime.time():
            return value.isoformat()
        case None:
            raise BadKeyError(path, 'has no value; write "" for an empty one')
    raise _wrong_value(value, "one value, in quotes if it holds a colon or brackets", path)


def _integer(value: object, info: types.IntType, path: str) -> int:
    text = "" if isinstance(value, list | dict) else _text(value, path).strip()
    if isinstance(value, Decimal) and value.is_finite() and abs(value.adjusted()) < 20:
        text = f"{value:f}"
    if not (match := re.fullmatch(r"([-+]?[0-9]{1,20})(?:\.0+)?", text.replace("_", ""))):
        raise _wrong_value(value, "a whole number", path)
    number = int(match[1])
    if info.ge is not None and number < info.ge:
        raise _wrong_value(value, f"{info.ge} or more", path)
    if info.le is not None and number > info.le:
        raise _wrong_value(value, f"at most {info.le}", path)
    return number


def _wrong_value(value: object, wanted: str, path: str) -> BadKeyError:
    match value:
        case dict():
            found = "a table"
        case list():
            found = "a list"
        case None:
            found = "nothing"
        case _:
            found = f'"{str(value)[:100]}"'
    return BadKeyError(path, f"must be {wanted}, not {found}")
