"""Reads a workload's `depends_on`."""

from typing import Any

from rep.model.dependencies import DEPENDS_ON_PROPERTY, MAX_DEPENDENCIES
from rep.model.guids import GUID_RULE, is_guid
from rep.workloads.errors import BadKeyError
from rep.workloads.workload import Workload


def dependencies_of(workload: Workload) -> list[str]:
    """The names in `depends_on`, or else in the property that it becomes."""
    text = workload.given.get("network", {}).get("properties", {}).get(DEPENDS_ON_PROPERTY)
    return list(dict.fromkeys(workload.short.depends_on or (text.split(",") if text else ())))


def set_dependencies(workload: Workload, fields: dict[str, Any]) -> None:
    """Writes the dependencies into a definition's `network.properties`."""
    if len(names := dependencies_of(workload)) > MAX_DEPENDENCIES:
        raise BadKeyError("depends_on", f"may have at most {MAX_DEPENDENCIES} names")
    for name in names:
        if not is_guid(name):
            why = f'"{name[:100]}" is not a name of {GUID_RULE}; write a list, as in [db, migrate]'
            raise BadKeyError("depends_on", why)
    if names:
        properties = fields.setdefault("network", {}).setdefault("properties", {})
        properties[DEPENDS_ON_PROPERTY] = ",".join(sorted(names))
