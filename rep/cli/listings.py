"""Fetches and prints the listings of `rep ps` and `rep cells`."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, TypeVar

import click

from rep.base.errors import did_you_mean
from rep.base.text import count, one_line
from rep.cli.table import age, note_left_out, print_json, print_table, size, status, time_left
from rep.cli.terminal import hint
from rep.model.api import CellView, Info, LRPView, Workload
from rep.model.records import ActualLRP, Task
from rep.model.status import crash_reason, instance_state
from rep.web.client import APIError, Client

T = TypeVar("T")
Form = Literal["table", "names", "json"]

_INSTANCE_HEADINGS = ("INSTANCE", "STATUS", "CELL", "ZONE", "CRASHES", "SINCE", "DETAIL")


def workloads(client: Client, form: Form, limit: int | None, **query: object) -> None:
    query["identify"] = form != "names"
    rows, total = _page(client, form, "workloads", list[Workload], limit=limit, **query)
    if form == "names":
        _names(row.guid for row in rows)
    elif form == "table":
        headings = ("NAME", "KIND", "STATUS", "READY", "MEMORY", "SINCE", "DETAIL")
        print_table(headings, map(_workload_row, rows))
        note_left_out(len(rows), total)
        if not rows and query.get("active"):
            hint("Nothing is running. Try `rep run -- echo hello`; --all lists finished tasks.")
        _warn_of_trouble(client)


def lrp(client: Client, form: Form, limit: int | None, name: str) -> None:
    """Lists the instances of one LRP."""
    data = client.send("GET", "lrps", name, limit=limit if form == "json" else None)
    if form == "json":
        print_json(data)
        return
    view = client.decode(data, LRPView)
    actuals = view.actual
    if limit and len(actuals) > limit:  # Keep those that need attention.
        fates = view.statuses
        actuals = sorted(actuals, key=lambda a: a.serving and a.instance_guid not in fates)[:limit]
    if form == "names":
        _names(actual.instance_guid for actual in actuals if actual.instance_guid)
        return
    rows = (_instance_row(each, view.statuses.get(each.instance_guid, "")) for each in actuals)
    print_table(_INSTANCE_HEADINGS, rows)
    note_left_out(len(actuals), len(view.actual))
    if view.outdated or not all(actual.serving for actual in actuals):
        for row in client.get("workloads", into=list[Workload], guid=name, kind="lrp"):
            if row.waits_for or row.failure:
                hint(f"{name}: {one_line(str(_workload_row(row)[-1]))}")


def task(client: Client, form: Form, name: str) -> None:
    """Shows one task, with its result."""
    data = client.send("GET", "tasks", name)
    if form == "json":
        print_json(data)
        return
    workloads(client, form, None, guid=name, kind="task")
    if form == "table" and (result := client.decode(data, Task).result):
        click.echo(f"\nResult: {one_line(result.strip())}")


def cells(client: Client, form: Form, limit: int | None, **query: object) -> None:
    most = limit if form == "json" else None
    rows, total = _page(client, form, "cells", list[CellView], brief=True, limit=most, **query)
    if limit and len(rows) > limit:
        rows = sorted(rows, key=lambda cell: cell.status == "ready")[:limit]
    if form == "names":
        _names(cell.cell_id for cell in rows)
    elif form == "table":
        _print_cells(rows)
        note_left_out(len(rows), total)
        if total > 10:
            hint(_totals(client.get("info", into=Info)))
        _warn_of_trouble(client)


def cell(client: Client, form: Form, limit: int | None, cell_id: str) -> None:
    """Shows one cell, and the instances and tasks on it."""
    view = find_cell(client, cell_id)
    if form == "json":
        print_json(client.send("GET", "cells", cell_id))
        return
    actuals = client.get("instances", into=list[ActualLRP], cell_id=cell_id)
    tasks = client.get("tasks", into=list[Task], cell_id=cell_id, state="Running")
    rows = [_instance_row(actual, view.fate) for actual in actuals]
    task_status = status("stopping" if view.fate else "running")
    rows += [
        (t.task_guid, task_status, cell_id, view.zone, "", age(t.updated_at), "task") for t in tasks
    ]
    if form == "names":
        _names(str(row[0]) for row in rows[:limit])
        return
    _print_cells([view])
    click.echo()
    print_table(_INSTANCE_HEADINGS, rows[:limit])
    note_left_out(len(rows[:limit]), len(rows))
    if view.problem and view.status == "unhealthy":
        hint(f"It is unhealthy: {one_line(view.problem)}")
    if view.log_file:
        hint(f"Its log is {view.log_file}")


def find_cell(client: Client, cell_id: str) -> CellView:
    """Fetches a cell by its name. The error suggests a similar name."""
    try:
        return client.get("cells", cell_id or " ", into=CellView, brief=True)
    except APIError as error:
        if error.status != 404:
            raise
    known = (cell.cell_id for cell in client.get("cells", into=list[CellView], brief=True))
    remedy = did_you_mean(cell_id, known) or "; `rep cells` lists them"
    raise APIError(f'there is no cell "{cell_id}"{remedy}', 404)


def _page(
    client: Client, form: Form, path: str, into: type[list[T]], **query: object
) -> tuple[list[T], int]:
    """Fetches a list's rows and its full length. In the JSON form it also prints them."""
    data, total = client.page(path, **query)
    rows = client.decode(data, into)
    if form == "json":
        print_json(data)
    return rows, total


def _warn_of_trouble(client: Client) -> None:
    if client.page("cells", status="stopping", limit=0)[1]:
        hint("The cluster is shutting down.")
    elif warning := client.health_warning():
        hint(warning)


def _names(names: Iterable[str]) -> None:
    click.echo("".join(f"{one_line(name)}\n" for name in names), nl=False)


def _workload_row(row: Workload) -> Sequence[object]:
    ready = f"{row.running}/{row.instances}" if row.kind == "lrp" else ""
    detail = (
        row.reason or " ".join(row.urls or row.addresses) or (row.cell_id and f"on {row.cell_id}")
    )
    if row.fallback and (row.failure or row.waits_for):
        why = row.reason if row.waits_for else f"the newest has failed: {row.failure}"
        detail = f"version {row.fallback} {'serves' if row.running else 'stands in'}; {why}"
    if row.deadline and (row.kind == "task" or row.unplaced or row.crashed):
        detail = f"an evacuation stops it in {time_left(row.deadline)}; {detail}"
    memory = size(row.memory_mb * 2**20) if row.memory_mb else ""
    return row.guid, row.kind, status(row.status), ready, memory, age(row.since), detail


def _instance_row(actual: ActualLRP, fate: str) -> Sequence[object]:
    ports = (f"{actual.address}:{p.host_port}->{p.container_port}" for p in actual.ports or ())
    crash = (reason := crash_reason(actual)) and f"last crash: {reason}"
    serves = actual.serving and not fate
    detail = actual.placement_error or (" ".join(dict.fromkeys(ports)) if serves else "") or crash
    name, since = f"{actual.process_guid}/{actual.index}", age(actual.since)
    zone = actual.availability_zone
    return (
        name,
        status(fate or instance_state(actual)),
        actual.cell_id,
        zone,
        actual.crash_count,
        since,
        detail,
    )


def _print_cells(views: list[CellView]) -> None:
    """Prints a table of cells. TAGS and DETAIL are left out if they would be empty."""
    headings = ("CELL", "ZONE", "STATUS", "MEMORY", "DISK", "INSTANCES", "TASKS", "TAGS", "DETAIL")
    rows = [_cell_row(view) for view in views]
    first_optional = headings.index("TAGS")
    shown = [n for n in range(len(headings)) if n < first_optional or any(row[n] for row in rows)]
    print_table([headings[n] for n in shown], ([row[n] for n in shown] for row in rows))


def _cell_detail(cell: CellView) -> str:
    if cell.evacuation_deadline and not cell.fate:
        deadline = f"what is left is stopped in {time_left(cell.evacuation_deadline)}"
        return "; ".join(filter(None, (deadline, cell.problem)))
    return cell.problem


def _cell_row(cell: CellView) -> Sequence[object]:
    whole, free = cell.capacity, cell.available
    here = cell.status != "away"
    return (
        cell.cell_id,
        cell.zone,
        status(cell.status),
        _used(whole.memory_mb, free.memory_mb) if here else "",
        _used(whole.disk_mb, free.disk_mb) if here else "",
        cell.instance_count,
        cell.task_count,
        " ".join((*cell.placement_tags, *cell.optional_placement_tags)),
        _cell_detail(cell),
    )


def _used(whole_mb: int, free_mb: int) -> str:
    return f"{size((whole_mb - free_mb) * 2**20)}/{size(whole_mb * 2**20)}"


def _totals(info: Info) -> str:
    states = ", ".join(f"{n:,} {word}" for word, n in Counter(info.cells).most_common())
    memory = _used(info.capacity.memory_mb, info.available.memory_mb)
    where = "" if info.cells.keys() <= {"ready", "away"} else " on those that take work"
    cells = count(sum(info.cells.values()), "cell")
    return f"{cells} in all: {states}. Memory in use{where}: {memory}."
