"""Writes results as JUnit XML, which CI servers show as tests."""

from collections.abc import Sequence
from typing import Literal, NamedTuple
from xml.etree import ElementTree

from rep.base.text import printable


class Case(NamedTuple):
    """One test. A case that passed may still have `text`, which is shown as its output."""

    name: str
    result: Literal["passed", "failure", "error", "skipped"]
    message: str = ""
    text: str = ""
    group: str = ""
    """What JUnit calls its class. The default is its suite's name."""
    duration_s: float | None = None


def junit(name: str, suites: Sequence[tuple[str, Sequence[Case]]]) -> str:
    """Returns the document, given each suite's name and cases."""
    every = [case for _, cases in suites for case in cases]
    root = ElementTree.Element("testsuites", {"name": name, **_totals(every)})
    for title, cases in suites:
        suite = ElementTree.SubElement(root, "testsuite", {"name": _text(title), **_totals(cases)})
        for case in cases:
            names = {"classname": _text(case.group or title), "name": _text(case.name)}
            element = ElementTree.SubElement(suite, "testcase", names | _time([case]))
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
        **_time(cases),
    }


def _time(cases: Sequence[Case]) -> dict[str, str]:
    durations_s = [case.duration_s for case in cases if case.duration_s is not None]
    return {"time": f"{sum(durations_s):.3f}"} if durations_s else {}


def _text(text: str) -> str:
    """Escapes the characters that XML cannot hold at all."""
    return printable(text).replace("\ufffe", r"\ufffe").replace("\uffff", r"\uffff")
