"""What `rep run` does once it has a workload."""

import re
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click

from rep.base.errors import RepError
from rep.base.text import one_line
from rep.cli import waiting
from rep.cli.client import APIError, Client, Reply
from rep.cli.status import Status
from rep.cli.terminal import hint, notice, write_bytes
from rep.cli.workloads.cluster_site import ClusterSite
from rep.cli.workloads.definition import definition_of
from rep.cli.workloads.workload import Workload
from rep.model.api import Frame
from rep.model.api import Workload as Row
from rep.model.records import Task

_QUIET_START_S = 1.0
_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class _Signalled(BaseException):
    def __init__(self, number: int) -> None:
        self.number = number


def run_task(client: Client, workload: Workload, *, detach: bool, queue: bool) -> int:
    name = workload.name
    _require_free(client, name)
    with Status() as status:
        site = ClusterSite(client, status)
        definition = definition_of(workload, site)
        try:
            with _stopping_on_signals():
                client.send("POST", "tasks", body=definition)
                if detach:
                    click.echo(name)
                    return 0
                with client.stream("GET", "output", name, follow=True, frames=True) as reply:
                    _await_cell(client, name, status, queue=queue)
                    status.clear()
                    _copy_output(client, reply)
                with client.stream("GET", "tasks", name, wait=True) as reply:
                    task = client.decode(b"".join(reply.chunks()), Task)
        except OSError:  # Nobody can read its output.
            _cancel(client, name)
            raise
        except _Signalled as stop:
            status.clear()
            _cancel(client, name)
            notice(f"cancelled {name}")
            return 128 + stop.number
    if task.failed:
        return _failure_status(client, task)
    for blob in site.targets:
        hint(f"Uploaded {blob}; `rep blobs get {blob}` fetches it.")
    return 0


def run_lrp(client: Client, workload: Workload, *, detach: bool) -> None:
    from rep.cli.applying import Applier

    _require_free(client, workload.name)
    with waiting.interruptible(f"`rep rm {workload.name}` removes it."), Status() as status:
        applier = Applier(client, status, quiet=detach)
        applier.submit(workload)
        if detach:
            click.echo(workload.name)
        else:
            applier.wait(tasks_to_end=False)
    if error := applier.items[0].error:
        raise RepError(error)


def _require_free(client: Client, name: str) -> None:
    if client.get("workloads", into=list[Row], guid=name):
        raise RepError(f'the name "{name}" is taken; pick another, or `rep rm {name}`')


def _await_cell(client: Client, name: str, status: Status, *, queue: bool) -> None:
    placing_at_s, told = 0.0, ""
    for elapsed_s in waiting.ticks():
        row = waiting.row_of(client, name, "task")
        if row.status not in ("pending", "unplaced"):
            return
        if row.status == "pending":
            placing_at_s = elapsed_s
        elif queue and row.reason != told:
            status.clear()
            notice(f"{name} is waiting for a cell: {one_line(told := row.reason)}")
        elif not queue and elapsed_s - placing_at_s >= waiting.UNPLACED_GRACE_S:
            remedy = _remedy(client, name)
            _cancel(client, name)
            raise RepError(
                f"no cell takes it: {one_line(row.reason)}\n{remedy}--queue waits until one does."
            )
        if elapsed_s > _QUIET_START_S:
            status.show(f"{name}: {row.status}")


def _remedy(client: Client, name: str) -> str:
    from rep.model.explanation import Explanation

    with suppress(APIError):
        if remedy := client.get("explain", name, into=Explanation).remedy:
            return f"{one_line(remedy)}\n"
    return ""


def _copy_output(client: Client, reply: Reply) -> None:
    for line in reply.lines():
        frame = client.decode(line, Frame)
        write_bytes(frame.data, err=frame.stream != "stdout")


def _cancel(client: Client, name: str) -> None:
    with suppress(APIError):
        if waiting.row_of(client, name, "task").instances:
            client.send("DELETE", "tasks", name)


def _failure_status(client: Client, task: Task) -> int:
    reason = one_line(task.failure_reason)
    if exited := re.search(r"Exited with status (\d+)( \(out of memory\))?$", reason):
        if exited[2]:
            notice(f"out of memory: it needs more than --memory {task.memory_mb}M")
        return int(exited[1])
    if re.match(r"exceeded \S+ timeout", reason):
        notice(reason)
        return 124
    if re.match(r'exec: |cannot run "[^"]*": (?!no directory)', reason):
        notice(reason)
        return 127 if re.search("not found|no such file", reason, re.IGNORECASE) else 126
    raise RepError(f"{reason}\n`rep logs --verbose {task.task_guid}` has the cell's account.")


@contextmanager
def _stopping_on_signals() -> Iterator[None]:
    def stop(number: int, _frame: object) -> None:
        raise _Signalled(number)

    # A signal that is ignored, as under nohup, stays so.
    heeded = [each for each in _STOPS if signal.getsignal(each) is not signal.SIG_IGN]
    earlier = [signal.signal(each, stop) for each in heeded]
    try:
        yield
    finally:
        for each, handler in zip(heeded, earlier, strict=True):
            signal.signal(each, handler)
