"""Waits for an app's processes other than `web`, which the cluster changes after it."""

import click

from rep.base.text import one_line
from rep.cli import waiting
from rep.cli.status import Status
from rep.cli.terminal import paint
from rep.model.api import Workload as Row
from rep.web.client import APIError, Client


class OtherProcesses:
    """Make one before `web` is changed, so that it can tell new crashes from old ones."""

    def __init__(self, client: Client, app: str) -> None:
        self._client = client
        self._app = app
        rows = client.get("workloads", into=list[Row], app=app, kind="lrp")
        self.existing = [row.guid for row in rows if row.guid != app]
        self._after_event = {guid: waiting.last_event(client, guid) for guid in self.existing}

    def wait(self, status: Status, timeout_s: float | None, *, scale: bool = False) -> list[Row]:
        """Raises `NotRunningError` if one does not come to run."""
        client = self._client
        status.show(f"{self._app}: updating its other processes")
        try:
            with client.stream("POST", "apps", self._app, "processes", scale=scale) as reply:
                guids = client.decode(b"".join(reply.chunks()), list[str])
        except APIError as error:
            raise waiting.NotRunningError(str(error)) from error
        return [
            waiting.await_lrp(
                client,
                guid,
                status,
                after_event=self._after_event.get(guid, -1),
                timeout_s=timeout_s,
            )
            for guid in guids
        ]


def print_outcome(row: Row) -> None:
    if row.instances:
        click.echo(f"{row.guid}: {paint(one_line(waiting.outcome(row)), 'green')}")
    else:
        click.echo(f"{row.guid}: no instances; `rep scale {row.guid} 1` starts one")
