"""Durations in Go's notation: `500ms`, `1m30s`."""

import re
from decimal import Decimal

_UNIT_NS = {
    "ns": 1,
    "us": 10**3,
    "µs": 10**3,
    "\N{GREEK SMALL LETTER MU}s": 10**3,
    "ms": 10**6,
    "s": 10**9,
    "m": 60 * 10**9,
    "h": 3600 * 10**9,
}
_TERM = rf"([0-9]{{1,19}}(?:\.[0-9]{{0,19}})?|\.[0-9]{{1,19}})({'|'.join(_UNIT_NS)})"


def parse_duration(text: str) -> float:
    """Returns the seconds in a Go duration. Raises `ValueError`."""
    if not re.fullmatch(rf"[-+]?(0|({_TERM})+)", text):
        raise ValueError(f'"{text}" is not a duration such as "500ms", "10s" or "1m30s"')
    total_ns = sum(Decimal(number) * _UNIT_NS[unit] for number, unit in re.findall(_TERM, text))
    return float(total_ns) / (-1e9 if text.startswith("-") else 1e9)


def format_duration(seconds: float) -> str:
    """Writes seconds as Go's `Duration.String` does."""
    ns = round(seconds * 1e9)
    if ns < 0:
        return "-" + format_duration(-seconds)
    if ns == 0:
        return "0s"
    if ns < 10**9:
        unit = "ns" if ns < 10**3 else "µs" if ns < 10**6 else "ms"
        return _in_unit(ns, unit)
    minutes, ns = divmod(ns, _UNIT_NS["m"])
    hours, minutes = divmod(minutes, 60)
    head = f"{hours}h{minutes}m" if hours else f"{minutes}m" if minutes else ""
    return head + _in_unit(ns, "s")


def _in_unit(ns: int, unit: str) -> str:
    # Not with Decimal, whose context would stay with the calling task for as long as it lives.
    whole, part = divmod(ns, size := _UNIT_NS[unit])
    return f"{whole}.{str(size + part)[1:]}".rstrip("0").rstrip(".") + unit
