"""`rep logs`"""

import re
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import date, datetime
from itertools import chain
from typing import TYPE_CHECKING

import click

from rep.cli.options import api_option, complete_workloads, split_instance
from rep.cli.terminal import COLORS, hint, is_terminal, paint, write_bytes

if TYPE_CHECKING:
    from rep.model.api import Frame, Workload
    from rep.web.client import Client

_LONGEST_LINE_BYTES = 2**16
_MOST_ALIGNED = 200


def _time_ns(_ctx: click.Context, _param: click.Parameter, text: str | None) -> int | None:
    """Reads `--since`: a duration, a Unix time, a time of today, or a date and time in ISO 8601."""
    if text is None:
        return None
    from rep.workloads.notations import milliseconds

    with suppress(ValueError):
        duration = f"{24 * int(text[:-1])}h" if re.fullmatch(r"[0-9]{1,5}d", text) else text
        return max(0, time.time_ns() - milliseconds(duration) * 10**6)
    with suppress(ValueError, OverflowError):
        if re.fullmatch(r"[0-9]{10}(\.[0-9]+)?", text):
            moment = datetime.fromtimestamp(float(text))
        elif re.match(r"[0-9]{1,2}:", text):
            moment = datetime.fromisoformat(f"{date.today()}T{'0' if text[1] == ':' else ''}{text}")
        else:
            moment = datetime.fromisoformat(text)
        return min(max(0, round(moment.timestamp() * 10**6) * 1000), 2**63 - 1)
    raise click.BadParameter(f"{text!r} is not a time such as 10m, 14:30 or 2026-01-31T14:30:00Z")


@click.command()
@click.argument("names", metavar="[NAME[/INDEX]]...", nargs=-1, shell_complete=complete_workloads)
@click.option(
    "--follow",
    "-f",
    is_flag=True,
    help="Keep showing new output, also from new instances and workloads.",
)
@click.option(
    "--tail",
    "-n",
    type=click.IntRange(min=0, max=10**9),
    metavar="N",
    help="Show only the last N lines of each instance.  [default: all]",
)
@click.option(
    "--since",
    "since_ns",
    metavar="TIME",
    callback=_time_ns,
    help="Show only the lines since a time, as in 10m, 14:30 or 2026-01-31T14:30:00Z.",
)
@click.option("--timestamps", "-t", is_flag=True, help="Start each line with its time.")
@click.option(
    "--verbose", "-v", is_flag=True, help="Also show health checks' output and the cell's messages."
)
@api_option
def logs(
    client: "Client",
    names: tuple[str, ...],
    follow: bool,
    tail: int | None,
    since_ns: int | None,
    timestamps: bool,
    verbose: bool,
) -> None:
    """Show the output of workloads: of all, or of those named.

    NAME/INDEX is one instance of an LRP, as in web/0. A pushed app's name stands for its staging,
    processes and tasks. Several workloads' lines are merged by time, and labelled. A single
    task's are not labelled, and its stdout and stderr stay apart.
    """
    from rep.cli.merged_logs import Printer
    from rep.model.api import LogFrame

    rows = _workloads(client, names)
    query = {"follow": follow, "tail": tail, "verbose": verbose}
    only = rows[0] if len(names) == 1 else None
    if only and not (only.app or timestamps or since_ns is not None):
        _show_one(client, names[0], only, follow=follow, tail=tail, verbose=verbose)
        return
    named = not only or (only.kind == "lrp" and not only.app)
    printer = Printer(named=named, timestamps=timestamps, known=map(_longest_label, rows))
    shown = False
    with client.stream(
        "GET", "logs", body=None, endless=follow, name=names, since=since_ns, **query
    ) as reply:
        for line in reply.lines():
            printer.print(client.decode(line, LogFrame))
            shown = True
    if not shown and tail != 0:
        when = "" if since_ns is None else " since then"
        hint(f"There is no output{when}; see `rep ps --all`, or add --verbose.")


def _workloads(client: "Client", names: Sequence[str]) -> list["Workload"]:
    """Finds a workload for each name, or with no names the first few of all."""
    from rep.model.api import Workload
    from rep.web.client import APIError

    def find(name: str) -> Workload:
        try:
            return client.workload(name)
        except APIError:  # An app that has yet to be staged has no workload of its own name.
            if name and (parts := client.get("workloads", into=list[Workload], app=name, limit=1)):
                return parts[0]
            raise

    if names:
        return [find(split_instance(name)[0]) for name in names]
    return client.get("workloads", into=list[Workload], limit=_MOST_ALIGNED)


def _longest_label(row: "Workload") -> str:
    return row.app or (
        row.guid if row.kind == "task" else f"{row.guid}/{max(0, row.instances - 1)}"
    )


def _show_one(
    client: "Client", name: str, row: "Workload", *, follow: bool, tail: int | None, verbose: bool
) -> None:
    """Shows one workload's output: a task's as it is, and an LRP's instance by instance."""
    from rep.model.api import Frame

    guid, index = split_instance(name)
    is_lrp = row.kind == "lrp"
    query = {"index": index, "all": index is None} if is_lrp else {}
    query |= {"follow": follow, "tail": tail, "verbose": verbose, "frames": True}
    with client.stream("GET", "output", guid, body=None, endless=follow, **query) as reply:
        frames = (client.decode(line, Frame) for line in reply.lines())
        if (first := next(frames, None)) is None:
            if tail != 0:
                hint(f"{name} has no output; see `rep ps {guid}`, or add --verbose.")
        elif is_lrp:
            _interleave(chain([first], frames), guid)
        else:
            for frame in chain([first], frames):
                write_bytes(frame.data, err=frame.stream != "stdout")


def _interleave(frames: Iterable["Frame"], name: str) -> None:
    """Prints several instances' output by whole lines, each labelled with its instance."""
    colored = is_terminal(sys.stdout)
    unfinished: dict[tuple[str, int | None, str], bytes] = {}

    def write(index: int | None, lines: list[bytes]) -> None:
        label = f"{name}/{index} |"
        prefix = (paint(label, COLORS[(index or 0) % len(COLORS)]) if colored else label).encode()
        write_bytes(b"".join(b"%s %s\n" % (prefix, line) for line in lines))

    for frame in frames:
        if frame.gap and frame.index is None:  # Whole instances are left out.
            write_bytes(frame.data, err=True)
            continue
        key = frame.guid, frame.index, frame.stream
        *lines, rest = (unfinished.pop(key, b"") + frame.data).split(b"\n")
        if len(rest) > _LONGEST_LINE_BYTES:
            lines.append(rest)
        elif rest:
            unfinished[key] = rest
        write(frame.index, lines)
    for (_, index, _), rest in unfinished.items():
        write(index, [rest])
