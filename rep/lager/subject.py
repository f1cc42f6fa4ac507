"""Finds out which container, process and cell a record is about."""

import re
from collections.abc import Iterator

from rep.lager.record import GUID_KEYS, Record

_NAMES_WORK = re.compile(r"(?:guids?|handles?)$|^(?:awaited|instance|request)$", re.IGNORECASE)
_MAX_DEPTH = 4


def guid_of(record: Record) -> str:
    for key in GUID_KEYS:
        if isinstance(guid := record.data.get(key), str):
            return guid
    return _text(record, "lrp-instance-key", "instance_guid") or _text(
        record, "failed-request", "Guid"
    )


def process_guid_of(record: Record) -> str:
    guid = record.data.get("process-guid", record.data.get("process_guid"))
    return guid if isinstance(guid, str) else _text(record, "lrp-key", "process_guid")


def index_of(record: Record) -> int | None:
    key = record.data.get("lrp-key")
    index = key.get("index") if isinstance(key, dict) else None
    return index if type(index) is int else None


def cell_of(record: Record) -> str:
    """Returns the cell id in a record, or an empty string. Few lines but an LRP's have one."""
    cell_id = record.data.get("cell-id")
    # A request for work names the cell that it is meant for, which may be another.
    if cell_id and ".auction-work." in record.message and "-allocate-" not in record.message:
        return ""
    return cell_id if type(cell_id) is str else _text(record, "lrp-instance-key", "cell_id")


def guids_in(value: object, key: str = "", depth: int = 0) -> Iterator[str]:
    """Yields every guid in a record's data, however its key is spelt, and in a request's path."""
    if isinstance(value, str):
        if _NAMES_WORK.search(key):
            yield value
            yield from re.split("[/?&= ]", value)
    elif depth < _MAX_DEPTH and isinstance(value, dict):
        for name, item in value.items():
            yield from guids_in(item, name, depth + 1)
    elif depth < _MAX_DEPTH and isinstance(value, list):
        for item in value:
            yield from guids_in(item, key, depth + 1)


def selects(wanted: str, *guids: str) -> bool:
    """Whether `wanted` is one of the guids, or the start of one up to a hyphen.

    So an app's guid selects its staging task and its instances, but `task-1` not `task-10`.
    """
    return any(guid == wanted or guid.startswith(f"{wanted}-") for guid in guids)


def _text(record: Record, key: str, field: str) -> str:
    value = record.data.get(key)
    text = value.get(field) if isinstance(value, dict) else None
    return text if isinstance(text, str) else ""
