"""`RepCluster`: a whole cluster, run inside a test's process."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import quote

from rep.testing.client import Client, last_error, wait, wait_for_record

if TYPE_CHECKING:
    from rep.lager import Record


class RepCluster(Client):
    """A real cluster, as `rep up` runs it, running while its `with` block lasts.

    Settings are configuration keys. The backend is `sim` unless they name another.
    Every method blocks, and a wait that runs out raises `AssertionError`.
    """

    rep_urls: dict[str, str]
    """The base URL of each cell's own routes, by cell id."""
    cfdot_env: dict[str, str]
    """With `tls=True`, the environment variables that cfdot, Diego's own CLI, needs."""

    def __enter__(self) -> Self:
        from rep.testing.background import cluster_in_background

        served = self._stack.enter_context(cluster_in_background(self._settings))
        self.url, self.cfdot_env, self._logs = served.url, served.cfdot_env, served.logs
        self.rep_urls = {name: each.rep_url for name, each in served.cluster.members.items()}
        return self

    def put(self, path: str, body: object = None) -> Any:
        return self._expect_success("PUT", path, body)

    def patch(self, path: str, body: object = None) -> Any:
        return self._expect_success("PATCH", path, body)

    def delete(self, path: str) -> Any:
        return self._expect_success("DELETE", path, None)

    def log(self, cell_id: str) -> bytes:
        """Everything that the cell has logged. `cluster` gives the BBS's and the auctioneer's."""
        if cell_id not in (*self.rep_urls, "cluster"):
            raise KeyError(f'there is no cell "{cell_id}"')
        return self._logs.read(cell_id)

    def records(self, cell_id: str) -> list[Record]:
        """The cell's log so far, parsed."""
        from rep.lager.record import parse_record

        lines = enumerate(self.log(cell_id).splitlines(), 1)
        return [record for number, line in lines if (record := parse_record(line, number))]

    def wait_for_log(
        self,
        cell_id: str,
        message: str,
        data: Mapping[str, object] | None = None,
        *,
        timeout_s: float = 10,
    ) -> Record:
        """Returns the first record, past or future, that ends in `message` and includes `data`."""
        __tracebackhide__ = True
        return wait_for_record(lambda: self.records(cell_id), message, data, timeout_s)

    def wait_for(
        self, path: str, condition: Callable[[Any], object], *, timeout_s: float = 10
    ) -> Any:
        """Waits until `condition` holds for what `get(path)` returns, and returns that."""
        __tracebackhide__ = True

        def poll() -> tuple[list[Any] | None, object]:
            status, reply = self._request("GET", path, None)
            return [reply] if status < 400 and condition(reply) else None, reply

        return wait(poll, f"{path} to meet the condition", timeout_s)[0]

    def wait_for_instances(self, process_guid: str, *, timeout_s: float = 10) -> Any:
        """Waits until each index has one instance, routable and up to date. Returns ActualLRPs."""
        __tracebackhide__ = True

        def settled(lrp: Any) -> bool:
            actuals = lrp["actual"]
            return (
                not lrp.get("outdated")
                and len({each["index"] for each in actuals}) == len(actuals)
                and len(actuals) == lrp["desired"]["instances"]
                and all(each["state"] == "RUNNING" for each in actuals)
                and all(each["OptionalRoutable"]["routable"] for each in actuals)
            )

        path = f"/api/lrps/{quote(process_guid, safe='')}"
        return self.wait_for(path, settled, timeout_s=timeout_s)["actual"]

    def _cause(self, path: str) -> object:
        cell_id = path.removeprefix("/cells/").partition("/")[0]
        return last_error(self.records(cell_id)) if cell_id in self.rep_urls else ""
