"""Shows the demo's phases as the cell logs them."""

import json
import time
from typing import Any

from rich.console import Console
from rich.text import Text

from rep.base.text import printable
from rep.executor.app_log import byte_size
from rep.lager.logger import Sink


class Narrator:
    """A log sink that prints a line for each phase. It copies the log to `log`, if given."""

    def __init__(self, screen: Sink, *, console: Console, log: Sink | None) -> None:
        self._screen = screen
        self._console = console
        self._log = log
        self._started_s = time.monotonic()

    def write(self, line: bytes) -> None:
        if self._log:
            self._log.write(line)
        record = json.loads(line)
        if phase := _phase(record["message"].split("."), record["data"]):
            self.say(*phase)

    def heading(self, text: str) -> None:
        self._print(Text(f"\n{text}", style="bold"))

    def say(self, phase: str, detail: str) -> None:
        elapsed = f"{time.monotonic() - self._started_s:5.1f}s  "
        self._print(Text.assemble((elapsed, "dim"), (f"{phase:<9}", "cyan"), printable(detail)))

    def _print(self, text: Text) -> None:
        with self._console.capture() as capture:
            self._console.print(text, soft_wrap=True)
        self._screen.write(capture.get().encode())


def _phase(names: list[str], data: dict[str, Any]) -> tuple[str, str] | None:
    """The phase and the detail to print for a log record, or None for most records."""
    match names:
        case [*_, "succeeded-requesting-container-allocation"]:
            return "reserve", "the cell took the work"
        case [*_, "created-container-in-garden"]:
            return "create", f"container {data['guid']}"
        case [*_, "fetch-complete"]:
            return "download", f"{byte_size(data['size'])} into {data['to']}"
        case [*_, "monitor-run", "run-step", "process-exit"]:
            status = data["exitStatus"]
            return "check", f"failed with status {status}" if status else "passed"
        case [*_, "action", "run-step", "running"]:
            return "run", "process started"
        case [*_, "action", "run-step", "process-exit"]:
            how = "stopped" if data["cancelled"] else "exited"
            return "exit", f"process {how} with status {data['exitStatus']}"
        case [*_, "upload-successful"]:
            return "upload", data["from"]
        case [*_, "succeeded-completing-task"]:
            return "report", "the task is Completed"
        case [*_, "bbs-start-actual-lrp"] if "running-bulker" not in names:
            return "report", "the instance is RUNNING"
        case [*_, "succeeded-deleting-container"]:
            return "destroy", f"container {data['container-guid']}"
    return None
