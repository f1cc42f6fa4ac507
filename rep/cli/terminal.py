"""Writing to a person's terminal."""

import os
from contextlib import suppress
from typing import IO, Any

import click

from rep.base.text import printable


class BadUsageError(click.ClickException):
    exit_code = 2


class OwnFailureError(click.ClickException):
    """For commands that exit with a workload's status. As in Docker, 125 is rep's own."""

    exit_code = 125

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


def notice(text: str) -> None:
    with suppress(OSError):  # A closed stderr is no reason to stop a cell.
        click.echo(f"rep: {printable(text)}", err=True)


def is_terminal(stream: IO[Any] | None) -> bool:
    return stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"


def paint(text: str, color: str | None = None, *, dim: bool = False) -> str:
    """`click.echo` takes the colour out again where it is not writing to a terminal."""
    if not text or not (color or dim) or os.environ.get("NO_COLOR"):
        return text
    return click.style(text, fg=color, dim=dim or None)


def hint(text: str) -> None:
    """Beside the output and not part of it, so that a pipe gets only the rows."""
    click.echo(paint(printable(text), dim=True), err=True)


def write_bytes(data: bytes, *, err: bool = False) -> None:
    """A workload's own output, as it is."""
    click.echo(data, nl=False, err=err)
