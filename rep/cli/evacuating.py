"""Carries out `rep evacuate`: warns of what cannot move, and waits until the cell is empty."""

from collections.abc import Iterator
from contextlib import suppress

import click

from rep.base.errors import RepError
from rep.base.text import count, one_line
from rep.cli.listings import find_cell
from rep.cli.status import Status
from rep.cli.table import time_left
from rep.cli.terminal import hint
from rep.cli.waiting import UNPLACED_GRACE_S, interruptible, ticks
from rep.model.api import CellView, Evacuation
from rep.model.duration import format_duration
from rep.model.records import Task
from rep.web.client import APIError, Client


def evacuate(client: Client, cell: str, *, detach: bool, timeout_s: float | None) -> None:
    view, name = find_cell(client, cell), one_line(cell)
    if view.status != "away":
        told: set[str] = set()
        warnings = _warnings(client, _evacuation(client, cell), told)
        if view.status != "evacuating":
            client.send("POST", "cells", cell, "evacuate")
        for line in warnings:  # Only now is there something to call off, as they suggest.
            hint(line)
        click.echo(f"{name}: evacuating {_held(view)}")
        if detach:
            return
        with interruptible(f"The evacuation goes on; `rep evacuate --undo {name}` calls it off."):
            view = _await_away(client, view, told, timeout_s)
        if view.evacuation_timed_out:
            raise RepError(
                f"{name} is away, but its evacuation timed out, and what was left was stopped.\n"
                f"`rep ps --all` shows what that was. `rep evacuate --undo {name}` brings it back."
            )
    click.echo(f"{name}: away; `rep evacuate --undo {name}` brings it back")


def forecast(client: Client, cell: str) -> None:
    """Says what an evacuation would do. Exits with 1 if an instance has nowhere to go."""
    view, evacuation = find_cell(client, cell), _evacuation(client, cell)
    for line in _obstacles(client, evacuation):
        hint(line)
    click.echo(f"{one_line(cell)}: would evacuate {_held(view)}")
    if stranded := sum(each.instances for each in evacuation.stranded):
        raise RepError(f"{count(stranded, 'instance')} would be stopped {_when(evacuation)}")


def undo(client: Client, cell: str) -> None:
    find_cell(client, cell)
    view = client.call("POST", "cells", cell, "start", into=CellView)
    click.echo(one_line(": ".join(filter(None, (cell, view.status, view.problem)))))


def _await_away(
    client: Client, before: CellView, told: set[str], timeout_s: float | None
) -> CellView:
    """Waits until the cell has left. `told` has the warnings that were shown already."""
    cell, held = before.cell_id, before.instance_count + before.task_count
    looked_at_s = 0.0
    with Status() as status:
        for elapsed_s in ticks():
            view = find_cell(client, cell)
            if view.status == "away":
                return view
            if view.status == "stopping":
                raise RepError("the cluster is shutting down")
            if view.status != "evacuating":
                raise RepError(f"the evacuation of {cell} was called off")
            if timeout_s and elapsed_s > timeout_s:
                raise RepError(
                    f"{cell} is still evacuating; `rep cells {cell}` shows what is left, "
                    f"which is stopped in {time_left(view.evacuation_deadline)}"
                )
            if elapsed_s - looked_at_s > UNPLACED_GRACE_S:
                looked_at_s = elapsed_s
                with suppress(APIError):  # It may have left just now.
                    for line in _warnings(client, _evacuation(client, cell), told):
                        status.clear()
                        hint(line)
            left = view.instance_count + view.task_count
            detail = f"{left:,} left, {time_left(view.evacuation_deadline)} to the deadline"
            status.show(f"{cell}: evacuating", max(0, held - left), held, detail)
    raise AssertionError


def _evacuation(client: Client, cell: str) -> Evacuation:
    return client.get("cells", cell, "evacuation", into=Evacuation)


def _warnings(client: Client, evacuation: Evacuation, told: set[str]) -> list[str]:
    """The obstacles that are not in `told`, to which they are added, and what will come of them."""
    lines = [line for line in _obstacles(client, evacuation) if line not in told]
    told.update(lines)
    if lines:
        lines.append(
            f"Whatever has not moved or finished is stopped {_when(evacuation)}. "
            f"Until then, `rep evacuate --undo {one_line(evacuation.cell_id)}` calls this off."
        )
    return lines


def _obstacles(client: Client, evacuation: Evacuation) -> Iterator[str]:
    for each in evacuation.stranded:
        instances = count(each.instances, "instance")
        yield f"{each.guid} has nowhere to go: {one_line(each.reason)} ({instances})"
    for task in client.get("tasks", into=list[Task], cell_id=evacuation.cell_id, state="Running"):
        yield f"Waiting for a task; `rep rm {one_line(task.task_guid)}` ends it."


def _when(evacuation: Evacuation) -> str:
    if evacuation.deadline:
        return f"in {time_left(evacuation.deadline)}"
    return f"after {format_duration(evacuation.timeout_s)} (evacuation_timeout)"


def _held(view: CellView) -> str:
    return f"{count(view.instance_count, 'instance')} and {count(view.task_count, 'task')}"
