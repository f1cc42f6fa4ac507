"""The program that runs one plug-in file: `python host.py FILE FD`.

It answers one line of JSON on the socket FD for each that it reads. The first is the source to run,
or null to read the file. It imports nothing of rep, so that it starts fast.
"""

import ast
import contextlib
import fcntl
import io
import json
import os
import signal
import socket
import sys
import threading
import tokenize
import traceback
from collections.abc import Iterable, Mapping
from types import MappingProxyType, ModuleType
from typing import Any, NamedTuple

METHODS = ("filter", "score", "balance")
_MODULE = "rep_plugin"


class Work(NamedTuple):
    """A task or an instance, as a plug-in sees it."""

    id: str
    guid: str
    instance: int | None
    domain: str
    memory_mb: int
    disk_mb: int
    state: str
    cell_id: str
    labels: Mapping[str, str]


class Cell(NamedTuple):
    id: str
    zone: str
    memory_mb: int
    disk_mb: int
    containers: int
    free_memory_mb: int
    free_disk_mb: int
    free_containers: int
    labels: Mapping[str, str]
    work: tuple[Work, ...]


class Cluster(NamedTuple):
    """What a plug-in finds in `self.cluster`."""

    cells: Mapping[str, Cell]
    work: Mapping[str, Work]
    request_id: str


class Host:
    """Holds an instance of each plug-in class in the file, and a copy of the cluster."""

    def __init__(self, path: str, source: str) -> None:
        module = sys.modules[_MODULE] = ModuleType(_MODULE)
        module.__file__ = path
        exec(compile(source, path, "exec"), vars(module))
        self._plugins = {
            cls.__name__: cls()
            for cls in vars(module).values()
            if isinstance(cls, type) and cls.__module__ == _MODULE and _methods(cls)
            if not cls.__name__.startswith("_")
        }
        self._reported: dict[str, Cell] = {}
        self._cells: dict[str, Cell] = {}
        self._work: dict[str, Work] = {}

    def listing(self) -> list[dict[str, object]]:
        return [
            {
                "name": name,
                "description": " ".join((plugin.__doc__ or "").split()),
                "methods": _methods(plugin),
                "validation": getattr(plugin, "properties_validation", ""),
            }
            for name, plugin in self._plugins.items()
        ]

    def answer(self, request: dict[str, Any]) -> object:
        """Handles one request: an update of the cells, or a call of a plug-in's method."""
        if "cells" in request:
            rows = request["cells"].items()  # Null for a cell that has not changed.
            old = self._reported
            self._reported = {k: _cell(row, old) if row else old[k] for k, row in rows}
            self._cells = dict(self._reported)
            self._work = {work.id: work for cell in self._cells.values() for work in cell.work}
            return None
        for new in map(self._add, request["reserved"]):
            cell = self._cells[new.cell_id]
            self._cells[cell.id] = cell._replace(
                free_memory_mb=cell.free_memory_mb - new.memory_mb,
                free_disk_mb=cell.free_disk_mb - new.disk_mb,
                free_containers=cell.free_containers - 1,
                work=(*cell.work, new),
            )
        if request["work"]:
            self._add(request["work"])
        plugin = self._plugins[request["name"]]
        views = MappingProxyType(self._cells), MappingProxyType(self._work)
        plugin.cluster = Cluster(*views, request["request_id"])
        return _call(getattr(plugin, f"do_{request['method']}"), request["arguments"])

    def _add(self, row: list[Any]) -> Work:
        self._work[row[0]] = work = _work(row)
        return work


def _cell(row: list[Any], old: Mapping[str, Cell]) -> Cell:
    """Builds a cell from its row. Unchanged work comes as its position in the old cell's list."""
    *fields, labels, rows = row
    work = [old[row[0]].work[each] if isinstance(each, int) else _work(each) for each in rows]
    return Cell._make([*fields, MappingProxyType(labels), tuple(work)])


def _work(row: list[Any]) -> Work:
    return Work._make([*row[:-1], MappingProxyType(row[-1])])


def _methods(plugin: object) -> list[str]:
    return [name for name in METHODS if callable(getattr(plugin, f"do_{name}", None))]


def _call(method: Any, arguments: list[object]) -> object:
    """Calls a plug-in's method. As in oVirt, it may print its answer in place of returning it."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        result = method(*arguments)
    text = printed.getvalue().strip()
    if result is not None:
        if text:
            print(text, file=sys.stderr)
        return result
    try:
        return ast.literal_eval(text) if text else None
    except (ValueError, SyntaxError):
        raise ValueError(f"it returned None and printed no literal: {text[:100]!r}") from None


def _plain(value: Any) -> object:
    """Converts for JSON: sets and generators to lists, and decimals and fractions to floats."""
    return list(value) if isinstance(value, Iterable) else float(value)


def _die_with_parent() -> None:
    """Kills the process group when stdin closes, which a plug-in that hangs would never notice."""
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    if hasattr(fcntl, "F_SETSIG"):  # The kernel does it, even while C code holds the interpreter.
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

    def watch() -> None:
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()


def main() -> None:
    channel = socket.socket(fileno=int(sys.argv[2]))
    channel.set_inheritable(False)
    _die_with_parent()
    sys.path.append(os.path.dirname(sys.argv[1]))  # noqa: PTH120 - pathlib is slow to import

    def send(**reply: object) -> None:
        channel.sendall(json.dumps(reply, default=_plain).encode() + b"\n")

    try:
        lines = channel.makefile("rb")
        if (source := json.loads(lines.readline())) is None:
            with tokenize.open(sys.argv[1]) as file:
                source = file.read()
        host = Host(sys.argv[1], source)
        send(result=[source, host.listing()])
        for line in lines:
            send(result=host.answer(json.loads(line)))
        os.killpg(0, signal.SIGKILL)  # The parent has gone.
    except Exception as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename != __file__]
        print(*traceback.format_list(frames), sep="", end="", file=sys.stderr)
        places = [f" (line {frame.lineno})" for frame in frames if frame.filename == sys.argv[1]]
        send(error=f"{type(error).__name__}: {error}"[:500] + "".join(places[-1:]))


if __name__ == "__main__":
    main()
