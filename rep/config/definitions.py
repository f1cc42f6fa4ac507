"""Reads the definitions of tasks and LRPs that are sent inline or set in the configuration."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, TypeVar

from rep.model import gojson
from rep.model.definitions import DesiredLRP
from rep.model.placement import rules_of
from rep.model.records import Task
from rep.model.validation import InvalidDefinitionError, validate

if TYPE_CHECKING:
    from rep.model.config import Config

T = TypeVar("T", Task, DesiredLRP)

MAX_DEFINITION_BYTES = 2 * 2**20
MAX_DEFINITION_OBJECTS = 21_000
"""Enough for 10,000 actions. A definition is checked and compiled in one turn of the loop."""


def check_size(fields: object, where: str = "definition") -> None:
    """Raises `InvalidDefinitionError` if a definition's compact JSON is over the limit."""
    if gojson.is_longer(fields, MAX_DEFINITION_BYTES):
        limit = f"{MAX_DEFINITION_BYTES // 2**20} MiB"
        raise InvalidDefinitionError(f"{where}: is over the limit of {limit}", key=where)
    check_objects(fields, where)


def check_objects(fields: object, where: str = "definition") -> None:
    """Raises `InvalidDefinitionError` if a definition has too many JSON objects."""
    left, unread = MAX_DEFINITION_OBJECTS, [fields]
    while unread:
        value = unread.pop()
        if isinstance(value, list):
            unread += value
        elif isinstance(value, dict):
            unread += value.values()
            if (left := left - 1) < 0:
                limit = f"{MAX_DEFINITION_OBJECTS:,} JSON objects; an action takes two"
                raise InvalidDefinitionError(f"{where}: is over the limit of {limit}", key=where)


def read_definition(fields: dict[str, Any], into: type[T], *, where: str = "definition") -> T:
    """Converts and checks a definition. Unlike Go, it refuses unknown keys, which may be typos."""
    check_size(fields, where)
    try:
        definition = gojson.convert(fields, into, known_keys_only=True)
        validate(definition)
        rules_of(definition)
    except (gojson.DecodeError, InvalidDefinitionError) as error:
        raise InvalidDefinitionError(f"{where}: {error}", key=where) from error
    return definition


class DefinitionReader:
    """Calls `read_definition`, but not twice in a row for one object, as all of an LRP's have."""

    def __init__(self) -> None:
        self._last: tuple[object, object] = (None, None)

    def read(self, fields: dict[str, Any], into: type[T], *, where: str = "definition") -> T:
        last_fields, last = self._last
        if fields is last_fields and isinstance(last, into):
            return last
        definition = read_definition(fields, into, where=where)
        self._last = (fields, definition)
        return definition


@dataclass(frozen=True, slots=True)
class Defaults:
    """The definitions to run for work that is posted without one."""

    task: Task
    lrp: DesiredLRP

    @classmethod
    def of(cls, config: "Config") -> Self:
        task = _shell("sleep 0.2") if config.default_task is None else config.default_task
        forever = _shell("while :; do sleep 3600; done")
        lrp = forever if config.default_lrp is None else config.default_lrp
        return cls(
            read_definition(task, Task, where="default_task"),
            read_definition(lrp, DesiredLRP, where="default_lrp"),
        )


def _shell(script: str) -> dict[str, Any]:
    # Root is the one user that every image has.
    return {"action": {"run": {"path": "/bin/sh", "args": ["-c", script], "user": "root"}}}
