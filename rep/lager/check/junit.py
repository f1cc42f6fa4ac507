"""A checked log as JUnit's test cases."""

from collections.abc import Iterable, Iterator

from rep.base.junit import Case
from rep.base.text import count
from rep.lager.check.report import Report


def cases_of(report: Report, rules: Iterable[str]) -> Iterator[Case]:
    """Yields a case for each rule. Warnings alone do not fail it."""
    for rule in rules:
        findings = [finding for finding in report.findings if finding.rule == rule]
        errors = [finding for finding in findings if finding.severity == "error"]
        text = "\n".join(map(str, findings))
        if errors:
            more = f" (and {count(len(errors) - 1, 'other')})" if len(errors) > 1 else ""
            yield Case(rule, "failure", f"{errors[0]}{more}", text)
        elif report.omitted and not report.conforms and not findings:
            yield Case(rule, "skipped", "the report is full, so its findings may be left out")
        else:
            yield Case(rule, "passed", text=text)
