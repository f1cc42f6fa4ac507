"""`rep lager timeline` and `rep lager pretty`"""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import click

from rep.base.text import one_line
from rep.cli.terminal import BadUsageError, notice

_file = click.argument("file", metavar="FILE")
_guid = click.option(
    "--guid",
    metavar="GUID",
    help="Show only the container, process or app with this guid, or whose guid starts with GUID-.",
)
_color = click.option(
    "--color",
    type=click.Choice(["auto", "always", "never"]),
    default="auto",
    help="When to use colour. auto means on a terminal, unless NO_COLOR is set.  [default: auto]",
)


@click.command()
@_file
@_guid
@click.option("--json", "as_json", is_flag=True, help="Print every container and phase as JSON.")
@click.option(
    "--html",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write a waterfall chart to this file, as a self-contained page.",
)
@_color
def timeline(file: str, guid: str | None, as_json: bool, html: Path | None, color: str) -> None:
    """Show where each container's time went.

    FILE is a rep log, or - for stdin. It may be compressed, or have a prefix on each line.
    """
    from rep.lager.lines import name_of
    from rep.lager.timeline.document import document
    from rep.lager.timeline.page import page
    from rep.lager.timeline.reader import read_containers
    from rep.lager.timeline.terminal import bars

    if as_json and html:
        raise click.UsageError("choose one of --json and --html")
    with _reading():
        if html and html.exists() and Path(file).exists() and html.samefile(file):
            raise click.UsageError("--html would overwrite the log")
        containers = read_containers(file, guid=guid)
        if every := guid is not None:
            if not (first := next(containers, None)):
                raise click.ClickException(
                    one_line(f'no container in {name_of(file)} has the guid "{guid}"')
                )
            containers = chain([first], containers)
        if html:
            _save(html, page(containers, title=Path(name_of(file)).name, every=every))
        elif as_json:
            _print(document(containers))
        else:
            width = shutil.get_terminal_size((100, 24)).columns
            text = bars(containers, width=width, color=wants_color(color), every=every)
            _print(block.encode() for block in text)


@click.command()
@_file
@_guid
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
@_color
def pretty(
    file: str, guid: str | None, session: str | None, level: str, follow: bool, color: str
) -> None:
    """Show a log as a tree, grouped by session.

    A session is the records of one operation, and may hold other sessions.

    FILE is a rep log, or - for stdin. It may be compressed, or have a prefix on each line.
    """
    from rep.lager import pretty as view
    from rep.lager.follow import follow_lines
    from rep.lager.lines import read_lines
    from rep.lager.logger import Level

    selection = view.Selection(guid=guid, session=session, level=Level[level.upper()])
    with _reading():
        is_stream = file == "-" or not Path(file).is_file()  # Reading a pipe waits anyway.
        lines = follow_lines(Path(file)) if follow and not is_stream else read_lines(file)
        text = view.pretty(lines, selection, color=wants_color(color))
        if not _print((line.encode() for line in text), promptly=follow or is_stream):
            notice("the log is empty" if selection == view.Selection() else "no record matches")


def wants_color(choice: str = "auto") -> bool:
    if choice != "auto":
        return choice == "always"
    declined = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return sys.stdout.isatty() and not declined


@contextmanager
def _reading() -> Iterator[None]:
    """Exits with status 2 if the log cannot be read, and 130 on Ctrl-C."""
    from rep.lager.lines import LogReadError

    try:
        yield
    except (LogReadError, OSError) as error:
        raise BadUsageError(one_line(str(error))) from error
    except KeyboardInterrupt:
        sys.exit(130)


def _print(chunks: Iterable[bytes], *, promptly: bool = False) -> bool:
    """Writes to stdout, and returns whether there was anything. A closed pipe is no error."""
    out, printed = sys.stdout.buffer, False
    try:
        for chunk in chunks:
            out.write(chunk)
            printed = True
            if promptly:
                out.flush()
        out.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), out.fileno())  # Python flushes again at exit.
        if isinstance(error, BrokenPipeError):
            sys.exit(0)
        raise BadUsageError(f"cannot write to stdout: {error.strerror}") from error
    return printed


def _save(path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise BadUsageError(one_line(f"--html: cannot write {path}: {error.strerror}")) from error
    notice(f"wrote {path}")
