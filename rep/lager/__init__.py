"""Logs in the format of lager, Diego's logging library: one JSON object to a line.

To write one, start with `logger`; `render` builds the root logger and `sink` does the I/O.
To read one, start with `record`, which parses what `lines` reads. `check` tests a log against
Diego's rules. `merge` reads several as one, for `pretty`, `timeline` and `summary` to display.
Only the names below are public.
"""

from rep.lager.check import Finding, Report, check_log
from rep.lager.lines import LogReadError
from rep.lager.logger import Level
from rep.lager.record import Record, read_records

__all__ = ["Finding", "Level", "LogReadError", "Record", "Report", "check_log", "read_records"]
