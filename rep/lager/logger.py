"""lager's logger and its tree of sessions."""

import traceback
from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple, Protocol

from rep.base.errors import describe

Data = Mapping[str, object]


class Level(IntEnum):
    DEBUG = 0
    INFO = 1
    ERROR = 2
    FATAL = 3


_DEBUG, _INFO = Level.DEBUG, Level.INFO  # Looking a member up costs more than a silent call.


class Sink(Protocol):
    def write(self, line: bytes, /) -> object:
        """Takes one whole line. Must not block."""


class Scope(NamedTuple):
    """What all the lines of one session share."""

    name: str
    session_id: str
    fields: Data
    """Scrubbed, and ready to encode."""


class Writer(Protocol):
    """There is one to a tree of sessions."""

    level: Level

    def prepare(self, data: Data) -> Data: ...

    def write(self, level: Level, scope: Scope, action: str, data: Data | None) -> None: ...


class Logger:
    """A dotted name, a session id, bound data and a counter of child sessions.

    Most sessions never log, so each works out its scope at its first line. Data that is given
    to a session must therefore not change afterwards.
    """

    __slots__ = ("_children", "_data", "_number", "_parent", "_scope", "_task", "_writer")

    def __init__(
        self,
        writer: Writer,
        task: str,
        data: Data | None = None,
        parent: "Logger | None" = None,
        number: int = 0,
    ) -> None:
        self._writer = writer
        self._task = task
        self._data = data
        self._parent = parent
        self._number = number
        self._children = 0
        self._scope: Scope | None = None

    @property
    def level(self) -> Level:
        """The whole tree's: setting it reaches the sessions that exist already."""
        return self._writer.level

    @level.setter
    def level(self, level: Level) -> None:
        self._writer.level = level

    def session(self, task: str, data: Data | None = None) -> "Logger":
        """Takes the next number at once, whether or not the session ever logs."""
        self._children += 1
        return Logger(self._writer, task, data, self, self._children)

    def with_data(self, data: Data) -> "Logger":
        """Starts counting children from 1 again, as lager does."""
        return Logger(self._writer, "", data, self)

    def debug(self, action: str, data: Data | None = None) -> None:
        if self._writer.level <= _DEBUG:
            self._log(_DEBUG, action, data)

    def info(self, action: str, data: Data | None = None) -> None:
        if self._writer.level <= _INFO:
            self._log(_INFO, action, data)

    def error(
        self, action: str, error: BaseException | None = None, data: Data | None = None
    ) -> None:
        if self._writer.level <= Level.ERROR:
            if error is not None:
                data = {**(data or {}), "error": describe(error)}
            self._log(Level.ERROR, action, data)

    def internal_error(self, error: BaseException) -> None:
        """Logs a fault of rep's own, with the end of its traceback."""
        trace = "".join(traceback.format_exception(error, limit=-3, chain=False))
        self.error("internal-error", error, {"trace": trace})

    def fatal(self, action: str, error: BaseException) -> None:
        """Only logs. Unlike in Go, exiting is left to the caller."""
        frames = traceback.extract_tb(error.__traceback__)
        trace = "".join(f"{each.name}\n\t{each.filename}:{each.lineno}\n" for each in frames[::-1])
        self._log(Level.FATAL, action, {"error": describe(error), "trace": trace})

    def span(self, first: str = "starting", last: str = "complete") -> "_Span":
        """Logs an opening and a closing line; the closing one on failure too."""
        return _Span(self, first, last)

    def _log(self, level: Level, action: str, data: Data | None) -> None:
        self._writer.write(level, self._scope or self._resolve(), action, data)

    def _resolve(self) -> Scope:
        if parent := self._parent:
            name, session_id, fields = parent._scope or parent._resolve()
        else:
            name, session_id, fields = self._task, "", {}
        if self._data:
            fields = {**fields, **self._writer.prepare(self._data)}
        if self._number:
            name = f"{name}.{self._task}"
            session_id = f"{session_id}.{self._number}" if session_id else str(self._number)
        self._scope = Scope(name, session_id, fields)
        self._parent = self._data = None
        return self._scope


class _Span:
    __slots__ = ("_first", "_last", "_logger")

    def __init__(self, logger: Logger, first: str, last: str) -> None:
        self._logger = logger
        self._first = first
        self._last = last

    def __enter__(self) -> Logger:
        self._logger.info(self._first)
        return self._logger

    def __exit__(self, *_: object) -> None:
        self._logger.info(self._last)
