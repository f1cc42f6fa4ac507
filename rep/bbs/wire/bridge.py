"""Converts between protobuf messages and cfdot's JSON, by the rules of `proto/json.proto`.

Reading is forgiving, since the records are other people's: an unknown enum value reads as
the zero one, a route that is not JSON as its text, and a number too large as the largest.
So is writing: parts of a definition are kept unchecked, and what a field cannot hold is left out.
"""

from collections.abc import Callable, Mapping, MutableSequence
from functools import cache, partial
from operator import methodcaller
from typing import Any

import msgspec
from google.protobuf import message as protobuf
from google.protobuf import message_factory
from google.protobuf.descriptor import FieldDescriptor

from rep.bbs.wire.schema import JsonStyle, json_style, message_class
from rep.bbs.wire.unknown_fields import take_unknown
from rep.model import gojson

Json = dict[str, Any]
_Write = Callable[[Any, str, Any], None]

_MAX_INT64 = 2**63 - 1


def decode(name: str, data: bytes, unknown: Callable[[list[str]], None] | None = None) -> Json:
    """Reads the message of that name as JSON. Raises `DecodeError`.

    `unknown` is given the names of the fields that rep lacks, which are left out.
    """
    try:
        message = message_class(name).FromString(data)
        if unknown:
            unknown(take_unknown(message))
        return to_json(message)
    except (protobuf.DecodeError, UnicodeDecodeError) as error:
        raise gojson.DecodeError(f"invalid {name}: {error}") from error


def encode(name: str, value: object) -> bytes:
    return from_json(name, value).SerializeToString()


def encode_listed(name: str, record: object) -> bytes:
    """Encodes a list response with one record. Joined, these make the whole list."""
    listing: Any = message_class("Listing")()
    listing.records.append(encode(name, record))
    return bytes(listing.SerializeToString())


def to_json(message: Any) -> Json:
    if message.DESCRIPTOR.name == "ProtoRoutes":
        return {key: _read_route(text) for key, text in message.routes.items()}
    found: Json = {}
    for field in message.DESCRIPTOR.fields:
        absent = field.has_presence and not message.HasField(field.name)
        if oneof := _oneof(field):
            found[oneof] = None if absent else _entries(message, field)
        elif json_style(field) is JsonStyle.INLINE:
            found |= _read_field(message, field)
        elif not absent:
            found |= _entries(message, field)
    return found


def from_json(name: str, value: object) -> protobuf.Message:
    """Builds the message of that name from JSON or structs. Keys that it lacks are ignored."""
    message = message_class(name)()
    _fill(message, msgspec.to_builtins(value))
    return message


def _oneof(field: FieldDescriptor) -> str:
    """The name of the field's oneof, unless protoc made it up for an `optional`."""
    oneof = field.containing_oneof
    return "" if oneof is None or oneof.name.startswith("_") else str(oneof.name)


def _map_value(field: Any) -> Any:
    return field.message_type.fields_by_name["value"]


def _entries(message: Any, field: Any) -> Json:
    if json_style(field) is JsonStyle.OMIT_EMPTY and not getattr(message, field.name):
        return {}
    return {field.name: _read_field(message, field)}


def _read_field(message: Any, field: Any) -> Any:
    value = getattr(message, field.name)
    if isinstance(value, Mapping):
        return {key: _read(_map_value(field), value[key]) for key in value} or None
    if isinstance(value, MutableSequence):
        return [_read(field, item) for item in value] or None
    return _read(field, value)


def _read(field: Any, value: Any) -> Any:
    if field.message_type:
        return to_json(value)
    if field.enum_type:
        known = field.enum_type.values_by_number
        name = known[value if value in known else 0].name
        return "" if name.endswith("_UNSET") else name
    return min(value, _MAX_INT64) if field.type == field.TYPE_UINT64 else value


def _read_route(text: bytes) -> object:
    try:
        return gojson.decode(text, object)
    except gojson.DecodeError:
        return text.decode(errors="replace")


def _fill(message: Any, value: Json) -> None:
    message.SetInParent()
    if message.DESCRIPTOR.name == "ProtoRoutes":
        message.routes.update({key: gojson.encode(route) for key, route in value.items()})
        return
    for name, source, write in _writers(message.DESCRIPTOR):
        item = source(value)
        if item is not None:
            try:
                write(message, name, item)
            except (TypeError, ValueError, AttributeError):
                message.ClearField(name)


@cache
def _writers(descriptor: Any) -> list[tuple[str, Callable[[Json], Any], _Write]]:
    """For each field of a message: its name, how to find its value in JSON, and how to set it."""
    return [(field.name, _source(field), _writer(field)) for field in descriptor.fields]


def _source(field: Any) -> Callable[[Json], Any]:
    name, oneof, default = field.name, _oneof(field), field.default_value
    if oneof:
        return lambda value: None if value.get(oneof) is None else value[oneof].get(name, default)
    if json_style(field) is JsonStyle.INLINE:
        return lambda value: value
    return methodcaller("get", name)


def _writer(field: Any) -> _Write:
    empty = getattr(message_factory.GetMessageClass(field.containing_type)(), field.name)
    if isinstance(empty, Mapping):
        return partial(_fill_map, _map_value(field))
    if isinstance(empty, MutableSequence):
        return partial(_fill_list, field)
    if field.message_type:
        return lambda message, name, value: _fill(getattr(message, name), value)
    if field.enum_type or field.type == field.TYPE_STRING:
        return lambda message, name, value: setattr(message, name, _scalar(field, value))
    return setattr


def _fill_map(field: Any, message: Any, name: str, items: Json) -> None:
    target = getattr(message, name)
    for key, item in items.items():
        if field.message_type:
            _fill(target[gojson.valid_text(key)], item)
        else:
            target[gojson.valid_text(key)] = _scalar(field, item)


def _fill_list(field: Any, message: Any, name: str, items: list[Any]) -> None:
    target = getattr(message, name)
    for item in items:
        if field.message_type:
            _fill(target.add(), item)
        else:
            target.append(_scalar(field, item))


def _scalar(field: Any, value: Any) -> Any:
    if field.enum_type:
        return field.enum_type.values_by_name[value].number if value else 0
    return gojson.valid_text(value) if isinstance(value, str) else value
