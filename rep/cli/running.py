"""Starts the workload of `rep run`, and follows a task to its end."""

import os
import select
import signal
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import click

from rep.base.errors import RepError
from rep.base.text import one_line
from rep.cli import waiting
from rep.cli.cluster_resolver import ClusterResolver
from rep.cli.spool import spooled
from rep.cli.status import Status
from rep.cli.terminal import hint, notice, write_bytes
from rep.model.api import Frame
from rep.model.api import Workload as Row
from rep.model.cause import SHELL_STATUSES, Cause, CauseKind
from rep.model.records import Task
from rep.web.client import APIError, Client, lines_of
from rep.workloads.definition import definition_of
from rep.workloads.workload import Workload

_QUIET_START_S = 1.0
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class _Signalled(BaseException):
    """Raised in the main thread by a signal that should cancel the task."""

    def __init__(self, number: int) -> None:
        self.number = number


class Streams(NamedTuple):
    """What an attached task gets from this process."""

    stdin: bool
    tty: bool


def run_task(
    client: Client, workload: Workload, *, detach: bool, queue: bool, streams: Streams | None = None
) -> int:
    """Runs a task, copies its output, and returns the status to exit with."""
    name = workload.name
    _require_free(client, name)
    with Status() as status:
        resolver = ClusterResolver(client, status)
        definition = definition_of(workload, resolver)
        with _cancelling_if_stopped(client, name, status):
            if detach:
                client.send("POST", "tasks", body=definition)
                click.echo(name)
                return 0
            if streams:
                client.send("POST", "tasks", body=definition)
                _await_cell(client, name, status, queue=queue)
                status.clear()
                _attach(client, name, streams)
                complete = True  # A slow reader holds an attached command back.
            else:
                complete = _start_and_follow(client, name, definition, status, queue=queue)
            task = _final_record(client, name)
    if not (streams and streams.stdin) and _stdin_has_data():
        notice("your stdin was not read; -i gives it to the task")
    if task.failed:
        return _failure_status(task)
    if not complete:
        raise RepError(
            f"{name} succeeded, but some of its output was lost, where stderr says so.\n"
            "Have it write that much to a file, and fetch that with --upload."
        )
    for blob in resolver.upload_targets:
        hint(f"Uploaded {blob}; `rep blobs get {blob}` fetches it.")
    return 0


def follow_task(client: Client, task: Task, status: Status) -> Task:
    """Runs a task for another command, copies its output, and returns its final record."""
    name = task.task_guid
    with _cancelling_if_stopped(client, name, status):
        _start_and_follow(client, name, task, status, queue=None)
        return _final_record(client, name)


def run_lrp(client: Client, workload: Workload, *, detach: bool) -> None:
    """Starts an LRP, and waits until it runs unless `detach` is set."""
    from rep.cli.applying import Applier

    _require_free(client, workload.name)
    with waiting.interruptible(f"`rep rm {workload.name}` removes it."), Status() as status:
        applier = Applier(client, status, quiet=detach)
        applier.submit(workload)
        if detach:
            click.echo(workload.name)
        else:
            applier.wait(tasks_to_end=False)
    if error := applier.submissions[0].error:
        raise RepError(error)


@contextmanager
def _cancelling_if_stopped(client: Client, name: str, status: Status) -> Iterator[None]:
    """Cancels the task at a signal, and exits with 128 and that signal's number."""
    try:
        with _stopping_on_signals():
            yield
    except OSError:  # Nobody can read its output.
        _cancel(client, name)
        raise
    except _Signalled as stop:
        status.clear()
        _cancel(client, name)
        notice(f"cancelled {name}")
        raise click.exceptions.Exit(128 + stop.number) from None


def _final_record(client: Client, name: str) -> Task:
    with client.stream("GET", "tasks", name, wait=True) as reply:
        return client.decode(b"".join(reply.chunks()), Task)


def _require_free(client: Client, name: str) -> None:
    if client.get("workloads", into=list[Row], guid=name):
        raise RepError(f'the name "{name}" is taken; pick another, or `rep rm {name}`')


def _start_and_follow(
    client: Client, name: str, definition: object, status: Status, *, queue: bool | None
) -> bool:
    """Starts a task and copies its output. Returns whether none of that was lost.

    The output is requested before the task exists, so that its start cannot be missed. It ends with
    the task's result, and the cell removes the container afterwards.
    """
    flags = {"follow": True, "frames": True, "expect": True, "until_result": True}
    with client.stream("GET", "output", name, **flags) as reply:
        reply.response()
        with spooled(reply) as chunks:
            client.send("POST", "tasks", body=definition)
            _await_cell(client, name, status, queue=queue)
            status.clear()
            return _copy_output(client, chunks)


def _attach(client: Client, name: str, streams: Streams) -> None:
    """Joins this process to a task's command, until that ends."""
    import asyncio

    from rep.cli.exec_session import attach

    attaching = attach(
        client,
        name,
        stdin=streams.stdin,
        tty=streams.tty,
        stop_signals=_handled_signals(),
        on_stop=lambda: _cancel(client, name),
    )
    try:
        number = asyncio.run(attaching)
    except APIError:  # The cluster would not have us, so the task would wait in vain.
        _cancel(client, name)
        raise
    if number:
        raise _Signalled(number)


def _await_cell(client: Client, name: str, status: Status, *, queue: bool | None) -> None:
    """Waits until a cell takes the task. Without `queue`, cancels it if none will.

    `queue` is None for a command that has no such flag.
    """
    placing_at_s, told = 0.0, ""
    for elapsed_s, row in waiting.poll(client, name, "task", status):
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
            remedy += "" if queue is None else "--queue waits until one does."
            raise RepError(f"no cell takes it: {one_line(row.reason)}\n{remedy}".rstrip())
        if elapsed_s > _QUIET_START_S:
            status.show(f"{name}: {row.status}")


def _remedy(client: Client, name: str) -> str:
    """A line on what would let a cell take the task, or ""."""
    from rep.model.explanation import Explanation

    if warning := client.health_warning():
        return f"{warning}\n"
    with suppress(APIError):
        if remedy := client.get("explain", name, into=Explanation).remedy:
            return f"{one_line(remedy)}\n"
    return ""


def _copy_output(client: Client, chunks: Iterable[bytes]) -> bool:
    """Copies output to stdout and stderr, and returns whether it had no gap."""
    complete = True
    for line in lines_of(chunks):
        frame = client.decode(line, Frame)
        write_bytes(frame.data, err=frame.stream != "stdout")
        complete = complete and not frame.gap
    return complete


def _stdin_has_data() -> bool:
    """Whether input is waiting on stdin. It reads none: a shell loop around rep may need it."""
    with suppress(OSError, ValueError, AttributeError):
        status = os.fstat(fd := sys.stdin.fileno())
        if stat.S_ISREG(status.st_mode):
            return os.lseek(fd, 0, os.SEEK_CUR) < status.st_size
        if stat.S_ISFIFO(status.st_mode):
            (poll := select.poll()).register(fd, select.POLLIN)
            return any(events & select.POLLIN for _, events in poll.poll(0))
    return False


def _cancel(client: Client, name: str) -> None:
    with suppress(APIError, waiting.NotRunningError):  # It may not have been sent yet.
        if waiting.row_of(client, name, "task").instances:
            client.send("POST", "tasks", name, "cancel")


def _failure_status(task: Task) -> int:
    """Tells why a task failed, and gives the status to exit with."""
    reason = one_line(task.failure_reason)
    match task.failure_cause:
        case Cause(CauseKind.EXITED, int(status)):
            return status
        case Cause(CauseKind.OUT_OF_MEMORY, int(status)):
            notice(f"out of memory: it needs more than --memory {task.memory_mb}M")
            return status
        case Cause(kind) if kind in SHELL_STATUSES:
            notice(reason)
            # `docker run` takes the image as its first argument.
            if kind is CauseKind.PROGRAM_NOT_FOUND and not task.rootfs.startswith("docker:"):
                hint("If that is an image, name it with --image.")
            return SHELL_STATUSES[kind]
        case Cause(CauseKind.NOTHING_TO_UPLOAD):
            reason += ": did the command write that file?"
    raise RepError(f"{reason}\n`rep logs --verbose {task.task_guid}` has the cell's account.")


def _handled_signals() -> list[signal.Signals]:
    """The signals that cancel the task. One that is ignored, as under nohup, stays so."""
    return [each for each in _STOP_SIGNALS if signal.getsignal(each) is not signal.SIG_IGN]


@contextmanager
def _stopping_on_signals() -> Iterator[None]:
    received: list[int] = []

    def stop(number: int, _frame: object) -> None:
        received.append(number)
        raise _Signalled(number)

    handled = _handled_signals()
    earlier = [signal.signal(each, stop) for each in handled]
    try:
        yield
    except Exception:
        if received:  # The signal made other code fail, such as a thread's start.
            raise _Signalled(received[0]) from None
        raise
    finally:
        for each, handler in zip(handled, earlier, strict=True):
            signal.signal(each, handler)
