"""`rep apply --watch`: applies the files again whenever they, or what they name, change."""

import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

import click

from rep.base.errors import RepError
from rep.base.text import printable
from rep.cli.building import Builder
from rep.cli.ordering import in_order
from rep.cli.status import Status
from rep.cli.terminal import hint
from rep.cli.watched import State, Watched, is_input
from rep.web.client import Client
from rep.workloads.workload import Workload

QUIET_S = 0.25
"""The least time between two looks. A change counts once two looks in a row agree."""
_LONGEST_BURST_S = 5.0
_REST_PER_WORK = 10
"""In a large tree, looking takes at most a tenth of the time."""


class _Outdated(BaseException):
    """Files have changed during a wait. It is no `Exception`, so that nothing else catches it."""


class _Changes:
    """Looks at the files at a steady pace, and tells when they have changed and come to rest."""

    def __init__(self, watched: Watched) -> None:
        self._watched = watched
        self._last = watched.state
        self._due_s = time.monotonic() + QUIET_S
        self._since_s: float | None = None
        self.paths: list[Path] = []
        """The files that have changed. Empty until then."""

    def poll(self) -> bool:
        if self.paths or (now_s := time.monotonic()) < self._due_s:
            return bool(self.paths)
        before, self._last = self._last, self._watched.look()
        self._due_s = time.monotonic() + max(QUIET_S, (time.monotonic() - now_s) * _REST_PER_WORK)
        changed = _differences(self._watched.state, self._last)
        self._since_s = (self._since_s or now_s) if changed else None
        if self._since_s and (self._last == before or now_s - self._since_s > _LONGEST_BURST_S):
            self.paths = changed
        return bool(self.paths)

    def wait(self) -> None:
        while not self.poll():
            time.sleep(max(0, self._due_s - time.monotonic()))


class _WatchfulStatus(Status):
    """Ends a wait when files change, so that a fix need not wait for a failing check's time-out."""

    def __init__(self, changes: _Changes) -> None:
        super().__init__()
        self._changes = changes

    def show(self, text: str, done: float = 0, total: float = 0, detail: str = "") -> None:
        if self._changes.poll():
            raise _Outdated
        super().show(text, done, total, detail)


def watch(
    arguments: Sequence[str],
    client: Client,
    apply: Callable[[list[Workload], Status], None],
    *,
    pull: bool,
) -> NoReturn:
    """Calls `apply` now and after each change, until Ctrl-C. Images are refreshed only once."""
    builder = Builder(client, Status())
    watched = Watched(arguments)
    while True:
        changes = _Changes(watched)
        try:
            if watched.problem:
                raise RepError(watched.problem)
            workloads = builder.prepare(in_order(client, watched.workloads), pull=pull)
            pull = False
            with _WatchfulStatus(changes) as status:
                apply(workloads, status)
        except _Outdated:
            pass
        except RepError as error:
            click.ClickException(printable(str(error))).show()
            builder.done.clear()  # An image may be what is missing.
        if not changes.paths:
            hint("Watching for changes; Ctrl-C stops.")
        changes.wait()
        # Compared afresh, as more may have changed since the last look.
        earlier, watched = watched, Watched(arguments)
        changed = _differences(earlier.state, watched.state)
        builder.done = {
            recipe: tags
            for recipe, tags in builder.done.items()
            if not any(is_input(path, recipe) for path in changed)
        }
        more = f" and {len(changes.paths) - 1:,} more" if changes.paths[1:] else ""
        hint(f"\nChanged: {os.path.relpath(changes.paths[0])}{more}")


def _differences(before: State, after: State) -> list[Path]:
    return sorted(p for p in before.keys() | after.keys() if before.get(p) != after.get(p))
