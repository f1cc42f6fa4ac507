"""The summary as one HTML page, with a chart over time. It needs no network and no script."""

import html
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from importlib.resources import files
from string import Template

from rep.base.text import count, one_line
from rep.lager.summary import wording
from rep.lager.summary.model import Finding, Summary
from rep.lager.timeline.wording import duration

_LANES_OF_A_KIND = 8
_BARS = 90
_TICKS = 7
_ROUND_S = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400)


def page(summary: Summary, *, title: str) -> str:
    template = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    return Template(template).substitute(
        title=_escape(title),
        verdict=_escape(wording.verdict(summary)),
        heading=_escape(f"{wording.heading(summary)}. {wording.totals(summary)}"),
        notes="".join(f'<p class="note">{_escape(note)}</p>' for note in summary.notes),
        chart="".join(_chart(summary)) if summary.findings else "",
        findings="\n".join(_card(n, each, summary) for n, each in enumerate(summary.findings, 1)),
    )


def _chart(summary: Summary) -> Iterator[str]:
    """Draws the failures in each period, and below them a lane for each finding."""
    yield '<h2>Over time (UTC)</h2><div class="card chart">'
    yield _row("ruler", "", "".join(_ticks(summary)))
    if summary.failures:
        yield _histogram(summary)
    lanes: Counter[str] = Counter()
    for number, finding in enumerate(summary.findings, 1):
        if lanes[finding.kind] >= _LANES_OF_A_KIND:
            continue
        lanes[finding.kind] += 1
        marks = "".join(
            f'<i style="{_span(each.from_ns, each.until_ns, summary)}"'
            f' title="{wording.clock(each.from_ns, summary)}{_times(each.count)}"></i>'
            for each in finding.periods
        )
        title, cause = _escape(finding.title), _escape(finding.cause)
        label = f'<a href="#f{number}" title="{title} {cause}">{title} <small>{cause}</small></a>'
        yield _row(finding.severity, label, marks)
    if (rest := len(summary.findings) - lanes.total()) > 0:
        yield f"<p><small>The list below has {count(rest, 'more finding')}.</small></p>"
    yield "</div><h2>Findings, worst first</h2>"


def _histogram(summary: Summary) -> str:
    width_ns = _round_ns((summary.until_ns - summary.from_ns) // _BARS)
    if summary.bucket_ns > 10**9:  # Whole buckets to a bar, so that each count is exact.
        width_ns = -(-width_ns // summary.bucket_ns) * summary.bucket_ns
    bars: Counter[int] = Counter()
    for start_ns, number in summary.failures.items():
        bars[start_ns - start_ns % width_ns] += number
    most = max(bars.values())
    drawn = "".join(
        f'<i style="{_span(start_ns, start_ns + width_ns, summary)};height:{number / most:.0%}"'
        f' title="{wording.clock(start_ns, summary)}: {number:,}"></i>'
        for start_ns, number in bars.items()
    )
    label = f"Containers that failed<br><small>at most {most:,} in {duration(width_ns)}</small>"
    return _row("histogram error", label, drawn)


def _ticks(summary: Summary) -> Iterator[str]:
    step_ns = _round_ns((summary.until_ns - summary.from_ns) // _TICKS)
    layout = "%T" if step_ns < 60e9 else "%H:%M" if step_ns < 21600e9 else "%b %d %H:%M"
    for ns in range(-(-summary.from_ns // step_ns) * step_ns, summary.until_ns, step_ns):
        if (left := _share(ns, summary)) < 0.93:  # Its label would not fit.
            label = datetime.fromtimestamp(ns // 10**9, UTC).strftime(layout)
            yield f'<u style="left:{left:.2%}">{label}</u>'


def _card(number: int, finding: Finding, summary: Summary) -> str:
    facts = (wording.when(finding, summary), wording.where(finding))
    cause = f'<p class="cause">{_escape(finding.cause)}</p>' if finding.cause else ""
    return (
        f'<section class="card {finding.severity}" id="f{number}">'
        f"<h3><b>{finding.severity}</b> {_escape(finding.title)}</h3>{cause}"
        f"<p><small>{_escape(' · '.join(filter(None, facts)))}</small></p>"
        f"<p><code>{_escape(finding.file)}:{finding.line}</code></p></section>"
    )


def _row(classes: str, label: str, track: str) -> str:
    return (
        f'<div class="row {classes}"><span>{label}</span><span class="track">{track}</span></div>'
    )


def _span(from_ns: int, until_ns: int, summary: Summary) -> str:
    left, right = _share(from_ns, summary), _share(until_ns, summary)
    return f"left:{left:.2%};width:{right - left:.2%}"


def _share(ns: int, summary: Summary) -> float:
    return min(1, max(0, (ns - summary.from_ns) / max(1, summary.until_ns - summary.from_ns)))


def _round_ns(least_ns: int) -> int:
    """Returns the shortest round length of time that is longer than this."""
    days = least_ns // (86400 * 10**9) + 1
    return next((s for s in _ROUND_S if s * 10**9 > least_ns), days * 86400) * 10**9


def _times(number: int) -> str:
    return f", {number:,} times" if number > 1 else ""


def _escape(text: str) -> str:
    return html.escape(one_line(text))
