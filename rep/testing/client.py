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
    url: str
    """Serves every route."""

    def __init__(self, **settings: object) -> None:
        self._settings = settings
        self._stack = ExitStack()

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def get(self, path: str) -> Any:
        """The reply's JSON, or its text under `/api/output` and `/metrics`."""
        return self._expect_success("GET", path, None)

    def post(self, path: str, body: object = None) -> Any:
        """The reply's JSON, or None if it is empty."""
        return self._expect_success("POST", path, body)

    def wait_for_task(self, guid: str, state: str = "Completed", *, timeout_s: float = 10) -> Any:
        """The task's record, once it is in `state`."""
        __tracebackhide__ = True

        def look() -> tuple[Any, object]:
            _, task = self._request("GET", f"/api/tasks/{quote(guid, safe='')}", None)
            return task if task.get("state") == state else None, task

        return wait(look, f"task {guid} to be {state}", timeout_s)

    def wait_for_lrp(
        self, process_guid: str, state: str = "RUNNING", *, index: int = 0, timeout_s: float = 10
    ) -> Any:
        """The instance's ActualLRP, once it is in `state`."""
        __tracebackhide__ = True

        def look() -> tuple[Any, object]:
            _, lrp = self._request("GET", f"/api/lrps/{quote(process_guid, safe='')}", None)
            actuals = lrp.get("actual", ())
            found = (each for each in actuals if (each["index"], each["state"]) == (index, state))
            return next(found, None), actuals or lrp

        return wait(look, f"index {index} of {process_guid} to be {state}", timeout_s)

    def _expect_success(self, method: str, path: str, body: object) -> Any:
        __tracebackhide__ = True
        status, reply = self._request(method, path, body)
        if status >= 400:
            raise AssertionError(f"{method} {path} gave {status}: {reply or self._cause(path)}")
        return reply

    def _cause(self, path: str) -> object:
        """Diego's errors have no body. Their cause is in the log."""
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


def wait(look: Callable[[], tuple[T | None, object]], wanted: str, timeout_s: float) -> T:
    __tracebackhide__ = True
    deadline_s = time.monotonic() + timeout_s
    while True:
        found, seen = look()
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
    __tracebackhide__ = True

    def matches(record: Record) -> bool:
        named = f".{record.message}".endswith(f".{message}")
        return named and all(record.data.get(k) == v for k, v in (data or {}).items())

    def look() -> tuple[Record | None, object]:
        records = read()
        return next(filter(matches, records), None), [each.message for each in records[-5:]]

    return wait(look, f"a record {message} {dict(data or {})}", timeout_s)


def last_error(records: Sequence[Record]) -> list[object]:
    return [each.data["error"] for each in records[-5:] if "error" in each.data][-1:]
