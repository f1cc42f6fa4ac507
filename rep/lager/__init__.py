"""Logs in the format of lager, Diego's logging library: one JSON object to a line.

To write one, start with `logger`; `render` builds the root logger and `sink` does the I/O.
To read one, start with `record`, which parses what `lines` reads. `check` tests a log against
Diego's rules. `merge` reads several as one, for `pretty`, `timeline` and `summary` to display.
Only the names below are public.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rep.lager.check import Finding, Report, check_log
    from rep.lager.lines import LogReadError
    from rep.lager.logger import Level
    from rep.lager.record import Record, read_records

__all__ = ["Finding", "Level", "LogReadError", "Record", "Report", "check_log", "read_records"]

_MODULES = {
    **dict.fromkeys(("Finding", "Report", "check_log"), "check"),
    **dict.fromkeys(("Record", "read_records"), "record"),
    "LogReadError": "lines",
    "Level": "logger",
}


def __getattr__(name: str) -> Any:
    """Imports a public name when it is first used, so that a cell does not load the checker."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
