"""Writing to a person's terminal."""

from contextlib import suppress

import click

from rep.base.text import printable


class BadUsageError(click.ClickException):
    exit_code = 2


def notice(text: str) -> None:
    with suppress(OSError):  # A closed stderr is no reason to stop a cell.
        click.echo(f"rep: {printable(text)}", err=True)
