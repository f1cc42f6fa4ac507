"""Holds a container's output to so many bytes and lines a second."""

from rep.base.clock import monotonic_s

UNLIMITED = -1
_SILENCE_S = 1.0


class _Bucket:
    """A token bucket that holds one second's worth, and starts full."""

    def __init__(self, per_second: int) -> None:
        self.per_second = per_second
        self._level = float(per_second)
        self._filled_s = monotonic_s()

    def take(self, amount: int, now_s: float) -> bool:
        self._level = min(self._level + (now_s - self._filled_s) * self.per_second, self.per_second)
        self._filled_s = now_s
        if amount > self._level:
            return False
        self._level -= amount
        return True


class LogRate:
    """One container's limit. Once it is exceeded, all output is dropped for a second."""

    @classmethod
    def of(cls, bytes_per_second: int, lines_per_second: int) -> "LogRate | None":
        """The limit, or None if there is none. For lines, 0 means no limit."""
        limited = bytes_per_second > UNLIMITED or lines_per_second
        return cls(bytes_per_second, lines_per_second) if limited else None

    def __init__(self, bytes_per_second: int, lines_per_second: int) -> None:
        self._bytes = _Bucket(bytes_per_second) if bytes_per_second > UNLIMITED else None
        self._lines = _Bucket(lines_per_second) if lines_per_second else None
        self._silent_until_s = float("inf" if bytes_per_second == 0 else "-inf")
        self._mid_line = False

    def admit(self, data: bytes) -> tuple[bytes, bytes]:
        """The part of `data` that may pass, and a notice if a silence begins after it."""
        now_s = monotonic_s()
        if now_s < self._silent_until_s:
            return b"", b""
        size = 0
        for line in data.splitlines(keepends=True):
            if limit := self._exceeded(line, now_s):
                newline = "\n" if self._mid_line else ""
                notice = f"{newline}app instance exceeded log rate limit {limit}\n"
                self._silent_until_s, self._mid_line = now_s + _SILENCE_S, False
                return data[:size], notice.encode()
            size += len(line)
            self._mid_line = not line.endswith((b"\n", b"\r"))
        return data, b""

    def _exceeded(self, line: bytes, now_s: float) -> str | None:
        """Charges a line to the buckets. Gives the limit that it exceeds, if any, in words."""
        text = line.rstrip(b"\r\n")
        # Diego drops empty lines. Here they are kept, so they cannot be free.
        if self._bytes and not self._bytes.take(len(text) or 1, now_s):
            return f"({self._bytes.per_second} bytes/sec)"
        if self._lines and text != line and not self._lines.take(1, now_s):
            return f"({self._lines.per_second} log-lines/sec) set by platform operator"
        return None
