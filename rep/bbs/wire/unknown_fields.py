"""Finds the fields that a newer Diego has and rep lacks, so that none is dropped in silence."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from google.protobuf.message import Message
from google.protobuf.unknown_fields import UnknownFieldSet

from rep.lager.logger import Logger

MAX_NAMED = 100


class UnknownFields:
    """Logs each unknown field once, up to `MAX_NAMED` of them."""

    def __init__(self, logger: Logger) -> None:
        self._logger = logger
        self._named: set[str] = set()

    def report(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self._named and len(self._named) < MAX_NAMED:
                self._named.add(name)
                self._logger.error("unsupported-feature", data={"feature": name})


def take_unknown(message: Any) -> list[str]:
    """Removes the unknown fields from a message, and names them as `field 40 of DesiredLRP`."""
    whole = message.SerializeToString()
    message.DiscardUnknownFields()
    if message.ByteSize() == len(whole):  # Far quicker than a walk, and nearly always so.
        return []
    return sorted(set(_unknown(type(message).FromString(whole))))


def _unknown(message: Any) -> Iterator[str]:
    fields: Any = UnknownFieldSet(message)
    for unknown in fields:
        yield f"field {unknown.field_number} of {message.DESCRIPTOR.name}"
    for field, value in message.ListFields():
        if field.message_type:
            items = value.values() if isinstance(value, Mapping) else value
            for item in [value] if isinstance(value, Message) else items:
                if isinstance(item, Message):
                    yield from _unknown(item)
