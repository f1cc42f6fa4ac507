"""`rep lager summary`"""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rep.cli.lager_options import (
    color_option,
    files_argument,
    print_chunks,
    protect_logs,
    reading,
    save,
    scope_options,
    wants_color,
)
from rep.cli.lager_view import remark_on, title_of

if TYPE_CHECKING:
    from rep.lager.scope import Scope


@click.command()
@files_argument
@scope_options
@click.option("--json", "as_json", is_flag=True, help="Print every finding as JSON.")
@click.option(
    "--html",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the findings and a chart over time to this file, as a self-contained page.",
)
@color_option
def summary(
    files: tuple[str, ...], scope: "Scope", as_json: bool, html: Path | None, color: str
) -> None:
    """Say what went wrong on some cells, worst first.

    FILE is a rep log, or - for stdin. It may be compressed, or have a prefix on each line.
    Several are merged by time.
    """
    import msgspec

    from rep.lager.merge import Logs
    from rep.lager.summary.page import page
    from rep.lager.summary.reader import summarize
    from rep.lager.summary.terminal import report

    protect_logs("--html", html, files)
    with reading():
        logs = Logs.open(files)
        found = summarize(logs, scope)
    if html:
        save("--html", html, page(found, title=title_of(logs)))
    if as_json:
        print_chunks([msgspec.json.encode(found), b"\n"])
    elif not html:
        width = shutil.get_terminal_size((100, 24)).columns
        lines = report(found, width=width, color=wants_color(color))
        print_chunks(f"{line}\n".encode() for line in lines)
    remark_on(logs, scope)
