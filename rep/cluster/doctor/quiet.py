"""A logger for the clients that checks borrow. Their errors become findings instead."""

import time

from rep.lager.logger import Logger
from rep.lager.render import new_logger


class _Nowhere:
    def write(self, line: bytes) -> None:
        pass


def quiet_logger() -> Logger:
    return new_logger("doctor", _Nowhere(), clock=time.time_ns)
