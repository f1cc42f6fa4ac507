"""ANSI colours for output that is too long to lay out with rich."""

from collections.abc import Callable

Paint = Callable[[str, str], str]
"""Gives a text a style: `paint("failed", "red")`. The empty style is none."""

_CODES = {
    "bold": "1",
    "dim": "2",
    "red": "31",
    "green": "32",
    "yellow": "33",
    "blue": "34",
    "magenta": "35",
    "cyan": "36",
    "alarm": "1;31",
}


def painter(*, color: bool) -> Paint:
    """Returns a `Paint`, which leaves text as it is unless `color` is set."""

    def paint(text: str, style: str) -> str:
        return f"\x1b[{_CODES[style]}m{text}\x1b[0m" if color and style and text else text

    return paint
