"""Tells rep's lines from those of the other programs that log with lager, such as the BBS."""

import re

_MAX_SOURCES = 1000

# Sessions that no other component has. They give away a rep whose `session_name` is not `rep`.
_ONLY_REP = re.compile(
    r"(?:wait-for-garden|executing-container-operation|running-bulker|running-evacuator"
    r"|garden-healthcheck|evacuation-cleanup|container-metrics-reporter\w*|container-reaper"
    r"|readopt-container|request\.auction-(?:fetch-state|perform-work))\."
)
# `rep up` logs its control plane under the same source as its cells.
_CONTROL_PLANE = re.compile(r"(bbs|auctioneer|router)(?:-client)?\.")


class Components:
    """Names the component that wrote each line of a log."""

    def __init__(self) -> None:
        self._reps = {"rep"}

    def other(self, source: str, message: str) -> str:
        """Returns the name of the component that wrote a line, or nothing if rep did."""
        start = len(source) + 1
        if source in self._reps:
            return match[1] if (match := _CONTROL_PLANE.match(message, start)) else ""
        if not _ONLY_REP.match(message, start):
            return source[:100] or "unnamed"
        if len(self._reps) < _MAX_SOURCES and len(source) <= 100:
            self._reps.add(source)
        return ""
