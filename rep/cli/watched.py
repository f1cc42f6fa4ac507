"""Finds the local files that workload files name, and notes their state, for `--watch`.

It looks again and again, and subscribes to nothing. So it needs no case for an editor that saves
by renaming, for a file that is yet to exist, or for a shared folder that sends no events, and it
never enters an ignored directory such as `node_modules`.
"""

import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from rep.base.errors import RepError
from rep.workloads.archives import IGNORE_FILE, Archive, Rules
from rep.workloads.builds import Recipe, recipe_of
from rep.workloads.definition import check_workloads, definition_of
from rep.workloads.resolver import OfflineResolver, Source
from rep.workloads.workload import DEFAULT_FILES, Workload, read_workloads

State = dict[Path, object]
"""For each file, a value that differs once the file has changed."""

# What vim, Emacs, JetBrains, Kate, GNOME, macOS and Python leave beside the files that are edited.
_LITTER = re.compile(
    r".*~|\..*\.sw[a-px]|4913|\.#.*|#.*#|.*___jb_(tmp|old)___|.*\.kate-swp|\.goutputstream-.*"
    r"|\.DS_Store|.*\.pyc(\.\d+)?"
)


class Watched:
    """The workloads in some files, as they are now, and all the local files that they name."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self._arguments = arguments
        self._files = [Path(each, name) for each in arguments for name in ("", *DEFAULT_FILES)]
        self._trees: dict[tuple[Path, object], Callable[[], Iterable[Path]]] = {}
        self._own_output = {_identity(os.fstat(fd)) for fd in (1, 2)}  # As after `> log`.
        # A file's state is taken before it is read, so that no edit falls between the two.
        before = self._states(self._files)
        self.workloads: list[Workload] = []
        self.problem = ""
        """Why the files cannot be applied, if they cannot."""
        try:
            self.workloads = self._read()
            self._files += [
                path for each in self.workloads for path in each.short.settings_files(each.base)
            ]
            before = self._states(self._files) | before
            check_workloads(self.workloads)
            for workload in self.workloads:
                self._add_trees(workload)
        except RepError as error:
            self.problem = str(error)
        self.state = self._look() | before

    def look(self) -> State:
        """The state of the files now."""
        state = self._look()
        if (
            self.problem and state == self.state
        ):  # Its cure may be in a file that we could not learn of.
            problem = ""
            try:
                check_workloads(self._read())
            except RepError as error:
                problem = str(error)
            if problem != self.problem:
                state[Path(self._arguments[0])] = problem
        return state

    def _read(self) -> list[Workload]:
        return [each for file in self._arguments for each in read_workloads(file)]

    def _add_trees(self, workload: Workload) -> None:
        sent = _Recorder()
        definition_of(workload, sent)
        for path, without in sent.trees:
            self._files.append(path / IGNORE_FILE)
            self._trees[path, without] = partial(_packed, path, without)
        if recipe := recipe_of(workload):
            from rep.backends.docker.context import context_paths, ignore_files

            inputs = recipe.context, recipe.dockerfile
            self._files += [recipe.dockerfile, *ignore_files(*inputs)]
            self._trees[inputs] = partial(context_paths, *inputs)

    def _look(self) -> State:
        state = self._states(self._files)
        for (root, _), paths in self._trees.items():
            try:
                state |= self._states(p for p in paths() if not _LITTER.fullmatch(p.name))
            except (OSError, ValueError, re.error) as error:
                state[root] = str(error)
        return state

    def _states(self, paths: Iterable[Path]) -> State:
        """Each file's state, under one spelling of its path."""
        state: State = {}
        for path in paths:
            with suppress(OSError):  # One that is missing has no entry.
                status = path.stat()
                # A directory's times change with its litter too.
                if stat.S_ISREG(status.st_mode) and _identity(status) not in self._own_output:
                    state[path.absolute()] = (
                        status.st_mtime_ns,
                        status.st_size,
                        status.st_mode,
                        status.st_ino,
                    )
        return state


def is_input(path: Path, recipe: Recipe) -> bool:
    """Whether a change to `path` may change a build."""
    path = path.parent.resolve() / path.name
    return path.is_relative_to(recipe.context) or path.parent == recipe.dockerfile.parent.resolve()


class _Recorder(OfflineResolver):
    """Notes the local paths that a definition would send."""

    def __init__(self) -> None:
        self.trees: list[tuple[Path, frozenset[Path]]] = []

    def send_files(self, path: Path, *, without: frozenset[Path]) -> Source:
        self.trees.append((path, without))
        return super().send_files(path, without=without)


def _packed(path: Path, without: frozenset[Path]) -> Iterator[Path]:
    return (entry.path for entry in Archive.of(path, rules=Rules(without=without)).entries)


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino
