"""Reads the definitions of tasks and LRPs that are sent inline or set in the configuration."""

from dataclasses import dataclass
from typing import Any, Self, TypeVar

from rep.model import gojson
from rep.model.config import Config
from rep.model.definitions import DesiredLRP
from rep.model.placement import rules_of
from rep.model.records import Task
from rep.model.validation import InvalidDefinitionError, validate

T = TypeVar("T", Task, DesiredLRP)

MAX_DEFINITION_BYTES = 2 * 2**20


def check_size(fields: object, where: str = "definition") -> None:
    """Raises `InvalidDefinitionError` if a definition's compact JSON is over the limit."""
    if gojson.is_longer(fields, MAX_DEFINITION_BYTES):
        limit = f"{MAX_DEFINITION_BYTES // 2**20} MiB"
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


@dataclass(frozen=True, slots=True)
class Defaults:
    """The definitions to run for work that is posted without one."""

    task: Task
    lrp: DesiredLRP

    @classmethod
    def of(cls, config: Config) -> Self:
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
