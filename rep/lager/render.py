"""Builds a root logger, and the structlog processors that turn its events into lager's lines.

Each root has its own chain, because one process may run many cells. structlog's ready-made
processors are not used: the timestamps and the JSON must be Go's, byte for byte.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import Literal

import structlog
from structlog.typing import Context, EventDict, Processor

from rep.base.clock import Clock
from rep.lager.logger import Data, Level, Logger, Sink
from rep.lager.scrub import Redactor, Sanitizer
from rep.lager.vocabulary import vocabulary_of
from rep.model import gojson
from rep.model.years import Year

TimeFormat = Literal["unix-epoch", "rfc3339"]
Scrubber = Callable[[Data], Data]

_NAMES = tuple(level.name.lower() for level in Level)
_LEVELS = {name: number for number, name in enumerate(_NAMES)}


def new_logger(
    source: str,
    sink: Sink,
    *,
    clock: Clock,
    level: Level = Level.INFO,
    time_format: TimeFormat = "unix-epoch",
    vocabulary: Year = "2016",
    max_data_string_length: int = 0,
    redact_patterns: Sequence[str] | None = None,
) -> Logger:
    """Returns the root logger of a log that is written to `sink`.

    With no `redact_patterns` nothing is redacted. An empty list means lager's own patterns.
    """
    scrubbers: list[Scrubber] = [Sanitizer(max_data_string_length)]
    if redact_patterns is not None:
        scrubbers.append(Redactor(redact_patterns))
    output = _Output(sink, source, clock, scrubbers)
    layout = _epoch_layout if time_format == "unix-epoch" else _rfc3339_layout
    processors = (_add_line_data, layout, _render_json)
    root = _SessionLogger(output, processors, {}, source, "")
    return Logger.root(root, level, vocabulary_of(vocabulary))


def silent_logger() -> Logger:
    return new_logger("rep", _NullSink(), clock=lambda: 0, level=Level.FATAL)


def rfc3339(ns: int) -> str:
    """Formats Unix nanoseconds as in `2016-12-23T10:27:42.619482123Z`."""
    seconds, fraction = divmod(ns, 10**9)
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}.{fraction:09d}Z"


class _NullSink:
    def write(self, line: bytes, /) -> None:
        pass


@dataclass(frozen=True, slots=True)
class _Output:
    """What structlog calls the wrapped logger: one log's sink and settings."""

    sink: Sink
    source: str
    clock: Clock
    scrubbers: Sequence[Scrubber]

    def prepare(self, data: Data) -> Data:
        """Scrubs and encodes data. Not a processor, so that a session's is prepared only once."""
        for scrub in self.scrubbers:
            data = scrub(data)
        try:
            return {gojson.valid_text(key): gojson.fragment(item) for key, item in data.items()}
        except (TypeError, ValueError) as error:
            return self.prepare({"lager serialisation error": str(error), "data_dump": repr(data)})


class _SessionLogger(structlog.BoundLoggerBase):
    """The structlog logger of one session. Its context is the session's data.

    The name and the id are kept beside the context, and `child` replaces `bind`, so that a session
    which adds no data shares its parent's context instead of holding a copy.
    """

    _logger: _Output

    def __init__(
        self,
        output: _Output,
        processors: Iterable[Processor],
        context: Context,
        name: str,
        id_: str,
    ) -> None:
        structlog.BoundLoggerBase.__init__(self, output, processors, context)  # Quicker than super.
        self._name = name
        self._id = id_

    def child(self, task: str, number: int | str, data: Data | None) -> "_SessionLogger":
        context, name, id_ = self._context, self._name, self._id
        if data:
            context = {**context, **self._logger.prepare(data)}
        if number:
            name = _child_name(name, task)
            id_ = f"{id_}.{number}" if id_ else str(number)
        return _SessionLogger(self._logger, self._processors, context, name, id_)

    def log(self, level: Level, action: str, data: Data | None) -> None:
        message = f"{self._name}.{action}"
        message = message if message.isascii() else gojson.valid_text(message)
        # Not under structlog's key `event`, which a line's data may use too.
        line = {"_message": message, "_session": self._id, "_data": data}
        (rendered,), _ = self._process_event(_NAMES[level], None, line)
        self._logger.sink.write(rendered)


@lru_cache(maxsize=1024)  # Sessions are many and their names few, so they share the strings.
def _child_name(parent: str, task: str) -> str:
    return f"{parent}.{task}"


def _add_line_data(output: _Output, _level: str, event: EventDict) -> EventDict:
    if data := event.pop("_data"):
        event.update(output.prepare(data))
    if session_id := event.pop("_session"):
        event["session"] = session_id
    return event


def _epoch_layout(output: _Output, level: str, event: EventDict) -> EventDict:
    return {
        # Through a float, as in lager: the last digits are its rounding noise.
        "timestamp": f"{float(output.clock()) / 1e9:.9f}",
        "source": output.source,
        "message": event.pop("_message"),
        "log_level": _LEVELS[level],
        "data": dict(sorted(event.items())),
    }


def _rfc3339_layout(output: _Output, level: str, event: EventDict) -> EventDict:
    return {
        "timestamp": rfc3339(output.clock()),
        "level": level,
        "source": output.source,
        "message": event.pop("_message"),
        "data": dict(sorted(event.items())),
    }


def _render_json(_output: _Output, _level: str, event: EventDict) -> bytes:
    return gojson.encode_verbatim(event) + b"\n"
