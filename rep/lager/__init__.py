"""Reading and checking logs in Diego's lager format. Only these names are public."""

from rep.lager.check import Finding, Report, check_log
from rep.lager.lines import LogReadError
from rep.lager.logger import Level
from rep.lager.record import Record, read_records

__all__ = ["Finding", "Level", "LogReadError", "Record", "Report", "check_log", "read_records"]
