"""Writing to a person's terminal."""

import re
from contextlib import suppress

import click

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class BadUsageError(click.ClickException):
    exit_code = 2


def printable(text: str) -> str:
    """Spells out the characters that a terminal would obey."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def notice(text: str) -> None:
    with suppress(OSError):  # A closed stderr is no reason to stop a cell.
        click.echo(f"rep: {printable(text)}", err=True)
