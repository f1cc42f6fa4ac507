"""Prints the lines of `/api/logs`, each with its time and its source as the user asked."""

import sys
from collections.abc import Iterable
from datetime import datetime

from rep.base.text import one_line
from rep.cli.terminal import COLORS, is_terminal, paint, write_bytes
from rep.model.api import LogFrame

_WIDEST_ALIGNED = 32


class Printer:
    """Prints frames of whole lines.

    A line starts with its workload's name if `named` is set. A pushed app's also has its source,
    as in `cf logs`. Without either, it is a task's, and its stdout and stderr stay apart.
    """

    def __init__(self, *, named: bool, timestamps: bool, known: Iterable[str] = ()) -> None:
        """`known` has the labels to expect, so that the first lines are aligned with later ones."""
        self._named = named
        self._timestamps = timestamps
        self._colored = is_terminal(sys.stdout)
        self._colors: dict[str, str] = {}
        self._width = 0
        for label in known:
            self._widen(label)

    def print(self, frame: LogFrame) -> None:
        if not frame.name:  # Whole containers are left out.
            write_bytes(frame.data, err=True)
            return
        is_labelled = bool(self._named or frame.app)
        if not (is_labelled or self._timestamps):
            write_bytes(frame.data, err=frame.stream != "stdout")
            return
        prefix = "".join(f"{part} " for part in self._labels(frame)).encode()
        lines = frame.data.removesuffix(b"\n").replace(b"\n", b"\n" + prefix)
        write_bytes(b"%s%s\n" % (prefix, lines), err=not is_labelled and frame.stream != "stdout")

    def _labels(self, frame: LogFrame) -> Iterable[str]:
        if self._timestamps:
            at = datetime.fromtimestamp(frame.at // 10**6 / 1000).astimezone()
            yield self._paint(at.isoformat(timespec="milliseconds"), None, dim=True)
        if self._named:
            instance = frame.name if frame.index is None else f"{frame.name}/{frame.index}"
            label = one_line(frame.app or instance)
            self._widen(label)
            yield self._paint(f"{label:<{self._width}} |", self._color(label))
        if frame.app:
            source = f"[{one_line(frame.source_type) or 'LOG'}/{frame.index or 0}]"
            yield self._paint(source, self._color(source))
            yield "OUT" if frame.stream == "stdout" or frame.routine else self._paint("ERR", "red")

    def _widen(self, label: str) -> None:
        if len(label) <= _WIDEST_ALIGNED:
            self._width = max(self._width, len(label))

    def _color(self, label: str) -> str | None:
        if not self._colored:
            return None
        return self._colors.setdefault(label, COLORS[len(self._colors) % len(COLORS)])

    def _paint(self, text: str, color: str | None, *, dim: bool = False) -> str:
        return paint(text, color, dim=dim) if self._colored else text
