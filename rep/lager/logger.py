"""The logger that all of rep calls, modelled on lager, Diego's logging library."""

import sys
import traceback
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import ClassVar, Protocol, Self

from msgspec import Struct

from rep.base.errors import describe
from rep.lager.vocabulary import Rule, Trait, Vocabulary

Data = Mapping[str, object]


class Level(IntEnum):
    """A line's severity, with lager's numbers."""

    DEBUG = 0
    INFO = 1
    ERROR = 2
    FATAL = 3


_DEBUG, _INFO = Level.DEBUG, Level.INFO  # Looking one up costs more than a filtered call.


class Sink(Protocol):
    """Where a log's lines go."""

    def write(self, line: bytes, /) -> object:
        """Takes one whole line. Must not block."""


class BoundLogger(Protocol):
    """A session's structlog logger. It is in `render`, so that short commands need not load it."""

    def child(self, task: str, number: int | str, data: Data | None) -> "BoundLogger":
        """Returns the logger of a child session, or with `number` 0, this one with more data."""

    def log(self, level: Level, action: str, data: Data | None) -> None: ...


@dataclass(slots=True)
class _Settings:
    """What a root logger and all its sessions share: the lowest level, and the vocabulary.

    structlog's filtering loggers fix their level when they are made, and ours can be changed.
    """

    level: Level
    vocabulary: Vocabulary


class Logger(Struct, eq=False):
    """Writes the log lines of one session, and opens child sessions. `new_logger` makes the root.

    A session is a piece of work with a dotted name, a dotted id such as `7.2`, and data that
    appears in all its lines. A fleet opens millions that never log, so a session gets its
    structlog logger only at its first line. Data given to it must therefore not change afterwards.

    The log's vocabulary may rename a session or a line, or leave it out.
    """

    # A struct, because that is several times quicker to make.
    _settings: _Settings
    _task: str = ""
    _data: Data | None = None
    _parent: "Logger | None" = None
    _number: int | str = 0
    _children: int = 0
    _bound: BoundLogger | None = None

    muted: ClassVar[bool] = False
    """Whether the vocabulary lacks this session, so that nothing in it is ever written."""

    @classmethod
    def root(cls, bound: BoundLogger, level: Level, vocabulary: Vocabulary) -> Self:
        return cls(_Settings(level, vocabulary), _bound=bound)

    def __repr__(self) -> str:
        return f"<Logger {self._task}>"  # Not its data, which is scrubbed only as it is written.

    @property
    def level(self) -> Level:
        """The lowest level that is written. Setting it changes all sessions under the same root."""
        return self._settings.level

    @level.setter
    def level(self, level: Level) -> None:
        self._settings.level = level

    def has(self, trait: Trait) -> bool:
        """Whether the log's vocabulary has a trait."""
        return trait in self._settings.vocabulary.traits

    def session(self, task: str, data: Data | None = None) -> "Logger":
        """Opens a child session. It takes the next number at once, whether or not it ever logs."""
        settings = self._settings
        if task in settings.vocabulary.sessions:
            return self._session_by(settings.vocabulary.sessions[task], task, data)
        self._children += 1
        return Logger(settings, task, data, self, self._children)

    def or_else(self, other: "Logger") -> "Logger":
        """Returns this session, or `other` if the vocabulary lacks it."""
        return other if self.muted else self

    def with_data(self, data: Data) -> "Logger":
        """Returns this session with more data. As in lager, its children count from 1 again."""
        return Logger(self._settings, self._task, data, self)

    def flattened(self) -> "Logger":
        """Returns a stand-in for this session that does not keep the sessions above it alive.

        It is for a session that lasts long, and may never log. Use only the stand-in afterwards.
        """
        if not (self._parent and self._number):
            return self
        name, number, data, above = self._name(), self._number, self._data, self._parent
        while above._parent:
            if above._number:
                name, number = f"{above._name()}.{name}", f"{above._number}.{number}"
            if above._data:
                data = {**above._data, **data} if data else above._data
            above = above._parent
        name = sys.intern(name)
        return _Flat(self._settings, self._task, data, above, number, self._children, None, name)

    def debug(self, action: str, data: Data | None = None) -> None:
        if self._settings.level <= _DEBUG:
            self._log(_DEBUG, action, data)

    def info(self, action: str, data: Data | None = None) -> None:
        settings = self._settings
        if settings.level <= _INFO:
            if (self._task, action) in settings.vocabulary.lines:
                self._log(_INFO, action, data)
            else:  # Nearly every line, so it is spared a call.
                (self._bound or self._bind()).log(_INFO, action, data)

    def error(
        self, action: str, error: BaseException | None = None, data: Data | None = None
    ) -> None:
        if self._settings.level <= Level.ERROR:
            if error is not None:
                data = {**(data or {}), "error": describe(error)}
            self._log(Level.ERROR, action, data)

    def internal_error(self, error: BaseException) -> None:
        """Logs a fault of rep's own, with the end of its traceback."""
        trace = "".join(traceback.format_exception(error, limit=-3, chain=False))
        self.error("internal-error", error, {"trace": trace})

    def fatal(self, action: str, error: BaseException) -> None:
        """Logs an error with its stack. Unlike in Go, exiting is left to the caller."""
        frames = traceback.extract_tb(error.__traceback__)
        trace = "".join(f"{each.name}\n\t{each.filename}:{each.lineno}\n" for each in frames[::-1])
        data = {"error": describe(error), "trace": trace}
        (self._bound or self._bind()).log(Level.FATAL, action, data)

    def span(self, first: str = "starting", last: str = "complete") -> "_Span":
        """Logs `first` on entering a `with` block and `last` on leaving it, even by an error."""
        return _Span(self, first, last)

    def _session_by(self, rule: Rule, task: str, data: Data | None) -> "Logger":
        if not rule.written:
            return MUTED
        number = rule.number or self._children + 1
        self._children = max(self._children, number)
        return Logger(self._settings, task, _without(rule.hidden_key, data), self, number)

    def _log(self, level: Level, action: str, data: Data | None) -> None:
        if rule := self._settings.vocabulary.lines.get((self._task, action)):
            level = _INFO if rule.as_info else level
            if not rule.written or level < self._settings.level:
                return
            action, data = rule.name, _without(rule.hidden_key, data)
        (self._bound or self._bind()).log(level, action, data)

    def _name(self) -> str:
        rules, task = self._settings.vocabulary.sessions, self._task
        return rules[task].name if task in rules else task

    def _bind(self) -> BoundLogger:
        """Makes this session's structlog logger from its parent's."""
        parent = self._parent
        assert parent is not None  # The root is bound from the start.
        self._bound = (parent._bound or parent._bind()).child(
            self._name(), self._number, self._data
        )
        self._parent = self._data = None
        return self._bound


class _Flat(Logger):
    """A session whose parent is several levels above it. Its number has one part for each."""

    _dotted_name: str = ""

    def _name(self) -> str:
        return self._dotted_name


class _Muted(Logger):
    """Stands in for every session that a vocabulary lacks, and for all that is nested in one."""

    muted: ClassVar[bool] = True

    def session(self, task: str, data: Data | None = None) -> Logger:
        return self

    def with_data(self, data: Data) -> Logger:
        return self


MUTED: Logger = _Muted(_Settings(Level.FATAL, Vocabulary({}, {}, frozenset())))


def _without(key: str, data: Data | None) -> Data | None:
    return {name: item for name, item in data.items() if name != key} if key and data else data


class _Span(Struct):
    _logger: Logger
    _first: str
    _last: str

    def __enter__(self) -> Logger:
        self._logger.info(self._first)
        return self._logger

    def __exit__(self, *_: object) -> None:
        self._logger.info(self._last)
