"""`RepCell`: one cell, run inside a test's process."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self

from rep.testing.client import Client, last_error, wait, wait_for_record

if TYPE_CHECKING:
    from rep.lager import Record


class RepCell(Client):
    """A real cell with an embedded BBS, running while its `with` block lasts.

    Settings are configuration keys. The backend is `sim` unless they name another.
    Every method blocks, and a wait that runs out raises `AssertionError`.
    """

    rep_url: str
    """The base URL of the routes that an auctioneer uses, such as `/state` and `/work`."""

    def __init__(self, **settings: object) -> None:
        super().__init__(**settings)
        self._lines = _Lines()
        self._records: list[Record] = []

    def __enter__(self) -> Self:
        from rep.testing.background import cell_in_background

        server = self._stack.enter_context(cell_in_background(self._settings, self._lines))
        self.url, self.rep_url = server.api_url, server.rep_url
        return self

    @property
    def log(self) -> bytes:
        """Everything that the cell has logged."""
        return b"".join(self._lines.copy())

    @property
    def records(self) -> list[Record]:
        """The log so far, parsed."""
        from rep.lager.record import parse_record

        for line in self._lines[len(self._records) :]:
            record = parse_record(line, len(self._records) + 1)
            assert record is not None
            self._records.append(record)
        return self._records.copy()

    def wait_for_log(
        self, message: str, data: Mapping[str, object] | None = None, *, timeout_s: float = 10
    ) -> Record:
        """Returns the first record, past or future, that ends in `message` and includes `data`."""
        __tracebackhide__ = True
        return wait_for_record(lambda: self.records, message, data, timeout_s)

    def wait_for_state(self, condition: Callable[[Any], object], *, timeout_s: float = 10) -> Any:
        """Waits until `condition` holds for the body of `/state`, and returns that body."""
        __tracebackhide__ = True

        def poll() -> tuple[Any, object]:
            _, state = self._request("GET", "/state", None)
            return state if condition(state) else None, state

        return wait(poll, "/state to meet the condition", timeout_s)

    def _cause(self, path: str) -> object:
        return last_error(self.records)


class _Lines(list[bytes]):
    """A log sink that keeps its lines in memory."""

    write = list.append
