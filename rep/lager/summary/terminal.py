"""The summary as text."""

import textwrap
from collections.abc import Iterator
from itertools import groupby

from rep.base.text import count, one_line
from rep.lager.paint import painter
from rep.lager.summary import wording
from rep.lager.summary.model import Finding, Summary

SHOWN_OF_A_KIND = 10

_STYLES = {"critical": "alarm", "error": "red", "warning": "yellow", "notice": "dim"}
_INDENT = " " * 10


def report(summary: Summary, *, width: int, color: bool) -> Iterator[str]:
    """Yields the report's lines."""
    paint = painter(color=color)

    def wrapped(text: str, indent: str = "") -> list[str]:
        room = max(40, width) - len(indent)
        return textwrap.wrap(one_line(text), room, break_on_hyphens=False)

    def block(finding: Finding) -> Iterator[str]:
        label = paint(finding.severity.ljust(len(_INDENT)), _STYLES[finding.severity])
        for line in wrapped(finding.title, _INDENT):
            yield label + paint(line, "bold")
            label = _INDENT
        yield from (_INDENT + line for line in wrapped(finding.cause, _INDENT))
        for fact in (wording.when(finding, summary), wording.where(finding)):
            yield from (_INDENT + paint(line, "dim") for line in wrapped(fact, _INDENT))
        # Never wrapped, so that it can be copied or clicked.
        yield _INDENT + paint(one_line(f"{finding.file}:{finding.line}"), "cyan")

    yield from (paint(line, "bold") for line in wrapped(wording.heading(summary)))
    yield from wrapped(wording.totals(summary))
    for _, group in groupby(summary.findings, key=lambda finding: finding.kind):
        findings = list(group)
        for finding in findings[:SHOWN_OF_A_KIND]:
            yield ""
            yield from block(finding)
        if rest := findings[SHOWN_OF_A_KIND:]:
            yield ""
            more = count(len(rest), "more finding")
            yield _INDENT + paint(f"and {more} of this kind, in --json and --html", "dim")
    yield ""
    for note in summary.notes:
        yield from (paint(line, "yellow") for line in wrapped(note))
    yield from wrapped(wording.verdict(summary))
