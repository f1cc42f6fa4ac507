"""The root logger that a configuration describes."""

from rep.base.clock import Clock
from rep.lager.logger import Level, Logger, Sink
from rep.lager.render import new_logger
from rep.model.config import Config


def root_logger(config: Config, sink: Sink, *, clock: Clock) -> Logger:
    return new_logger(
        config.session_name,
        sink,
        clock=clock,
        level=Level[config.log_level.upper()],
        time_format=config.time_format,
        vocabulary=config.vocabulary,
        max_data_string_length=config.max_data_string_length,
        redact_patterns=config.redact_patterns if config.redact_secrets else None,
    )
