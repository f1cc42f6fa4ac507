"""JSON as Go's `encoding/json` reads and writes it.

msgspec does the parsing and the type checks. This shim adds what Go does differently:
keys match in any case, `null` means the zero value, and only the first value is read.
"""

import json
import re
from collections.abc import Callable
from decimal import Decimal
from functools import cache
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec
from msgspec import inspect as types
from msgspec.structs import astuple

from rep.base.errors import RepError, did_you_mean
from rep.model.introspection import type_info

T = TypeVar("T")

Int32 = Annotated[int, msgspec.Meta(ge=-(2**31), le=2**31 - 1)]
UInt32 = Annotated[int, msgspec.Meta(ge=0, le=2**32 - 1)]
Int64 = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
OmitEmpty = Annotated[T, msgspec.Meta(extra={"omitempty": True})]
"""Marks a field that `encode` leaves out when it is empty, like Go's `omitempty`."""
NeverNull = Annotated[T, msgspec.Meta(extra={"never_null": True})]
"""Marks a field that refuses `null`, as a Go type with a decoder of its own does."""

MAX_DEPTH = 200
_TOO_DEEP = f"JSON is nested more than {MAX_DEPTH} levels deep"
_SURROGATE = re.compile("[\ud800-\udfff]")
_ESCAPES = [(char.encode(), f"\\u{ord(char):04x}".encode()) for char in "<>&\u2028\u2029"]
_LESS, _GREATER, _AMPERSAND = b"<>&"
_AS_IS = frozenset({int, bool, type(None)})


class DecodeError(RepError):
    """The JSON is invalid, or does not fit the type. `path` is the field's, if that is known."""

    def __init__(self, text: str, path: str = "") -> None:
        super().__init__(text)
        self.path = path

    @property
    def key(self) -> str:
        """The top-level field."""
        return self.path.partition("[")[0].partition(".")[0]


class LimitError(DecodeError):
    """The JSON is past one of our limits, although Go would have read it."""


def decode(data: bytes, into: type[T]) -> T:
    return convert(parse(data), into)


def decode_exact(data: bytes, into: type[T]) -> T | None:
    """Decodes quickly into a struct that forbids unknown fields. On None, use `decode`."""
    try:
        return msgspec.json.decode(data, type=into)
    except (ValueError, RecursionError):
        return None


def convert(
    value: object,
    into: type[T],
    *,
    known_keys_only: bool = False,
    dec_hook: Callable[[type, Any], Any] | None = None,
) -> T:
    """Converts parsed JSON to a type. Errors name the field, as in `Tasks[0].MemoryMB`."""
    cls: type = into
    try:
        normalized = _normalize(value, _shape_of(cls), 0, known_keys_only)
    except _UnknownKeyError as error:
        where = "".join(reversed(error.path)).lstrip(".")
        raise DecodeError(f"{where}: unknown key{error.hint}", where) from None
    try:
        return msgspec.convert(normalized, into, dec_hook=dec_hook)
    except msgspec.ValidationError as error:
        # msgspec gives the path only in its text. A struct's own check puts the field first.
        what, at, where = str(error).rpartition(" - at `$")
        text = f"{where.strip('.`')}: {what}" if at else str(error)
        raise DecodeError(text, text.partition(":")[0]) from None


def encode(value: object) -> bytes:
    """Encodes as Go does: honours `OmitEmpty`, sorts maps, and writes floats in Go's way."""
    return encode_verbatim(_plain(value))


def encode_verbatim(value: object) -> bytes:
    """Encodes quickly, with Go's escapes only: for values that need no more of `encode`."""
    data = msgspec.json.encode(value)
    if _LESS in data or _GREATER in data or _AMPERSAND in data or not data.isascii():
        for raw, escaped in _ESCAPES:
            data = data.replace(raw, escaped)
    return data


def fragment(value: object) -> object:
    """Encodes a value ahead of time, to be a part of many that go to `encode_verbatim`."""
    plain = _plain(value)
    return plain if isinstance(plain, str | int) else msgspec.Raw(msgspec.json.encode(plain))


def is_longer(value: object, limit_bytes: int) -> bool:
    """Whether its compact JSON is over the limit. What has no JSON is for `convert` to refuse."""
    try:
        return len(msgspec.json.encode(value)) > limit_bytes
    except (TypeError, ValueError, RecursionError):
        return False


def valid_text(text: str) -> str:
    """Replaces lone surrogates, which no encoder accepts."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def parse(data: bytes) -> object:
    """Parses the first JSON value in `data`, with no check of its type."""
    try:
        return msgspec.json.decode(data)
    except (ValueError, RecursionError):
        pass  # Go forgives trailing bytes and broken UTF-8, and so does the slower parser.
    text = data.decode(errors="replace").lstrip(" \t\r\n")
    if not text:
        raise DecodeError("the body is empty")
    try:
        value, _ = json.JSONDecoder(parse_constant=_refuse_constant).raw_decode(text)
        return msgspec.json.decode(valid_text(json.dumps(value, ensure_ascii=False)))
    except RecursionError:
        raise LimitError(_TOO_DEEP) from None
    except ValueError as error:
        raise DecodeError(f"invalid JSON: {error}") from None


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a number")


class _Shape(NamedTuple):
    """What `_normalize` must know of a type. At most one of its parts is set."""

    struct: type | None = None
    items: "_Shape | None" = None
    """Of a list."""
    values: "_Shape | None" = None
    """Of a map."""
    is_any: bool = False
    zero: object = None


class _FieldInfo(NamedTuple):
    """How one field of a struct is named, typed and marked in JSON."""

    key: str
    shape: _Shape
    omit_empty: bool
    is_optional: bool
    never_null: bool


class _UnknownKeyError(Exception):
    """Gathers its path, from the inside out, as it rises: good input then pays for none."""

    def __init__(self, key: str, hint: str) -> None:
        self.path = [f".{key[:100]}"]
        self.hint = hint


_ZERO: dict[type, object] = {types.StrType: "", types.IntType: 0}


@cache
def _shape_of(cls: type) -> _Shape:
    return _shape(type_info(cls))


def _shape(info: types.Type) -> _Shape:
    if isinstance(info, types.Metadata):
        info = info.type
    if isinstance(info, types.UnionType):
        info = info.types[0]
    match info:
        case types.StructType():
            return _Shape(struct=info.cls, zero={})
        case types.CollectionType():
            return _Shape(items=_shape(info.item_type))
        case types.DictType():
            return _Shape(values=_shape(info.value_type))
    return _Shape(is_any=isinstance(info, types.AnyType), zero=_ZERO.get(type(info)))


@cache
def _fields(cls: type) -> dict[str, _FieldInfo]:
    """A struct's fields, in their order, by lower-case key."""
    info = type_info(cls)
    assert isinstance(info, types.StructType)
    found = {}
    for field in info.fields:
        marked = field.type if isinstance(field.type, types.Metadata) else None
        marks = (marked and marked.extra) or {}
        found[field.encode_name.lower()] = _FieldInfo(
            key=field.encode_name,
            shape=_shape(field.type),
            omit_empty="omitempty" in marks,
            is_optional=marked is not None and isinstance(marked.type, types.UnionType),
            never_null="never_null" in marks,
        )
    return found


def _normalize(value: Any, shape: _Shape, depth: int, strict: bool) -> object:
    """Gives keys their declared spelling and nulls their zero value."""
    is_map = isinstance(value, dict)
    if not (is_map or isinstance(value, list)):
        return shape.zero if value is None else value
    if depth >= MAX_DEPTH:
        raise LimitError(_TOO_DEEP)
    depth += 1
    if is_map and shape.struct:
        return _normalize_struct(value, _fields(shape.struct), depth, strict)
    if shape.is_any:  # Kept as it is, but held to the depth limit too.
        for item in value.values() if is_map else value:
            if isinstance(item, (list, dict)):
                _normalize(item, shape, depth, strict)
    elif inner := shape.values if is_map else shape.items:
        normalized = value.copy()
        for key, item in value.items() if is_map else enumerate(value):
            if type(item) is not str:
                try:
                    normalized[key] = _normalize(item, inner, depth, strict)
                except _UnknownKeyError as error:
                    error.path.append(f".{key}" if is_map else f"[{key}]")
                    raise
        return normalized
    return value


def _normalize_struct(
    value: dict[str, object], fields: dict[str, _FieldInfo], depth: int, strict: bool
) -> dict[str, object]:
    normalized: dict[str, object] = {}
    for key, item in value.items():
        field = fields.get(key) or fields.get(key.lower())
        if field is None:
            if strict:
                known = (each.key for each in fields.values())
                raise _UnknownKeyError(key, did_you_mean(key, known))
        elif isinstance(item, (list, dict)):
            try:
                normalized[field.key] = _normalize(item, field.shape, depth, strict)
            except _UnknownKeyError as error:
                error.path.append(f".{field.key}")
                raise
        elif item is not None or field.never_null:
            normalized[field.key] = item
    return normalized


def _plain(value: object) -> object:
    """Turns a value into built-in types that msgspec will write as Go would."""
    if isinstance(value, str):
        return value if value.isascii() else _string(value)
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, msgspec.Struct):
        plain = {}
        fields = _fields(type(value)).values()
        for (key, _, omit_empty, is_optional, _), item in zip(fields, astuple(value), strict=True):
            # An optional number is a pointer in Go: only its absence is left out, not a zero.
            if omit_empty and (item is None if is_optional else not item):
                continue
            if type(item) in _AS_IS or (type(item) is str and item.isascii()):
                plain[key] = item  # Most fields, so they are spared a call.
            elif item is not msgspec.UNSET:
                plain[key] = _plain(item)
        return plain
    if isinstance(value, dict):
        return {valid_text(key): _plain(value[key]) for key in sorted(value)}
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return _float(value)
    return value


def _string(value: str) -> msgspec.Raw:
    """Encodes text as Go does: an invalid byte as an escape, a real U+FFFD as itself."""
    pieces = (msgspec.json.encode(piece)[1:-1] for piece in _SURROGATE.split(value))
    return msgspec.Raw(b'"%s"' % b"\\ufffd".join(pieces))


def _float(value: float) -> msgspec.Raw:
    exact = Decimal(repr(value)).normalize()
    if not exact.is_finite():
        raise ValueError(f"unsupported value: {value}")
    plain = value == 0 or 1e-6 <= abs(value) < 1e21
    return msgspec.Raw(format(exact, "f" if plain else "e").encode())
