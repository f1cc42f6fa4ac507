"""The line that shows what a command is waiting for."""

import sys
from collections.abc import Callable
from types import TracebackType
from typing import TYPE_CHECKING, Self

import click

from rep.base.text import one_line
from rep.cli.terminal import is_terminal

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

WORTH_A_BAR_BYTES = 8 * 2**20


class Status:
    """A progress line on stderr. If that is no terminal, it only announces transfers."""

    def __init__(self) -> None:
        self._live: tuple[Progress, TaskID] | None = None
        self._announced = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        self.clear()

    def show(self, text: str, done: float = 0, total: float = 0, detail: str = "") -> None:
        if not is_terminal(sys.stderr):
            return
        if self._live is None:
            progress = _progress()
            self._live = progress, progress.add_task("", detail="")
        progress, task = self._live
        # Just short of the end, where rich would stop the spinner.
        fraction = min(done / total, 0.9999) if total else 0
        progress.update(
            task, description=one_line(text), completed=fraction, total=1, detail=one_line(detail)
        )
        progress.start()

    def transfer(self, text: str, *, always: bool = False) -> Callable[[int, int], None]:
        """A callback that shows a transfer's progress: only a large one's, unless `always`."""
        from rep.cli.table import size

        def progress(done: int, total: int) -> None:
            if total < WORTH_A_BAR_BYTES and not always:
                return
            if not is_terminal(sys.stderr) and self._announced != text:
                self._announced = text
                click.echo(f"{one_line(text)}...", err=True)
            self.show(text, done, total, f"{size(done)} of {size(total)}" if total else "")

        return progress

    def clear(self) -> None:
        if self._live:
            self._live[0].stop()
            self._live = None


def _progress() -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

    return Progress(
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=24),
        TextColumn("{task.fields[detail]}", markup=False),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
