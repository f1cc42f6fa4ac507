"""Passes a run's logs on to files, and picks out the errors that the user must be told of."""

import json
import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace

from rep.lager.logger import Sink

_ALARM = re.compile(rb'"message":"[^"]*\.(?:internal-error|plugin\.failed)",')


class Logs:
    """The log sinks of one run. `files` opens a sink by name; without it no line is kept."""

    def __init__(self, files: Callable[[str], Sink] | None = None) -> None:
        self.alarms: Counter[str] = Counter()
        """Counts of the errors that the report would not show, and that may have changed it."""
        self.kept = files is not None
        self._files = files

    def sink(self, name: str) -> Sink:
        return SimpleNamespace(
            write=partial(self._write, self._files(name) if self._files else None)
        )

    def _write(self, file: Sink | None, line: bytes) -> None:
        if file:
            file.write(line)
        if _ALARM.search(line):
            data = json.loads(line)["data"]
            what = f"plug-in {data['plugin']}" if "plugin" in data else "internal error"
            self.alarms[f"{what}: {data.get('error')}"] += 1
