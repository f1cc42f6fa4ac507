"""The timeline as bars of text."""

import textwrap
from collections.abc import Iterable, Iterator

from rich.cells import cell_len, set_cell_size

from rep.base.text import one_line
from rep.lager.paint import Paint, painter
from rep.lager.timeline import wording
from rep.lager.timeline.model import Container, Phase
from rep.lager.timeline.summary import Summary

_MIN_WIDTH = 40
_TOOK_WIDTH = 8
_OUTCOME_STYLES = {"failed": "red", **dict.fromkeys(("stopped", "unfinished", "unknown"), "yellow")}
_BAR_STYLES = {
    **dict.fromkeys(("prepare", "create", "configure"), "yellow"),
    **dict.fromkeys(("download", "fetch", "unpack", "upload"), "blue"),
    **dict.fromkeys(("wait", "check"), "magenta"),
    "run": "green",
}


def bars(
    containers: Iterable[Container], *, width: int, color: bool, every: bool = False
) -> Iterator[str]:
    """Yields a block of lines for each container, and last, to stay on screen, the summary."""
    width, paint, summary = max(width, _MIN_WIDTH), painter(color=color), Summary()
    for container in summary.notable(containers, every=every):
        yield "\n".join(_block(container, width, paint)) + "\n\n"
    yield "\n".join(_summary_lines(summary, width, paint)) + "\n"


def _block(container: Container, width: int, paint: Paint) -> Iterator[str]:
    yield paint(_clip(f"{wording.kind(container)} {one_line(container.guid)}", width), "bold")
    if instance := wording.instance(container):
        yield from (f"  {line}" for line in _wrap(instance, width - 2))
    facts = [wording.moment(container.start_ns), container.cell and f"on {container.cell}"]
    yield paint(_clip("  " + one_line(" ".join(filter(None, facts))), width), "dim")
    for line in _wrap(wording.status(container), width - 2):
        yield "  " + paint(line, _OUTCOME_STYLES.get(container.outcome, "green"))
    if longest := wording.longest_phase(container):
        yield "  " + paint(_clip(longest, width - 2), "bold")

    label_width = min(30, max(12, width * 3 // 10))
    remark_width = min(28, width // 5)
    bar_width = width - label_width - remark_width - _TOOK_WIDTH - 5
    axis_ns = wording.axis_ns(container)
    for phase, is_part in wording.rows(container):
        indent = "  " if is_part else ""
        label = _clip(indent + wording.label(phase), label_width)
        text = f"  {set_cell_size(label, label_width)} {wording.took(phase):>{_TOOK_WIDTH}} "
        lead, bar = _bar(phase, container.start_ns, axis_ns, bar_width)
        bar_style = "red" if phase.outcome == "failed" else _BAR_STYLES.get(phase.name, "cyan")
        row = paint(text, "dim" if is_part else "") + " " * lead + paint(bar, bar_style)
        if remark := wording.remark(phase, container):
            room = bar_width + remark_width - lead - len(bar)
            style = _OUTCOME_STYLES.get(wording.shown_outcome(phase, container), "dim")
            row += " " + paint(_clip(remark, room), style)
        yield row
    if container.phases_left_out:
        yield paint(f"  and {container.phases_left_out:,} more phases", "dim")


def _bar(phase: Phase, origin_ns: int, axis_ns: int, width: int) -> tuple[int, str]:
    """Returns a bar's first column and its characters. An arrow marks one past the axis."""
    first, last = ((ns - origin_ns) * width / axis_ns for ns in (phase.start_ns, phase.end_ns))
    beyond = phase.end_ns - origin_ns > axis_ns
    lead = max(0, min(round(first), width - 1))
    length = max(1, min(round(last), width) - lead)
    if last - first < 0.5:
        bar = "▏"
    else:
        bar = ("·" if phase.count > 1 else "▒" if phase.outcome == "unfinished" else "▇") * length
    return lead, bar[:-1] + "→" if beyond else bar


def _summary_lines(summary: Summary, width: int, paint: Paint) -> Iterator[str]:
    if summary.longest:
        yield paint("Took longest", "bold")
    labels = [_clip(wording.label(phase), width // 3) for phase, _ in summary.longest]
    for label, (phase, container) in zip(labels, summary.longest, strict=True):
        padded = set_cell_size(label, max(map(cell_len, labels)))
        text = f"  {wording.took(phase):>{_TOOK_WIDTH}}  {padded}  "
        owner = f"{wording.kind(container)} {one_line(container.guid)}"
        yield text + paint(_clip(owner, width - cell_len(text)), "dim")
    yield from _wrap(summary.totals(), width)


def _wrap(text: str, width: int) -> list[str]:
    if cell_len(text) <= width:
        return [text]
    room = width if cell_len(text) == len(text) else width // 2
    return textwrap.wrap(text, room, break_on_hyphens=False)


def _clip(text: str, width: int) -> str:
    return text if cell_len(text) <= width else set_cell_size(text, width - 1) + "…"
