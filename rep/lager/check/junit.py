"""Writes results as JUnit XML, which CI servers show as tests."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple
from xml.etree import ElementTree

from rep.base.text import count, printable
from rep.lager.check.report import Report


class Case(NamedTuple):
    """One test. A case that passed may still have `text`, which is shown as its output."""

    name: str
    result: Literal["passed", "failure", "error", "skipped"]
    message: str = ""
    text: str = ""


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


def junit(name: str, suites: Sequence[tuple[str, Sequence[Case]]]) -> str:
    """Returns the document, given each suite's name and cases."""
    every = [case for _, cases in suites for case in cases]
    root = ElementTree.Element("testsuites", {"name": name, **_totals(every)})
    for title, cases in suites:
        suite = ElementTree.SubElement(root, "testsuite", {"name": _text(title), **_totals(cases)})
        for case in cases:
            names = {"classname": _text(title), "name": _text(case.name)}
            element = ElementTree.SubElement(suite, "testcase", names)
            if case.result != "passed":
                result = ElementTree.SubElement(element, case.result, message=_text(case.message))
                result.text = _text(case.text)
            elif case.text:
                ElementTree.SubElement(element, "system-out").text = _text(case.text)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _totals(cases: Sequence[Case]) -> dict[str, str]:
    results = [case.result for case in cases]
    return {
        "tests": str(len(results)),
        "failures": str(results.count("failure")),
        "errors": str(results.count("error")),
        "skipped": str(results.count("skipped")),
    }


def _text(text: str) -> str:
    """Escapes the characters that XML cannot hold at all."""
    return printable(text).replace("\ufffe", r"\ufffe").replace("\uffff", r"\uffff")
