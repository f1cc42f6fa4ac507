"""`rep logs`"""

import sys
from collections.abc import Iterable
from itertools import chain
from typing import TYPE_CHECKING

import click

from rep.cli.options import api_option, complete_workloads, split_instance
from rep.cli.terminal import hint, is_terminal, paint, write_bytes

if TYPE_CHECKING:
    from rep.model.api import Frame
    from rep.web.client import Client

_COLORS = ("cyan", "yellow", "green", "magenta", "blue")
_LONGEST_LINE_BYTES = 2**16


@click.command()
@click.argument("name", metavar="NAME[/INDEX]", shell_complete=complete_workloads)
@click.option(
    "--follow", "-f", is_flag=True, help="Keep showing new output, also from new instances."
)
@click.option(
    "--tail",
    "-n",
    type=click.IntRange(min=0, max=10**9),
    metavar="N",
    help="Show only the last N lines of each instance.  [default: all]",
)
@click.option(
    "--verbose", "-v", is_flag=True, help="Also show health checks' output and the cell's messages."
)
@api_option
def logs(client: "Client", name: str, follow: bool, tail: int | None, verbose: bool) -> None:
    """Show the output of a task, an LRP or one instance.

    NAME/INDEX is one instance of an LRP, as in web/0. A task's stdout and stderr stay apart.
    An LRP's lines all go to stdout, each labelled with its instance.
    """
    from rep.model.api import Frame

    guid, index = split_instance(name)
    is_lrp = client.workload(guid).kind == "lrp"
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
        prefix = (paint(label, _COLORS[(index or 0) % len(_COLORS)]) if colored else label).encode()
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
