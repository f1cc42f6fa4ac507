"""The structlog processors that turn an event into one lager line."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Literal

from structlog.typing import EventDict, Processor, WrappedLogger

from rep.base.clock import Clock
from rep.lager.logger import Level, Logger, Sink
from rep.lager.scrub import Redactor, Sanitizer
from rep.model import gojson

TimeFormat = Literal["unix-epoch", "rfc3339"]

_LEVELS = {level.name.lower(): level.value for level in Level}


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
    processors: list[Processor] = [Sanitizer(max_data_string_length)]
    if redact_patterns is not None:
        processors.append(Redactor(redact_patterns))
    processors.append(_Renderer(source, clock, time_format))
    return Logger(sink, processors, {}, name=source, level=level)


def rfc3339(ns: int) -> str:
    seconds, fraction = divmod(ns, 10**9)
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}.{fraction:09d}Z"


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
        try:
            data = gojson.encode(event)
        except (TypeError, ValueError) as error:
            data = gojson.encode(
                {"lager serialisation error": str(error), "data_dump": repr(event)}
            )
        return b'%s,"data":%s}\n' % (gojson.encode_verbatim(head)[:-1], data)
