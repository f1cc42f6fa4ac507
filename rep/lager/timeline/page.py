"""The timeline as one HTML page that needs no network, and no script but to filter and sort."""

import heapq
import html
import math
from collections.abc import Iterable, Iterator
from importlib.resources import files
from string import Template

from rep.base.text import one_line
from rep.lager.timeline import wording
from rep.lager.timeline.model import Container, Phase
from rep.lager.timeline.summary import Summary

MAX_ROWS = 30_000
"""As many rows as a browser opens without strain: about 2,000 containers."""

_FEW = 12  # Up to this many containers share one overview chart, and start unfolded.


def page(containers: Iterable[Container], *, title: str, every: bool = False) -> str:
    summary = Summary()
    kept = _most_notable(summary.notable(containers, every=every))
    few = len(kept) <= _FEW
    longest_wait_ns = max((container.wait_ns for container in kept), default=0)
    totals = summary.totals()
    if left_out := summary.outcomes.total() - len(kept):
        totals += (
            f" This page holds the {len(kept):,} that failed or waited longest and leaves out"
            f" {left_out:,}; <code>--guid</code> finds any one, and <code>--json</code> has all."
        )
    template = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    return Template(template).substitute(
        title=_escape(title),
        totals=totals,
        size="few" if few else "many",
        longest="".join(_longest(summary)),
        overview="".join(_overview(kept)) if few and len(kept) > 1 else "",
        containers="\n".join("".join(_card(c, longest_wait_ns, unfolded=few)) for c in kept),
    )


def _most_notable(containers: Iterable[Container]) -> list[Container]:
    """Keeps the containers that fit `MAX_ROWS`, by start time. Quick successes are dropped."""
    heap: list[tuple[bool, int, int, Container]] = []
    rows = 0
    for order, container in enumerate(containers):
        heapq.heappush(heap, (container.outcome == "failed", container.wait_ns, -order, container))
        rows += _rows_in(container)
        while rows > MAX_ROWS:
            rows -= _rows_in(heapq.heappop(heap)[-1])
    return sorted((entry[-1] for entry in heap), key=lambda container: container.start_ns)


def _rows_in(container: Container) -> int:
    return 3 + sum(1 + len(phase.parts) for phase in container.phases)


def _longest(summary: Summary) -> Iterator[str]:
    if not summary.longest:
        return
    yield '<h2>Took longest</h2><div class="longest">'
    for phase, container in summary.longest:
        yield (
            f'<div class="{phase.name}" title="{_escape(container.guid)}">'
            f"<b>{_escape(wording.took(phase))}</b><span>{_escape(wording.label(phase))}</span>"
            f"<small>{wording.kind(container)} {_escape(container.guid)}</small></div>"
        )
    yield "</div>"


def _overview(containers: list[Container]) -> Iterator[str]:
    origin_ns = containers[0].start_ns
    axis_ns = max(c.start_ns + wording.axis_ns(c) for c in containers) - origin_ns
    yield f'<h2>Side by side</h2><div class="card chart">{_ruler(axis_ns)}'
    for container in containers:
        name = f"{wording.kind(container)} {container.guid}"
        strip = _strip(container, origin_ns, axis_ns)
        yield _row("", name, wording.duration(container.wait_ns), strip, container.outcome)
    yield "</div>"


def _card(container: Container, scale_ns: int, *, unfolded: bool) -> Iterator[str]:
    """Draws one container: a summary line that unfolds into a row for each phase."""
    guid = _escape(container.guid)
    facts = [
        wording.moment(container.start_ns),
        container.cell and f"on {container.cell}",
        wording.instance(container),
    ]
    open_attribute = " open" if unfolded else ""
    status, longest = wording.status(container), wording.longest_phase(container)
    yield (
        f'<details class="card" data-wait="{container.wait_ns}"{open_attribute}><summary>'
        f'<span class="name">{wording.kind(container)} <code>{guid}</code></span>'
        f'<span class="track">{_strip(container, container.start_ns, max(1, scale_ns))}</span>'
        f'<span class="status is-{container.outcome}">{_escape(status)}</span>'
        f"</summary><p><b>{_escape(longest)}</b>"
        f'<small>{_escape(" · ".join(filter(None, facts)))}</small></p><div class="chart">'
    )
    axis_ns = wording.axis_ns(container)
    yield _ruler(axis_ns)
    for phase, is_part in wording.rows(container):
        bar = _bar(phase, container.start_ns, axis_ns)
        remark = wording.remark(phase, container)
        classes = f"is-{wording.shown_outcome(phase, container)}{' part' if is_part else ''}"
        yield _row(classes, wording.label(phase), wording.took(phase), bar, remark)
    if container.phases_left_out:
        yield f"<p>and {container.phases_left_out:,} more phases</p>"
    yield "</div></details>"


def _row(classes: str, label: str, took: str, track: str, remark: str) -> str:
    return (
        f'<div class="row {classes}"><span title="{_escape(label)}">{_escape(label)}</span>'
        f'<span class="took">{_escape(took)}</span><span class="track">{track}</span>'
        f'<span class="remark">{_escape(remark)}</span></div>'
    )


def _strip(container: Container, origin_ns: int, axis_ns: int) -> str:
    """Draws the phases of a container's wait on one line, with the short ones on top."""
    phases = sorted(container.awaited(), key=lambda phase: -phase.duration_ns)
    return "".join(_bar(phase, origin_ns, axis_ns) for phase in phases)


def _bar(phase: Phase, origin_ns: int, axis_ns: int) -> str:
    left, right = (min(1, (ns - origin_ns) / axis_ns) for ns in (phase.start_ns, phase.end_ns))
    classes = [phase.name, f"is-{phase.outcome}"]
    if phase.count > 1:
        classes.append("folded")
    if phase.end_ns - origin_ns > axis_ns:
        classes.append("beyond")
    hint = f"{wording.label(phase)}: {wording.took(phase)}, from line {phase.line}"
    return (
        f'<i class="{" ".join(classes)}" style="left:{left:.2%};width:{right - left:.2%}"'
        f' title="{_escape(hint)}"></i>'
    )


def _ruler(axis_ns: int) -> str:
    """Draws the time axis, with at most six ticks at round times."""
    unit_ns, unit = next(
        (unit_ns, unit)
        for unit_ns, unit in ((3600e9, "h"), (60e9, "min"), (1e9, "s"), (1e6, "ms"))
        if axis_ns >= 3 * unit_ns or unit == "ms"
    )
    span = axis_ns / unit_ns
    power = 10.0 ** math.floor(math.log10(span / 6))
    step = next(power * factor for factor in (1, 2, 5, 10) if span / (power * factor) <= 6)
    ticks = "".join(
        f'<u style="left:{n * step / span:.2%}">{n * step:g}{f" {unit}" if n else ""}</u>'
        for n in range(math.ceil(span / step))
    )
    return _row("ruler", "", "", ticks, "")


def _escape(text: str) -> str:
    return html.escape(one_line(text))
