"""Plots as SVG. The page's style sheet gives them their colours."""

import html
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from rep.base.text import one_line
from rep.simulation.report import CellUse, FaultSpan

MAX_CELL_ROWS = 60
_WIDTH, _HEIGHT = 560, 190
_LEFT, _RIGHT, _TOP, _BOTTOM = 70, 18, 10, 24
_SPAN = _WIDTH - _LEFT - _RIGHT
_SHADES = 20
_TIME_STEPS_S = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 21600)

Ticks = list[tuple[float, str]]
"""The marks on an axis: how far along each is, from 0 to 1, and its label."""


@dataclass(frozen=True, slots=True)
class Series:
    name: str
    values: Sequence[float | None]
    tint: int
    """The number of its colour in the style sheet."""


def escape(text: str) -> str:
    return html.escape(one_line(text))


def time_ticks(duration_s: float) -> Ticks:
    """Picks round times at which to mark a time axis."""
    steps_s = (*_TIME_STEPS_S, *(43200 * 2**n for n in range(8)))
    step_s = next(step_s for step_s in steps_s if duration_s / step_s <= 7)
    unit, size = next(u for u in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)) if step_s >= u[1])
    return [
        (at / duration_s, f"{at // size}{unit}") for at in range(0, int(duration_s) + 1, step_s)
    ]


def lines(
    title: str, series: list[Series], *, x: Ticks, show: Callable[[float], str], least_step: float
) -> str:
    """Draws a line chart. The values are evenly spaced, and None leaves a gap."""
    highest = max((value or 0 for each in series for value in each.values), default=0)
    step = _round_up(max(highest / 4, least_step))
    steps = max(1, math.ceil(highest / step - 1e-9))
    bottom, scale = _HEIGHT - _BOTTOM, (_HEIGHT - _BOTTOM - _TOP) / (step * steps)
    parts = []
    for n in range(steps + 1):
        y = bottom - n * step * scale
        parts.append(f'<path class="rule" d="M{_LEFT} {y:.1f}h{_SPAN}"/>')
        parts.append(f'<text class="y" x="{_LEFT - 7}" y="{y:.1f}">{show(n * step)}</text>')
    for each in series:
        gap = _SPAN / max(1, len(each.values) - 1)
        path, pen = [], "M"
        for i, value in enumerate(each.values):
            if value is not None:
                path.append(f"{pen}{_LEFT + i * gap:.1f} {bottom - value * scale:.1f}")
            pen = "M" if value is None else "L"
        name = f"<title>{escape(each.name)}</title>"
        parts.append(f'<path class="line t{each.tint}" d="{"".join(path)}">{name}</path>')
    key = "".join(f'<span class="t{s.tint}">{escape(s.name)}</span>' for s in series)
    return _figure(title, key if len(series) > 1 else "", [*parts, *_axis(x, _HEIGHT)], _HEIGHT)


def heat_map(
    title: str, cells: list[CellUse], faults: list[FaultSpan], *, duration_s: float, tint: int
) -> str:
    """Draws memory use, in a row for each cell or an even pick of them. Faults are underlined."""
    shown = cells[:: math.ceil(len(cells) / MAX_CELL_ROWS)]
    row = max(6, min(18, 360 // len(shown)))
    tops = {cell.cell_id: _TOP + i * row for i, cell in enumerate(shown)}
    parts = []
    for i, cell in enumerate(shown):
        top, name = tops[cell.cell_id], escape(f"{cell.cell_id} in {cell.zone}")
        parts += [f'<g class="t{tint}"><title>{name}</title>', *_shades(cell, top, row - 1), "</g>"]
        if i % math.ceil(12 / row) == 0:
            label = cell.cell_id if len(cell.cell_id) <= 10 else f"…{cell.cell_id[-9:]}"
            parts.append(
                f'<text class="y" x="{_LEFT - 7}" y="{top + row / 2}">{escape(label)}</text>'
            )
    for fault in itertools.islice((each for each in faults if each.cell_id in tops), 5000):
        left, width = (_SPAN * s / duration_s for s in (fault.start_s, fault.end_s - fault.start_s))
        parts.append(
            f'<rect class="fault" x="{_LEFT + left:.1f}" y="{tops[fault.cell_id] + row - 4}" '
            f'width="{max(1.5, width):.1f}" height="3"><title>{fault.kind}</title></rect>'
        )
    key = f'<span class="ramp t{tint}">0 to 100%</span><span class="away">away</span>'
    key += '<span class="fault">fault</span>'
    if len(shown) < len(cells):
        title += f" ({len(shown)} of {len(cells):,} cells)"
    height = _TOP + row * len(shown) + _BOTTOM
    return _figure(title, key, [*parts, *_axis(time_ticks(duration_s), height)], height)


def _shades(cell: CellUse, top: int, height: int) -> Iterator[str]:
    shades = [share if share is None else math.ceil(share * _SHADES) for share in cell.memory[1:]]
    left, unit = float(_LEFT), _SPAN / len(shades)
    for shade, same in itertools.groupby(shades):
        width = unit * len(list(same))
        look = 'class="away"' if shade is None else f'opacity="{0.06 + 0.94 * shade / _SHADES:.2f}"'
        yield f'<rect {look} x="{left:.2f}" y="{top}" width="{width:.2f}" height="{height}"/>'
        left += width


def _round_up(value: float) -> float:
    """Rounds up to 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(value))
    return next(n * power for n in (1, 2, 5, 10) if n * power >= value * (1 - 1e-9))


def _axis(ticks: Ticks, height: int) -> Iterator[str]:
    for share, label in ticks:
        yield f'<text class="x" x="{_LEFT + share * _SPAN:.1f}" y="{height - 7}">{label}</text>'


def _figure(title: str, key: str, parts: list[str], height: int) -> str:
    return (
        f"<figure><figcaption><b>{escape(title)}</b>{key}</figcaption>"
        f'<svg role="img" aria-label="{escape(title)}" viewBox="0 0 {_WIDTH} {height}">'
        f"{''.join(parts)}</svg></figure>\n"
    )
