"""`rep doctor`"""

import dataclasses
import json
import os
import shutil
import sys
import textwrap
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rep.base.text import printable

if TYPE_CHECKING:
    from rep.doctor.finding import Finding

_COLORS = {"ok": "green", "warn": "yellow", "fail": "red", "skip": "bright_black"}
_INDENT = " " * 21


@click.command()
@click.option(
    "--config",
    "path",
    type=click.Path(readable=False, path_type=Path),
    metavar="FILE",
    help="The configuration file that the cell would be started with.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each finding.")
def doctor(path: Path | None, as_json: bool) -> None:
    """Check that a cell could run here, and say what to fix.

    It checks the configuration, Docker, the stacks (root filesystems), the ports, the certificates,
    and Diego's BBS and Locket servers. It also tests the toolbox, the programs that rep adds to
    each container, in a container that it then removes.

    Run it as the user that the cell runs as. Exits 1 if a check fails.
    """
    from rep.doctor import examine

    counts: Counter[str] = Counter()
    for check, finding in examine(path, environ=os.environ):
        counts[finding.status] += 1
        if as_json:
            click.echo(json.dumps({"check": check, **dataclasses.asdict(finding)}))
        else:
            _show(check, finding)
    if not as_json:
        tally = (_count(counts["fail"], "failure"), _count(counts["warn"], "warning"))
        click.echo("\n{}, {}".format(*tally))
    raise click.exceptions.Exit(1 if counts["fail"] else 0)


def _show(check: str, finding: "Finding") -> None:
    color = False if os.environ.get("NO_COLOR") else None
    status = click.style(f"{finding.status:<6}", fg=_COLORS[finding.status])
    click.echo(f"{status}{check:<15}{_wrapped(finding.detail)}", color=color)
    if finding.fix:
        click.echo(_INDENT + click.style(_wrapped(f"Fix: {finding.fix}"), bold=True), color=color)


def _wrapped(text: str) -> str:
    lines = printable(text).splitlines()
    if sys.stdout.isatty():
        width = max(shutil.get_terminal_size().columns - len(_INDENT), 20)
        wrap = textwrap.TextWrapper(width, break_long_words=False, break_on_hyphens=False).wrap
        lines = [part for line in lines for part in wrap(line)]
    return f"\n{_INDENT}".join(lines)


def _count(number: int, noun: str) -> str:
    return f"{number or 'no'} {noun}{'' if number == 1 else 's'}"
