"""Writes messages and output to the terminal, and defines the errors with their own exit status."""

import os
from contextlib import suppress
from typing import IO, Any

import click

from rep.base.text import printable

COLORS = ("cyan", "yellow", "green", "magenta", "blue")
"""The colours that tell the sources of output apart."""


class BadUsageError(click.ClickException):
    """A mistake in the arguments or their files. It exits with 2, without the usage text."""

    exit_code = 2


class OwnFailureError(click.ClickException):
    """rep's own failure, in a command that otherwise exits with a workload's status.

    It exits with 125, as Docker does.
    """

    exit_code = 125

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


def notice(text: str) -> None:
    """Writes a message from rep to stderr."""
    with suppress(OSError):  # A closed stderr is no reason to stop a cell.
        click.echo(f"rep: {printable(text)}", err=True)


def is_terminal(stream: IO[Any] | None) -> bool:
    return stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"


def paint(text: str, color: str | None = None, *, dim: bool = False) -> str:
    """Colours text, unless NO_COLOR is set. `click.echo` strips the colour if it is piped."""
    if not text or not (color or dim) or os.environ.get("NO_COLOR"):
        return text
    return click.style(text, fg=color, dim=dim or None)


def hint(text: str) -> None:
    """Writes a dimmed remark to stderr, so that a pipe gets only the real output."""
    click.echo(paint(printable(text), dim=True), err=True)


def write_bytes(data: bytes, *, err: bool = False) -> None:
    """Writes a workload's own output, unchanged."""
    click.echo(data, nl=False, err=err)
