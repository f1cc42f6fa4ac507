"""The structlog processors that turn an event into one lager line."""

from datetime import UTC, datetime
from typing import Literal

import msgspec
from structlog.typing import EventDict, Processor, WrappedLogger

from rep.base.clock import Clock
from rep.lager.logger import Level, Logger, Sink
from rep.model import gojson
from rep.model.urls import without_credentials

TimeFormat = Literal["unix-epoch", "rfc3339"]

_TRUNCATED = "-(truncated)"
_LEVELS = {level.name.lower(): level.value for level in Level}


def new_logger(
    source: str,
    sink: Sink,
    *,
    clock: Clock,
    level: Level = Level.INFO,
    time_format: TimeFormat = "unix-epoch",
    max_data_string_length: int = 0,
) -> Logger:
    processors: list[Processor] = [
        _Sanitizer(max_data_string_length),
        _Renderer(source, clock, time_format),
    ]
    return Logger(sink, processors, {}, name=source, level=level)


def rfc3339(ns: int) -> str:
    seconds, fraction = divmod(ns, 10**9)
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}.{fraction:09d}Z"


class _Sanitizer:
    """Takes credentials out of URLs and cuts long strings."""

    def __init__(self, max_length: int) -> None:
        self._max_length = max_length

    def __call__(self, _logger: WrappedLogger, _level: str, event: EventDict) -> EventDict:
        return {key: item if key == "event" else self._clean(item) for key, item in event.items()}

    def _clean(self, value: object) -> object:
        if isinstance(value, str):
            return self._cut(without_credentials(gojson.valid_text(value)))
        if isinstance(value, dict):
            return {key: self._clean(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._clean(item) for item in value]
        if isinstance(value, msgspec.Struct):
            cleaned = {name: self._clean(getattr(value, name)) for name in value.__struct_fields__}
            return msgspec.structs.replace(value, **cleaned)
        return value

    def _cut(self, text: str) -> str:
        if not 0 < self._max_length < len(data := text.encode()):
            return text
        kept = data[: max(0, self._max_length - len(_TRUNCATED))]
        return kept.decode(errors="replace") + _TRUNCATED


class _Renderer:
    def __init__(self, source: str, clock: Clock, time_format: TimeFormat) -> None:
        self._source = source
        self._clock = clock
        self._epoch = time_format == "unix-epoch"

    def __call__(self, _logger: WrappedLogger, level: str, event: EventDict) -> bytes:
        names = {"source": self._source, "message": gojson.valid_text(event.pop("event"))}
        ns = self._clock()
        head: dict[str, object]
        if self._epoch:
            # Through a float, as in lager: the last digits are its rounding noise.
            head = {"timestamp": f"{float(ns) / 1e9:.9f}", **names, "log_level": _LEVELS[level]}
        else:
            head = {"timestamp": rfc3339(ns), "level": level, **names}
        return b'%s,"data":%s}\n' % (gojson.encode_verbatim(head)[:-1], gojson.encode(event))
