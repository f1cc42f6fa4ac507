"""What `RepCell` and `RepCluster` share: blocking calls, and waits that say what they last saw."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import quote

if TYPE_CHECKING:
    from rep.lager import Record

T = TypeVar("T")

_POLL_S = 0.01
HTTP_TIMEOUT_S = 30


class Client:
    """The base of `RepCell` and `RepCluster`: a blocking client of the server that each runs."""

    url: str
    """The base URL, which serves every route."""

    def __init__(self, **settings: object) -> None:
        self._settings = settings
        self._stack = ExitStack()

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def get(self, path: str) -> Any:
        """Sends a GET. Returns the reply's JSON, or its text under `/api/output` and `/metrics`."""
        return self._expect_success("GET", path, None)

    def post(self, path: str, body: object = None) -> Any:
        """Sends `body` as JSON. Returns the reply's JSON, or None if it is empty."""
        return self._expect_success("POST", path, body)

    def wait_for_task(self, guid: str, state: str = "Completed", *, timeout_s: float = 10) -> Any:
        """Waits until the task is in `state`, and returns its record."""
        __tracebackhide__ = True

        def poll() -> tuple[Any, object]:
            _, task = self._request("GET", f"/api/tasks/{quote(guid, safe='')}", None)
            return task if task.get("state") == state else None, task

        return wait(poll, f"task {guid} to be {state}", timeout_s)

    def wait_for_lrp(
        self, process_guid: str, state: str = "RUNNING", *, index: int = 0, timeout_s: float = 10
    ) -> Any:
        """Waits until one instance of an LRP is in `state`, and returns its ActualLRP."""
        __tracebackhide__ = True

        def poll() -> tuple[Any, object]:
            _, lrp = self._request("GET", f"/api/lrps/{quote(process_guid, safe='')}", None)
            actuals = lrp.get("actual", ())
            found = (each for each in actuals if (each["index"], each["state"]) == (index, state))
            return next(found, None), actuals or lrp

        return wait(poll, f"index {index} of {process_guid} to be {state}", timeout_s)

    def _expect_success(self, method: str, path: str, body: object) -> Any:
        __tracebackhide__ = True
        status, reply = self._request(method, path, body)
        if status >= 400:
            raise AssertionError(f"{method} {path} gave {status}: {reply or self._cause(path)}")
        return reply

    def _cause(self, path: str) -> object:
        """Finds in the log why a request failed, since Diego's error replies have no body."""
        raise NotImplementedError

    def _request(self, method: str, path: str, body: object) -> tuple[int, Any]:
        from rep.web import client

        data = None if body is None else json.dumps(body).encode()
        try:
            with client.Client(self.url, timeout_s=HTTP_TIMEOUT_S).request(
                method, path, data
            ) as reply:
                response = reply.response(any_status=True)
                text = b"".join(reply.chunks()).decode(errors="replace")
        except client.UnreachableError as error:
            raise error.__cause__ or error from None  # Its advice is for the commands' users.
        as_text = ("/api/output/", "/api/events", "/api/blobs/", "/api/images", "/metrics")
        if path.startswith(as_text) or response.status in (404, 405):
            is_json = response.getheader("Content-Type") == "application/json"
            return response.status, json.loads(text) if is_json else text
        return response.status, json.loads(text) if text else None


def wait(poll: Callable[[], tuple[T | None, object]], wanted: str, timeout_s: float) -> T:
    """Polls until `poll` finds something, and returns that. Raises `AssertionError` on time-out.

    `poll` returns what it found (or None), and what it saw, for the error's message.
    """
    __tracebackhide__ = True
    deadline_s = time.monotonic() + timeout_s
    while True:
        found, seen = poll()
        if found is not None:
            return found
        if time.monotonic() > deadline_s:
            raise AssertionError(f"waited {timeout_s:g} s for {wanted}; last saw {seen}")
        time.sleep(_POLL_S)


def wait_for_record(
    read: Callable[[], list[Record]],
    message: str,
    data: Mapping[str, object] | None,
    timeout_s: float,
) -> Record:
    """Waits for a log record whose message ends in `message` and whose data includes `data`."""
    __tracebackhide__ = True

    def matches(record: Record) -> bool:
        named = f".{record.message}".endswith(f".{message}")
        return named and all(record.data.get(k) == v for k, v in (data or {}).items())

    def poll() -> tuple[Record | None, object]:
        records = read()
        return next(filter(matches, records), None), [each.message for each in records[-5:]]

    return wait(poll, f"a record {message} {dict(data or {})}", timeout_s)


def last_error(records: Sequence[Record]) -> list[object]:
    """Returns the last error among the last five records, in a list that is empty if none."""
    return [each.data["error"] for each in records[-5:] if "error" in each.data][-1:]
