"""`rep top`"""

import os
import select
import sys
import termios
import threading
import time
import tty
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

import click

from rep.base.errors import RepError
from rep.base.text import count, one_line
from rep.cli.options import api_option, complete_workloads, json_option, split_instance
from rep.cli.terminal import hint, is_terminal, paint

if TYPE_CHECKING:
    from rep.cli.table import Painted
    from rep.model.api import ContainerUsage
    from rep.web.client import Client

_INTERVAL_S = 2.0
_REDRAW_S = 0.1
_ORDERS = {"name": "", "cpu": "cpu_percent", "memory": "memory_bytes", "disk": "disk_bytes"}
_HEADINGS = ("NAME", "CELL", "CPU", "MEMORY", "DISK")
_NOTHING = "Nothing is running."


@click.command()
@click.argument("names", metavar="[NAME[/INDEX]]...", nargs=-1, shell_complete=complete_workloads)
@click.option(
    "--sort",
    type=click.Choice(list(_ORDERS)),
    default="name",
    help="The order of the rows. The largest figure comes first.  [default: name]",
)
@click.option("--once", is_flag=True, help="Print the table once, also on a terminal.")
@json_option
@api_option
def top(client: "Client", names: tuple[str, ...], sort: str, once: bool, as_json: bool) -> None:
    """Show the CPU, memory and disk that containers use.

    On a terminal the table is live, until you press q. CPU is in percent of one core. Memory and
    disk are shown against their limits.
    """
    import msgspec

    from rep.cli.table import print_json, table_lines

    for name in names:
        split_instance(name)

    rows = _fetch(client, names)
    if as_json:
        print_json(msgspec.json.encode(_sorted(rows, sort)))
    elif is_terminal(sys.stdout) and not once:
        _show_live(_Readings(client.url, names, rows), sort)
    elif rows:
        click.echo("\n".join(table_lines(_HEADINGS, map(_cells, _sorted(rows, sort)))))
    else:
        hint(_NOTHING)


def _fetch(client: "Client", names: tuple[str, ...]) -> list["ContainerUsage"]:
    from rep.model.api import ContainerUsage

    return client.get("usage", into=list[ContainerUsage], name=names)


class _Readings:
    """The latest rows. A thread renews them, so that keys work while the cluster is slow."""

    def __init__(self, url: str, names: tuple[str, ...], rows: list["ContainerUsage"]) -> None:
        self.rows = rows
        self.at = time.strftime("%H:%M:%S")
        self.problem = ""
        """Why the rows are not current, if they are not."""
        threading.Thread(target=self._renew, args=(url, names), daemon=True).start()

    def _renew(self, url: str, names: tuple[str, ...]) -> None:
        from rep.web.client import Client

        while True:
            time.sleep(_INTERVAL_S)
            try:
                self.rows = _fetch(Client(url, warn=self._note), names)  # A client warns only once.
                self.at, self.problem = time.strftime("%H:%M:%S"), ""
            except RepError as error:
                self._note(str(error))

    def _note(self, problem: str) -> None:
        self.problem = problem.partition("\n")[0]


def _show_live(readings: _Readings, sort: str) -> None:
    """Keeps the table on the screen until the user quits."""
    from rich.console import Console
    from rich.text import Text

    console, drawn = Console(), None
    by_key = {name[0]: name for name in _ORDERS}
    with console.screen() as screen, _single_keys() as next_key:
        while (key := next_key(_REDRAW_S if drawn else 0)) != "q":
            sort = by_key.get(key, sort)
            if (state := (readings.at, readings.problem, sort, console.size)) != drawn:
                drawn, text = state, "\n".join(_screen(readings, sort, console.height))
                screen.update(Text.from_ansi(text, no_wrap=True, overflow="ellipsis"))


def _screen(readings: _Readings, sort: str, height: int) -> list[str]:
    from rep.cli.table import size, table_lines

    rows = readings.rows
    cpu = sum(row.cpu_percent or 0 for row in rows)
    memory = size(sum(row.memory_bytes or 0 for row in rows))
    totals = f"{readings.at}  {count(len(rows), 'container')}, {cpu:.0f}% CPU, {memory} of memory"
    keys = f"By {sort}. Keys: n name, c cpu, m memory, d disk, q quit"
    lines = [totals, paint(one_line(readings.problem), "red") or paint(keys, dim=True), ""]
    room = max(1, height - len(lines) - 1)
    shown = _sorted(rows, sort)[: room if len(rows) <= room else room - 1]
    lines += table_lines(_HEADINGS, map(_cells, shown), wrap=False) if rows else [_NOTHING]
    if len(shown) < len(rows):
        lines.append(paint(f"and {len(rows) - len(shown):,} more", dim=True))
    return lines


@contextmanager
def _single_keys() -> Iterator[Callable[[float], str]]:
    """Yields a function that waits so many seconds for a key, and gives "" if none is pressed."""
    keyboard = [0] if os.isatty(0) else []

    def next_key(timeout_s: float) -> str:
        if not select.select(keyboard, [], [], timeout_s)[0]:
            return ""
        return os.read(0, 1).decode("latin-1") or "q"

    with ExitStack() as stack:
        if keyboard:
            stack.callback(termios.tcsetattr, 0, termios.TCSADRAIN, termios.tcgetattr(0))
            tty.setcbreak(0)
        yield next_key


def _sorted(rows: Sequence["ContainerUsage"], order: str) -> list["ContainerUsage"]:
    if not (field := _ORDERS[order]):
        return list(rows)
    return sorted(rows, key=lambda row: getattr(row, field) or 0, reverse=True)


def _cells(row: "ContainerUsage") -> Sequence[object]:
    return (
        row.name if row.index is None else f"{row.name}/{row.index}",
        row.cell_id,
        "" if row.cpu_percent is None else f"{row.cpu_percent:.1f}%",
        _against(row.memory_bytes, row.memory_limit_bytes),
        _against(row.disk_bytes, row.disk_limit_bytes),
    )


def _against(used_bytes: int | None, limit_bytes: int) -> "Painted":
    """Such as `200M of 256M (78%)`, in a warning colour near the limit."""
    from rep.cli.table import Painted, size

    if used_bytes is None or not limit_bytes:
        return Painted("-" if used_bytes is None else size(used_bytes), None)
    share = used_bytes / limit_bytes
    color = "red" if share >= 0.9 else "yellow" if share >= 0.75 else None
    return Painted(f"{size(used_bytes)} of {size(limit_bytes)} ({share:.0%})", color)
