"""The structlog logger that turns an event into one lager line."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Literal

import structlog
from structlog.typing import EventDict, WrappedLogger

from rep.base.clock import Clock
from rep.lager.logger import Data, Level, Logger, Scope, Sink
from rep.lager.scrub import Redactor, Sanitizer
from rep.model import gojson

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
    max_data_string_length: int = 0,
    redact_patterns: Sequence[str] | None = None,
) -> Logger:
    """With no `redact_patterns` nothing is redacted. An empty list means lager's own."""
    scrubbers: list[Scrubber] = [Sanitizer(max_data_string_length)]
    if redact_patterns is not None:
        scrubbers.append(Redactor(redact_patterns))
    return Logger(_Writer(sink, scrubbers, _Renderer(source, clock, time_format), level), source)


def silent_logger() -> Logger:
    return new_logger("rep", _Nowhere(), clock=lambda: 0, level=Level.FATAL)


def rfc3339(ns: int) -> str:
    seconds, fraction = divmod(ns, 10**9)
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}.{fraction:09d}Z"


class _Nowhere:
    def write(self, line: bytes, /) -> None:
        pass


class _Writer(structlog.BoundLoggerBase):
    def __init__(
        self, sink: Sink, scrubbers: Sequence[Scrubber], renderer: "_Renderer", level: Level
    ) -> None:
        super().__init__(sink, (self._merge, renderer), {})
        self.level = level
        self._scrubbers = scrubbers

    def prepare(self, data: Data) -> Data:
        for scrub in self._scrubbers:
            data = scrub(data)
        try:
            return {gojson.valid_text(key): gojson.fragment(item) for key, item in data.items()}
        except (TypeError, ValueError) as error:
            return self.prepare({"lager serialisation error": str(error), "data_dump": repr(data)})

    def write(self, level: Level, scope: Scope, action: str, data: Data | None) -> None:
        args, _ = self._process_event(_NAMES[level], action, {"scope": scope, "data": data})
        self._logger.write(*args)

    def _merge(self, _logger: WrappedLogger, _level: str, event: EventDict) -> EventDict:
        name, session_id, fields = event["scope"]
        data = {**fields, **self.prepare(event["data"])} if event["data"] else {**fields}
        if session_id:
            data["session"] = session_id
        return {"message": f"{name}.{event['event']}", "data": dict(sorted(data.items()))}


class _Renderer:
    def __init__(self, source: str, clock: Clock, time_format: TimeFormat) -> None:
        self._source = source
        self._clock = clock
        self._epoch = time_format == "unix-epoch"

    def __call__(self, _logger: WrappedLogger, level: str, event: EventDict) -> bytes:
        ns, message = self._clock(), gojson.valid_text(event["message"])
        if self._epoch:
            line = {
                # Through a float, as in lager: the last digits are its rounding noise.
                "timestamp": f"{float(ns) / 1e9:.9f}",
                "source": self._source,
                "message": message,
                "log_level": _LEVELS[level],
                "data": event["data"],
            }
        else:
            line = {
                "timestamp": rfc3339(ns),
                "level": level,
                "source": self._source,
                "message": message,
                "data": event["data"],
            }
        return gojson.encode_verbatim(line) + b"\n"
