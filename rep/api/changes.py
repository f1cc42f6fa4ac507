"""What differs between two definitions, field by field."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import msgspec

from rep.model.api import Change
from rep.model.definitions import DesiredLRP, TaskDefinition
from rep.model.masking import REDACTED
from rep.model.mounted_files import secret_name
from rep.model.records import Task

_MAX_CHANGES = 100


def changes(before: Task | DesiredLRP, after: Task | DesiredLRP) -> tuple[Change, ...]:
    """Lists the first 100 fields that differ, with secrets masked."""
    found = _between(_fields(before), _fields(after), "")
    return tuple(_masked(change) for change in islice(found, _MAX_CHANGES))


def _fields(definition: Task | DesiredLRP) -> dict[str, Any]:
    """Returns the fields that a user sets, as plain values."""
    fields: dict[str, Any] = msgspec.to_builtins(definition)
    files = definition.volume_mounted_files
    fields["secrets"] = {name: file.content for file in files if (name := secret_name(file))}
    fields["volume_mounted_files"] = msgspec.to_builtins([f for f in files if not secret_name(f)])
    if isinstance(definition, Task):
        keys = ("domain", "secrets", *TaskDefinition.__struct_encode_fields__)
        return {key: fields[key] for key in keys}
    return fields | {"modification_tag": None, "env": fields["env"] or ()}


def _between(before: Any, after: Any, path: str) -> Iterator[Change]:
    """Yields the differences at or under `path`. Environment variables are compared by name."""
    if path.rpartition(".")[2] == "env" and _is_env(before) and _is_env(after):
        by_name = [{each["name"]: each["value"] for each in env} for env in (before, after)]
        if by_name[0] != by_name[1]:
            before, after = by_name
    if path == "network" and any(each and each["properties"] for each in (before, after)):
        before, after = (each or {"properties": {}} for each in (before, after))
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            yield from _between(before.get(key), after.get(key), f"{path}.{key}".lstrip("."))
    elif _is_list(before) and _is_list(after) and len(before) == len(after):
        for i, pair in enumerate(zip(before, after, strict=True)):
            yield from _between(pair[0], pair[1], f"{path}[{i}]")
    elif before != after:
        yield Change(path, _brief(before), _brief(after))


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple)


def _is_env(value: Any) -> bool:
    return _is_list(value) and all(
        isinstance(each, dict)
        and each.keys() == {"name", "value"}
        and isinstance(each["name"], str)
        for each in value
    )


def _brief(value: Any) -> Any:
    """Leaves the empty fields out of a value."""
    if isinstance(value, dict):
        return {key: _brief(item) for key, item in value.items() if item}
    return [_brief(item) for item in value] if _is_list(value) else value


def _masked(change: Change) -> Change:
    before, after = (_hidden(value, change.field) for value in (change.before, change.after))
    return Change(change.field, before, after)


def _hidden(value: Any, path: str) -> Any:
    """The value at `path`, with every secret in it masked."""
    if isinstance(value, dict):
        return {key: _hidden(item, f"{path}.{key}") for key, item in value.items()}
    if _is_list(value):
        return [_hidden(item, path) for item in value]
    is_content = "volume_mounted_files" in path and path.endswith(".content")
    is_login = path == "image_password" or path.endswith(".mount_config")
    is_secret = is_content or is_login or path.startswith("secrets.")
    return REDACTED if value and is_secret else value
