"""Judges whether a log could have come from Diego's rep."""

from rep.lager.check.checker import check_log
from rep.lager.check.report import Finding, Report, UnknownRuleError

__all__ = ["Finding", "Report", "UnknownRuleError", "check_log"]
