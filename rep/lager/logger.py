"""lager's logger and its tree of sessions, as a structlog bound logger."""

import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import IntEnum
from typing import Protocol

import structlog
from structlog.typing import Processor

from rep.base.errors import describe

Data = Mapping[str, object]


class Level(IntEnum):
    DEBUG = 0
    INFO = 1
    ERROR = 2
    FATAL = 3


class Sink(Protocol):
    def write(self, line: bytes, /) -> object:
        """Takes one whole line. Must not block."""


class Logger(structlog.BoundLoggerBase):
    """A dotted name, a session id, bound data and a counter of child sessions."""

    def __init__(
        self,
        sink: Sink,
        processors: Sequence[Processor],
        data: Data,
        *,
        name: str,
        level: Level,
        session_id: str = "",
    ) -> None:
        super().__init__(sink, processors, dict(data))
        self._chain = processors
        self._name = name
        self._level = level
        self._session_id = session_id
        self._children = 0

    def session(self, task: str, data: Data | None = None) -> "Logger":
        """Takes the next number at once, whether or not the session ever logs."""
        self._children += 1
        session_id = f"{self._session_id}.{self._children}".lstrip(".")
        return self._derive(f"{self._name}.{task}", session_id, data or {})

    def with_data(self, data: Data) -> "Logger":
        """Starts counting children from 1 again, as lager does."""
        return self._derive(self._name, self._session_id, data)

    def debug(self, action: str, data: Data | None = None) -> None:
        self._log(Level.DEBUG, action, data)

    def info(self, action: str, data: Data | None = None) -> None:
        self._log(Level.INFO, action, data)

    def error(
        self, action: str, error: BaseException | None = None, data: Data | None = None
    ) -> None:
        if error is not None:
            data = {**(data or {}), "error": describe(error)}
        self._log(Level.ERROR, action, data)

    def fatal(self, action: str, error: BaseException) -> None:
        """Only logs. Unlike in Go, exiting is left to the caller."""
        frames = traceback.extract_tb(error.__traceback__)
        trace = "".join(f"{each.name}\n\t{each.filename}:{each.lineno}\n" for each in frames[::-1])
        self._log(Level.FATAL, action, {"error": describe(error), "trace": trace})

    @contextmanager
    def span(self, first: str = "starting", last: str = "complete") -> Iterator["Logger"]:
        """Logs an opening and a closing line; the closing one on failure too."""
        self.info(first)
        try:
            yield self
        finally:
            self.info(last)

    def _derive(self, name: str, session_id: str, data: Data) -> "Logger":
        return Logger(
            self._logger,
            self._chain,
            {**self._context, **data},
            name=name,
            level=self._level,
            session_id=session_id,
        )

    def _log(self, level: Level, action: str, data: Data | None) -> None:
        if level < self._level:
            return
        fields = dict(data or {})
        if self._session_id:
            fields["session"] = self._session_id
        args, _ = self._process_event(level.name.lower(), f"{self._name}.{action}", fields)
        self._logger.write(*args)
