"""`rep lager timeline` and `rep lager pretty`"""

import shutil
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rep.base.text import count, one_line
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
from rep.cli.terminal import notice

if TYPE_CHECKING:
    from rep.lager.merge import Logs
    from rep.lager.scope import Scope

_guid = click.option(
    "--guid",
    metavar="GUID",
    help="Show only the container, process or app with this guid, or whose guid starts with GUID-.",
)


@click.command()
@files_argument
@_guid
@scope_options
@click.option("--json", "as_json", is_flag=True, help="Print every container and phase as JSON.")
@click.option(
    "--html",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write a waterfall chart to this file, as a self-contained page.",
)
@color_option
def timeline(
    files: tuple[str, ...],
    guid: str | None,
    scope: "Scope",
    as_json: bool,
    html: Path | None,
    color: str,
) -> None:
    """Show where each container's time went.

    FILE is a rep log, or - for stdin. It may be compressed, or have a prefix on each line.
    Several are merged by time.
    """
    from rep.lager.merge import Logs
    from rep.lager.timeline.document import document
    from rep.lager.timeline.page import page
    from rep.lager.timeline.reader import read_containers
    from rep.lager.timeline.terminal import bars

    if as_json and html:
        raise click.UsageError("choose one of --json and --html")
    protect_logs("--html", html, files)
    with reading():
        logs = Logs.open(files)
        containers = read_containers(logs, guid=guid, scope=scope)
        if guid is not None:
            if not (first := next(containers, None)):
                remark_on(logs, scope)
                where = logs.names[0] if len(files) == 1 else "these logs"
                raise click.ClickException(
                    one_line(f'no container in {where} has the guid "{guid}"')
                )
            containers = chain([first], containers)
        every = guid is not None or scope.trace_id is not None
        if html:
            save("--html", html, page(containers, title=title_of(logs), every=every))
        elif as_json:
            print_chunks(document(containers))
        else:
            width = shutil.get_terminal_size((100, 24)).columns
            text = bars(containers, width=width, color=wants_color(color), every=every)
            print_chunks(block.encode() for block in text)
    remark_on(logs, scope)


@click.command()
@files_argument
@_guid
@scope_options
@click.option(
    "--session", metavar="ID", help="Show only this session, such as 153.1, and those in it."
)
@click.option(
    "--level",
    type=click.Choice(["debug", "info", "error", "fatal"], case_sensitive=False),
    default="debug",
    help="Show only this level and above.  [default: debug]",
)
@click.option(
    "-f", "--follow", is_flag=True, help="Keep showing new lines, even if the file is rotated."
)
@color_option
def pretty(
    files: tuple[str, ...],
    guid: str | None,
    scope: "Scope",
    session: str | None,
    level: str,
    follow: bool,
    color: str,
) -> None:
    """Show a log as a tree, grouped by session.

    A session is the records of one operation, and may hold other sessions.

    FILE is a rep log, or - for stdin. It may be compressed, or have a prefix on each line.
    Several are merged by time.
    """
    from rep.lager import pretty as view
    from rep.lager.follow import follow_lines
    from rep.lager.logger import Level
    from rep.lager.merge import Logs

    if follow and len(files) > 1:
        raise click.UsageError("--follow takes one FILE")
    selection = view.Selection(guid=guid, session=session, level=Level[level.upper()], scope=scope)
    with reading():
        # Reading a pipe waits anyway.
        is_stream = any(file == "-" or not Path(file).is_file() for file in files)
        if follow and not is_stream:
            logs = Logs([(files[0], follow_lines(Path(files[0])))])
        else:
            logs = Logs.open(files)
        text = view.pretty(logs, selection, color=wants_color(color))
        if not print_chunks((line.encode() for line in text), promptly=follow or is_stream):
            notice("the log is empty" if selection == view.Selection() else "no record matches")
            remark_on(logs, scope)


def title_of(logs: "Logs") -> str:
    return Path(logs.names[0]).name if len(logs.names) == 1 else count(len(logs.names), "log")


def remark_on(logs: "Logs", scope: "Scope") -> None:
    """Names on stderr the files that gave nothing, and any `--cell` that is not in the logs."""
    for name in logs.without_records:
        notice(one_line(f"{name} holds no lager record"))
    cells = [cell for cell in logs.cells.values() if cell.first]
    for name in scope.cells:
        if not any(cell.is_called(name) or name in cell.ids for cell in cells):
            known = sorted({each for cell in cells for each in cell.ids or [cell.name]})
            more = ", …" if len(known) > 10 else ""
            notice(
                one_line(f'no cell is called "{name}"; there are: {", ".join(known[:10])}{more}')
            )
