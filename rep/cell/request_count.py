"""Counts the requests that a cell answers, and names each one for tracing."""

import hashlib
import re
from dataclasses import dataclass

from rep.base.clock import ticks
from rep.lager.logger import Logger

_HEXADECIMAL_ID = re.compile("[0-9a-fA-F]{1,32}")


@dataclass(slots=True)
class Tally:
    """The requests of one type, for Loggregator."""

    started: int = 0
    succeeded: int = 0
    failed: int = 0
    longest_s: float = 0
    """Since it was last reported."""


class RequestCount:
    """How many requests the cell has had since it started."""

    def __init__(self, cell_id: str, logger: Logger) -> None:
        self.total = 0
        self.by_type: dict[str, Tally] = {}
        """By Diego's name for the route. Empty unless the cell sends metrics."""
        self._cell_id = cell_id
        self._logger = logger

    def trace_keys(self, request_id: str) -> dict[str, str]:
        """The latest request's `trace-id` and `span-id`, if its id is a UUID or hexadecimal."""
        digits = request_id.replace("-", "")
        if not _HEXADECIMAL_ID.fullmatch(digits):
            return {}
        number = int(digits, 16)
        # A hash and not a random number, so that every vocabulary gets the same guids of a seed.
        span = hashlib.blake2b(f"{digits} {self._cell_id} {self.total}".encode(), digest_size=8)
        width = 32 if number >= 2**64 else 16
        return {"trace-id": f"{number:0{width}x}", "span-id": span.hexdigest()}

    async def report(self, interval_s: float) -> None:
        """Logs the count at debug level, until cancelled."""
        self._logger.info("starting", {"interval": round(interval_s * 1e9)})
        try:
            async for _ in ticks(interval_s):
                self._logger.debug("requests", {"total": self.total})
        finally:
            self._logger.info("completed")
