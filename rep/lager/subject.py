"""Finds out which container, process and cell a record is about."""

from rep.lager.record import Record

_GUID_KEYS = ("container-guid", "guid", "Guid", "instance-guid", "task-guid", "handle")


def guid_of(record: Record) -> str:
    for key in _GUID_KEYS:
        if isinstance(guid := record.data.get(key), str):
            return guid
    return _text(record, "lrp-instance-key", "instance_guid")


def process_guid_of(record: Record) -> str:
    guid = record.data.get("process-guid")
    return guid if isinstance(guid, str) else _text(record, "lrp-key", "process_guid")


def cell_of(record: Record) -> str:
    """Returns the cell id in a record, or an empty string. Only an LRP's lines have one."""
    return _text(record, "lrp-instance-key", "cell_id")


def selects(wanted: str, *guids: str) -> bool:
    """Whether `wanted` is one of the guids, or the start of one up to a hyphen.

    So an app's guid selects its staging task and its instances, but `task-1` not `task-10`.
    """
    return any(guid == wanted or guid.startswith(f"{wanted}-") for guid in guids)


def _text(record: Record, key: str, field: str) -> str:
    value = record.data.get(key)
    text = value.get(field) if isinstance(value, dict) else None
    return text if isinstance(text, str) else ""
