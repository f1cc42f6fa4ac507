"""Reading and checking logs in Diego's lager format. Only these names are public."""

from rep.lager.lines import LogReadError
from rep.lager.logger import Level
from rep.lager.record import Record, read_records

__all__ = ["Level", "LogReadError", "Record", "read_records"]
