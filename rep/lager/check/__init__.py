"""Checks whether a log could have come from Diego's rep.

Start with `checker`. The known messages are in `catalogue.toml`, which `notation` parses and
`catalogue` expands. The rules are in `values` (one record), `order` (one piece of work) and
`lifecycle` (one container), and `report` collects what they find. `template` only saves time.
`diff` compares two vocabularies, and `junit` turns a report into test cases for CI.
"""

from rep.lager.check.checker import check_log
from rep.lager.check.report import Finding, Report, UnknownRuleError

__all__ = ["Finding", "Report", "UnknownRuleError", "check_log"]
