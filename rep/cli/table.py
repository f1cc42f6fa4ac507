"""Prints tables and JSON, and formats sizes and ages.

Control characters in every value are escaped here, so that no caller can forget to.
"""

import shutil
import sys
import textwrap
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import click

from rep.base.text import one_line
from rep.cli.terminal import hint, is_terminal, paint

ROWS_ON_A_TERMINAL = 100

_GAP = "  "
_LEAST_LAST_WIDTH = 24
_COLORS = {
    "green": ("running", "ready", "succeeded"),
    "yellow": (
        "pending", "starting", "replacing", "evacuating", "unplaced", "leaving", "unready",
        "stopping", "waiting",
    ),
    "red": ("crashed", "failed", "unhealthy", "away", "suspect"),
}  # fmt: skip


class Painted(NamedTuple):
    """A value in a table, with its colour."""

    text: str
    color: str | None


def status(word: str) -> Painted:
    """A status word in its colour."""
    return Painted(word, next((color for color, words in _COLORS.items() if word in words), None))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints a table. On a terminal the last column wraps; elsewhere each row is one line."""
    click.echo("\n".join(table_lines(headings, rows)))


def table_lines(
    headings: Sequence[str], rows: Iterable[Sequence[object]], *, wrap: bool = True
) -> list[str]:
    """Formats a table, with one string for its headings and one for each row."""
    table = [[_cell(value) for value in row] for row in (headings, *rows)]
    widths = [max(width(row[i].text) for row in table) for i in range(len(headings) - 1)]
    indent = sum(widths) + len(_GAP) * len(widths)
    columns = (
        shutil.get_terminal_size().columns if wrap and is_terminal(sys.stdout) else sys.maxsize
    )
    lines = []
    for *cells, last in table:
        padded = (
            paint(cell.text or "-", cell.color) + " " * (most - width(cell.text or "-")) + _GAP
            for cell, most in zip(cells, widths, strict=True)
        )
        lines.append(("".join(padded) + _last(last, indent, columns)).rstrip())
    lines[0] = paint(lines[0], dim=True)
    return lines


def print_json(data: bytes) -> None:
    import msgspec

    from rep.base.text import json_printable

    click.echo(json_printable(msgspec.json.format(data, indent=2).decode()))


def row_limit(limit: int | None, *, whole: bool = False) -> int | None:
    """How many rows to show, or None for all. `whole` lifts the default limit on a terminal."""
    if limit is None and not whole and is_terminal(sys.stdout):
        return ROWS_ON_A_TERMINAL
    return limit or None


def note_left_out(shown: int, total: int) -> None:
    if shown < total:
        hint(f"{shown:,} of {total:,} shown; --limit 0 shows all.")


def width(text: str) -> int:
    """How many columns of a terminal the text takes."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def age(since_ns: int) -> str:
    """The time since `since_ns`, such as `5m`, or "" if that is 0."""
    seconds = max(0, time.time_ns() - since_ns) // 10**9
    for unit, length_s in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length_s:
            return f"{seconds // length_s}{unit}" if since_ns else ""
    return f"{seconds}s"


def time_left(until_ns: int) -> str:
    """The time until `until_ns`, to the second, such as `9m58s`."""
    from rep.model.duration import format_duration

    return format_duration(max(0, round((until_ns - time.time_ns()) / 1e9)))


def size(size_bytes: float) -> str:
    """Formats a size as workload files write it, such as `1.5G`."""
    for unit, scale in (("T", 2**40), ("G", 2**30), ("M", 2**20), ("K", 2**10)):
        if size_bytes >= scale:
            return f"{size_bytes / scale:.1f}".removesuffix(".0") + unit
    return f"{size_bytes:.0f}B" if size_bytes else "0"


def _cell(value: object) -> Painted:
    text, color = value if isinstance(value, Painted) else (str(value), None)
    return Painted(one_line(text), color)


def _last(cell: Painted, indent: int, columns: int) -> str:
    """Formats a row's last column, wrapped beside the others, or below them if there is no room."""
    if indent + width(cell.text) <= columns:
        return paint(cell.text, cell.color)
    below = columns - indent < _LEAST_LAST_WIDTH
    margin = "\n" + " " * (4 if below else indent)
    room = max(columns - len(margin) + 1, 10)
    parts = textwrap.wrap(cell.text, room, break_long_words=False, break_on_hyphens=False)
    wrapped = margin.join(paint(part, cell.color) for part in parts)
    return margin + wrapped if below else wrapped
