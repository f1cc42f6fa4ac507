"""`rep scale`, `rep restart` and `rep rm`"""

from typing import TYPE_CHECKING

import click

from rep.base.errors import RepError
from rep.base.text import count, one_line
from rep.cli.options import (
    api_option,
    complete_lrps,
    complete_workloads,
    detach_option,
    split_instance,
    timeout_option,
)
from rep.cli.terminal import hint, paint

if TYPE_CHECKING:
    from rep.model.api import Workload
    from rep.web.client import Client

_GOES_ON = "It goes on; see `rep ps`."
_MAX_RECORDS_FETCHED = 100


@click.command(context_settings={"ignore_unknown_options": True})  # -1 is not an option.
@click.argument("name", shell_complete=complete_lrps)
@click.argument("instances", required=False)
@detach_option
@timeout_option
@api_option
def scale(
    client: "Client", name: str, instances: str | None, detach: bool, timeout_s: float | None
) -> None:
    """Set an LRP's number of instances.

    Write `rep scale web 5` or `rep scale web=5`. Scaling to 0 stops the LRP, and keeps its
    definition.
    """
    from rep.cli.waiting import last_event
    from rep.model.api import LRPView
    from rep.model.definitions import DesiredLRPUpdate
    from rep.model.desire_validation import MAX_INSTANCES
    from rep.model.placement import rules_of

    if instances is None:
        name, _, instances = name.partition("=")
    digits = instances.isascii() and instances.isdigit() and len(instances) < 10
    if not digits or (wanted := int(instances)) > MAX_INSTANCES:
        raise click.UsageError(f"give a number from 0 to {MAX_INSTANCES:,}, as in: rep scale web 5")
    row = client.workload(name)
    if row.kind == "task":
        raise RepError(f"{name} is a task, which runs once; `rep restart {name}` runs it again")
    if rules_of(client.get("lrps", name, into=LRPView, limit=0).desired).is_global:
        raise RepError(
            f"{name} is global, with one instance on each cell; apply it without that to scale it"
        )
    after_event = last_event(client, name)
    client.send("PATCH", "lrps", name, body=DesiredLRPUpdate(instances=wanted))
    click.echo(f"{name}: scaling from {row.instances:,} to {count(wanted, 'instance')}")
    if not detach:
        if wanted < row.instances:
            _await_stopped(client, name, keep=wanted, timeout_s=timeout_s)
        _await_running(client, row, after_event, timeout_s, scaled=True)


@click.command()
@click.argument(
    "names", metavar="NAME[/INDEX]...", nargs=-1, required=True, shell_complete=complete_workloads
)
@detach_option
@timeout_option
@api_option
def restart(
    client: "Client", names: tuple[str, ...], detach: bool, timeout_s: float | None
) -> None:
    """Replace an LRP's instances, or run a task again.

    Instances are replaced with no downtime. NAME/INDEX replaces only one, as in web/0.
    """
    from rep.cli.waiting import last_event

    targets = [(client.workload(name), index) for name, index in map(split_instance, names)]
    for row, index in targets:
        after_event = last_event(client, row.guid)
        if row.kind == "task":
            _rerun(client, row)
        elif index is None:
            client.send("POST", "lrps", row.guid, "restart")
        else:
            client.send("DELETE", "lrps", row.guid, "instances", str(index), replace=True)
        click.echo(f"{row.guid}{'' if index is None else f'/{index}'}: restarting")
        if not detach:
            _await_running(client, row, after_event, timeout_s)


@click.command()
@click.argument("names", nargs=-1, shell_complete=complete_workloads)
@click.option(
    "--file",
    "-f",
    "files",
    multiple=True,
    type=click.Path(readable=False),
    help="Remove the workloads in this file, skipping any that do not exist.",
)
@detach_option
@timeout_option
@api_option
def rm(
    client: "Client",
    names: tuple[str, ...],
    files: tuple[str, ...],
    detach: bool,
    timeout_s: float | None,
) -> None:
    """Stop workloads, and remove their records and output.

    The name of a pushed app stands for all its processes and tasks.
    """
    from rep.model.api import Workload

    if not (names or files):
        raise click.UsageError("name what to remove; `rep ps --all` lists it")
    rows = [row for name in dict.fromkeys(names) for row in _called(client, name)]
    for file in files:
        from rep.workloads.workload import read_workloads

        for each in read_workloads(file):
            kind = "task" if each.is_task else "lrp"
            found = client.get("workloads", into=list[Workload], guid=each.name or " ", kind=kind)
            rows += [row for row in found if row.guid not in names]
    for app in [row.guid for row in rows if row.guid == row.app]:
        found = client.get("workloads", into=list[Workload], app=app)
        rows += [row for row in found if row.kind == "lrp" or row.instances]
    # An app goes last, since the cluster then removes what is left of it.
    rows = sorted({(x.kind, x.guid): x for x in rows}.values(), key=lambda x: x.guid == x.app)
    for row in rows:
        if row.kind == "task":
            _remove_task(client, row.guid)
        else:
            client.send("DELETE", "lrps", row.guid)
    for app in {row.app for row in rows}.intersection(names) - {row.guid for row in rows}:
        _remove_caches(client, app)
    for row in rows:
        if row.kind == "lrp" and not detach:
            _await_stopped(client, row.guid, keep=0, timeout_s=timeout_s)
        click.echo(f"{row.guid}: removed")


def _called(client: "Client", name: str) -> "list[Workload]":
    """The workload of that name, or else the tasks of an app whose first push did not finish."""
    from rep.model.api import Workload
    from rep.web.client import APIError

    try:
        return [client.workload(name)]
    except APIError:
        if name and (rows := client.get("workloads", into=list[Workload], app=name)):
            return rows
        raise


def _remove_caches(client: "Client", app: str) -> None:
    """For an app that never ran. The cluster removes the buildpack caches of any other."""
    from rep.model.api import Blob
    from rep.model.apps import cache_prefix

    for blob in client.get("blobs", into=list[Blob]):
        if blob.name.startswith(cache_prefix(app)):
            client.send("DELETE", "blobs", blob.name)


def _remove_task(client: "Client", name: str) -> None:
    # The first DELETE only cancels an unfinished task, and then its reply has a body.
    if client.send("DELETE", "tasks", name):
        client.send("DELETE", "tasks", name)


def _rerun(client: "Client", row: "Workload") -> None:
    from contextlib import suppress

    from rep.model.attaching import wants_client
    from rep.model.records import Task
    from rep.web.client import APIError

    if row.instances and not wants_client(client.get("tasks", row.guid, into=Task)):
        with suppress(APIError):  # It has finished meanwhile.
            client.send("POST", "tasks", row.guid, "cancel")
    client.send("POST", "tasks", row.guid, "restart")


def _await_running(
    client: "Client",
    row: "Workload",
    after_event: int,
    timeout_s: float | None,
    *,
    scaled: bool = False,
) -> None:
    from rep.cli import waiting
    from rep.cli.status import Status

    name = row.guid
    with waiting.interruptible(_GOES_ON), Status() as status:
        if scaled and row.fallback:
            row = waiting.await_serving(client, name, status, timeout_s=timeout_s)
        else:
            row = waiting.await_workload(client, name, row.kind, status, after_event, timeout_s)
    click.echo(f"{name}: {paint(one_line(waiting.outcome(row)), 'green')}")


def _await_stopped(client: "Client", name: str, *, keep: int, timeout_s: float | None) -> None:
    """Waits until an LRP has no instances beyond the first `keep`."""
    from rep.cli import waiting
    from rep.cli.status import Status
    from rep.model.records import ActualLRP

    most, told = 0, ""
    with waiting.interruptible(_GOES_ON), Status() as status:
        for elapsed_s in waiting.ticks():
            left = client.page("instances", process_guid=name, limit=0)[1] - keep
            # An index that is being replaced has two records, so near the end count by index.
            if 0 < left < _MAX_RECORDS_FETCHED:
                actuals = client.get("instances", into=list[ActualLRP], process_guid=name)
                left = sum(actual.index >= keep for actual in actuals)
            if left <= 0:
                return
            if timeout_s and elapsed_s > timeout_s:
                why = client.health_warning() or _GOES_ON
                raise RepError(
                    f"{count(left, 'instance')} of {name} had not stopped in time\n{why}"
                )
            if not told and elapsed_s > waiting.SLOW_START_S and (told := client.health_warning()):
                status.clear()
                hint(told)
            most = max(most, left)
            status.show(f"{name}: stopping", most - left, most, f"{left:,} left")
