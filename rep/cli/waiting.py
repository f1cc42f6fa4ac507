"""Waits for work to run, or finds out why it does not."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click

from rep.base.errors import RepError
from rep.base.text import count, one_line
from rep.cli.status import Status
from rep.cli.terminal import hint
from rep.model.api import Frame, Happening, LRPView, Workload
from rep.model.cause import Cause, CauseKind
from rep.model.definitions import DesiredLRP
from rep.model.dependencies import Awaited
from rep.model.status import instance_state
from rep.model.versions import Version
from rep.web.client import APIError, Client

UNPLACED_GRACE_S = 2.0
"""How long work may have no cell before we give up. A container that is stopping may make room."""
UNCHECKED_GRACE_S = 1.0
"""How long to watch work with no health check, which is "running" even if it is about to fail."""
AUCTIONEER_GRACE_S = 2.0
"""How long an outside auctioneer may take before we say that we are waiting for it."""
SLOW_START_S = 10.0
"""How long to wait before saying what we are waiting for."""

_OUTPUT_LINES = 15
_INSTANCES_READ = 100
_MAY_PASS = ("unplaced", "crashed")


class NotRunningError(RepError):
    """A workload did not come to run. The message says why, and what to do."""


def ticks() -> Iterator[float]:
    """Paces a polling loop: yields the seconds elapsed, at once and then less and less often."""
    start = time.monotonic()
    while True:
        yield (elapsed_s := time.monotonic() - start)
        time.sleep(min(0.02 + elapsed_s / 20, 0.25))


@contextmanager
def interruptible(goes_on: str) -> Iterator[None]:
    """Makes Ctrl-C exit with 130, and print `goes_on` to say that the work continues."""
    try:
        yield
    except KeyboardInterrupt:
        hint(f"\nStopped waiting. {goes_on}")
        raise click.exceptions.Exit(130) from None


def last_event(client: Client, name: str) -> int:
    """The id of a workload's latest event. Take it before a change, to ignore older crashes."""
    return max((event.id for event in _timeline(client, name)), default=-1)


def row_of(client: Client, name: str, kind: str) -> Workload:
    if rows := client.get("workloads", into=list[Workload], guid=name, kind=kind):
        return rows[0]
    raise NotRunningError(f"{name} has been removed")


def poll(client: Client, name: str, kind: str, status: Status) -> Iterator[tuple[float, Workload]]:
    """Yields the seconds elapsed and the workload's row. Says once if an auctioneer holds it up.

    Raises `NotRunningError` if it waits for a workload that is stuck.
    """
    told, unstuck_at_s = False, 0.0
    for elapsed_s in ticks():
        row = row_of(client, name, kind)
        if (
            not told
            and row.last_auction
            and row.status == "pending"
            and elapsed_s > AUCTIONEER_GRACE_S
        ):
            status.clear()
            hint(f"{name} is {one_line(row.reason)}")
            told = True
        if not (stuck := _stuck_dependency(client, row)):
            unstuck_at_s = elapsed_s
        elif stuck.status not in _MAY_PASS or elapsed_s - unstuck_at_s >= UNPLACED_GRACE_S:
            raise _blocked(client, row, stuck)
        yield elapsed_s, row


def await_workload(
    client: Client, name: str, kind: str, status: Status, after_event: int, timeout_s: float | None
) -> Workload:
    """Waits until a task, or all of an LRP's instances, run."""
    if kind == "task":
        return await_task(client, name, status, to_end=False, timeout_s=timeout_s)
    return await_lrp(client, name, status, after_event=after_event, timeout_s=timeout_s)


def await_serving(
    client: Client, name: str, status: Status, *, timeout_s: float | None
) -> Workload:
    """Waits until each index of an LRP serves, in whichever version. Its newest may be failing."""
    starting_at_s = 0.0
    for elapsed_s in ticks():
        row = row_of(client, name, "lrp")
        if row.running >= row.instances:
            return row
        if row.starting or (row.pending and not row.waits_for):
            starting_at_s = elapsed_s
        elif elapsed_s - starting_at_s >= UNPLACED_GRACE_S:
            serving = f"{row.running:,} of {count(row.instances, 'instance')}"
            raise NotRunningError(f"only {serving} of {name} run; `rep ps {name}` says why")
        if timeout_s and elapsed_s > timeout_s:
            raise _timed_out(row, timeout_s)
        status.show(f"{name}: starting", row.running, row.instances)
    raise AssertionError


def await_lrp(
    client: Client,
    name: str,
    status: Status,
    *,
    after_event: int,
    timeout_s: float | None,
    port_advice: str = "",
) -> Workload:
    """Waits until all of an LRP's instances run.

    Raises `NotRunningError` for a crash after event `after_event`, no cell, or the time-out.
    `port_advice` is said whenever it is the health check that holds an instance up.
    """
    desired = client.get("lrps", name, into=LRPView, limit=0).desired
    checked = desired.monitor or (desired.check_definition and desired.check_definition.checks)
    grace_s = 0.0 if checked else UNCHECKED_GRACE_S
    unready_at_s = placing_at_s = 0.0
    told, waited_s = {""}, 0.0
    for elapsed_s, row in poll(client, name, "lrp", status):
        # An instance that is being replaced still counts as running.
        unready = max(row.outdated, row.starting + row.pending + row.unplaced + row.crashed)
        ready = max(0, min(row.running, row.instances - unready))
        _raise_crash(client, row, after_event, port_advice)
        is_steady = _steady_s(row, elapsed_s - unready_at_s) >= grace_s
        if ready < row.instances or row.status not in ("running", "stopping", "stopped"):
            unready_at_s = elapsed_s
        elif is_steady and not _has_old_worker(client, desired):
            return row
        if row.starting or row.status not in ("unplaced", "crashed"):
            placing_at_s = elapsed_s
        elif elapsed_s - placing_at_s >= UNPLACED_GRACE_S:
            if row.status == "unplaced":
                raise _unplaced(client, row)
            raise _crashed(client, row, name, None, row.reason, row.cause, port_advice)
        if timeout_s and elapsed_s > timeout_s:
            advice = (_awaited_readiness(client, desired) or port_advice) if row.starting else ""
            raise _timed_out(row, timeout_s, advice)
        if row.waits_for:
            waited_s = elapsed_s
            status.show(f"{name}: {row.reason}")
            continue
        is_slow = row.starting and not ready and elapsed_s - waited_s > SLOW_START_S
        if is_slow and (why := _why_slow(client, desired, port_advice)) not in told:
            status.clear()
            hint(why)
            told.add(why)
        verb = "replacing" if row.outdated else "starting"
        status.show(f"{name}: {verb}", ready, row.instances, f"{ready:,} of {row.instances:,}")
    raise AssertionError


def require_served(client: Client, name: str, number: int) -> None:
    """Raises `NotRunningError` if what runs is a later version, and that one never did."""
    newest, *earlier = client.get("versions", name, into=list[Version])
    if any(each.number == number and each.state in ("skipped", "failed") for each in earlier):
        raise NotRunningError(
            f"{name}: version {newest.number} took the place of version {number} before that "
            f"was healthy; see `rep history {name}`"
        )


def _has_old_worker(client: Client, lrp: DesiredLRP) -> bool:
    """Whether a replaced instance may still take jobs. One with a port has lost its routes."""
    if lrp.ports:
        return False
    return client.get("lrps", lrp.process_guid, into=LRPView, limit=0).stopping > 0


def _why_slow(client: Client, lrp: DesiredLRP, port_advice: str) -> str:
    return _awaited_readiness(client, lrp) or f"{_awaited_check(lrp)} {port_advice}".strip()


def _awaited_readiness(client: Client, lrp: DesiredLRP) -> str:
    """A hint that names the readiness check, if that is what holds an instance up."""
    checks = (lrp.check_definition and lrp.check_definition.readiness_checks) or ()
    if not checks:
        return ""
    actuals = client.get("lrps", lrp.process_guid, into=LRPView, limit=_INSTANCES_READ).actual
    if "unready" not in map(instance_state, actuals):
        return ""
    places = (
        f"0.0.0.0:{probe.port}{check.http_check.path if check.http_check else ''}"
        for check in checks
        if (probe := check.http_check or check.tcp_check)
    )
    return one_line(
        f"{lrp.process_guid} is healthy, but gets no requests until it passes its readiness "
        f"check, on {' and '.join(places)}. That check has no time limit."
    )


def _awaited_check(lrp: DesiredLRP) -> str:
    """A hint that names the port being checked, so that a wrong one is not a minute of silence."""
    for check in (lrp.check_definition and lrp.check_definition.checks) or ():
        if probe := check.http_check or check.tcp_check:
            return (
                f"{lrp.process_guid} has yet to pass its check, on 0.0.0.0:{probe.port}; "
                f"`rep logs -f {lrp.process_guid}` shows what it is doing."
            )
    return ""


def await_task(
    client: Client, name: str, status: Status, *, to_end: bool, timeout_s: float | None
) -> Workload:
    """Waits until a task runs, or with `to_end` succeeds. Raises `NotRunningError` otherwise."""
    pending_at_s = placing_at_s = 0.0
    for elapsed_s, row in poll(client, name, "task", status):
        if row.status in ("failed", "cancelled"):
            raise NotRunningError(
                f"{name} failed: {one_line(row.reason)}\n{_last_output(client, name)}"
                f"`rep logs {name}` has its output, and `rep restart {name}` runs it again."
            )
        if row.status == "succeeded":
            return row
        if row.status != "running":
            pending_at_s = elapsed_s
        elif not to_end and _steady_s(row, elapsed_s - pending_at_s) >= UNCHECKED_GRACE_S:
            return row
        if row.status != "unplaced":
            placing_at_s = elapsed_s
        elif elapsed_s - placing_at_s >= UNPLACED_GRACE_S:
            raise _unplaced(client, row)
        if timeout_s and elapsed_s > timeout_s:
            raise _timed_out(row, timeout_s)
        status.show(f"{name}: {row.reason if row.waits_for else row.status}")
    raise AssertionError


def outcome(row: Workload) -> str:
    """Describes a workload that runs or has succeeded, in one line."""
    if row.kind == "task":
        if row.status == "running":
            return f"running on {row.cell_id}; `rep logs -f {row.guid}` has its output"
        return f"{row.status}; `rep logs {row.guid}` has its output"
    if not row.instances:
        return "no instances"
    places = row.urls or row.addresses
    at = f" at {' and '.join(places)}" if places else ""
    version = f", with version {row.fallback} standing in" if row.fallback else ""
    return f"{count(row.instances, 'instance')} running{at}{version}"


def _steady_s(row: Workload, watched_s: float) -> float:
    """How long a workload has had its status.

    It is at least `watched_s`, because the cluster's clock may be ahead of ours.
    """
    return max(watched_s, time.time() - row.since / 1e9)


def _timeline(client: Client, name: str) -> list[Happening]:
    try:
        return client.get("timeline", name, into=list[Happening])
    except APIError as error:
        if error.status != 404:
            raise
        return []


def _raise_crash(client: Client, row: Workload, after_event: int, port_advice: str) -> None:
    """Raises `NotRunningError` if an instance has crashed since event `after_event`.

    A crash of an older definition does not count: the newest may be its remedy.
    """
    for event in reversed(_timeline(client, row.guid)):
        if event.type == "desired_lrp_changed":
            return  # An earlier crash is not marked as outdated, since it was not by then.
        if event.id > after_event and event.type == "actual_lrp_crashed" and not event.outdated:
            row = row_of(client, row.guid, row.kind)  # It may be older than the event.
            raise _crashed(
                client,
                row,
                event.instance_guid,
                event.index,
                event.reason,
                event.cause,
                port_advice,
            )


def _crashed(
    client: Client,
    row: Workload,
    instance: str,
    index: int | None,
    reason: str,
    cause: Cause | None,
    port_advice: str,
) -> NotRunningError:
    name = row.guid if index is None else f"{row.guid}/{index}"
    reason, remedy = one_line(reason.strip()), ""
    match cause:
        case Cause(CauseKind.NEVER_HEALTHY) if row.app:
            remedy = "It must listen on 0.0.0.0:$PORT, or have `health-check-type: process`. "
        case Cause(CauseKind.EXITED, 0) if row.app:
            remedy = "Its command must stay in the foreground. "
        case Cause(CauseKind.NEVER_HEALTHY):
            remedy = port_advice or "It must listen on 0.0.0.0:$PORT, or have `check: none`. "
        case Cause(CauseKind.OUT_OF_MEMORY):
            remedy = f"It needs more memory than {row.memory_mb}M. "
        case Cause(CauseKind.EXITED, 0):
            remedy = (
                "An LRP must stay in the foreground; "
                f"to run it once, `rep rm {row.guid}` and give it `kind: task`. "
            )
    still = "The old instances still serve. " if row.outdated and row.running else ""
    way_out = f"`rep {'rollback' if row.fallback else 'rm'} {row.app or row.guid}`"
    fix = "push a fix" if row.app else "apply a fix"
    next_step = _halted(row) or f"{still}It is retried until you {fix}, or {way_out}."
    if row.waits_for:
        next_step = f"{still}It is {row.reason}, and then starts again."
    return NotRunningError(
        f"{name} crashed: {reason}\n{_last_output(client, instance)}{remedy}{next_step}"
    )


def _halted(row: Workload) -> str:
    if not row.halted:
        return ""
    return (
        f"Version {row.fallback} runs again in its place. "
        f"Apply a fix, or try it once more with `rep restart {row.guid}`."
    )


def _stuck_dependency(client: Client, row: Workload) -> Awaited | None:
    """The first workload that is stuck, of those that this one waits for, directly or not."""
    unread, seen = list(row.waits_for), set()
    while unread:
        if (awaited := unread.pop(0)).stuck:
            return awaited
        if awaited.status == "waiting" and awaited.name not in seen:
            seen.add(awaited.name)
            for other in client.get("workloads", into=list[Workload], guid=awaited.name)[:1]:
                unread += other.waits_for
    return None


def _blocked(client: Client, row: Workload, stuck: Awaited) -> NotRunningError:
    rows = client.get("workloads", into=list[Workload], guid=stuck.name)
    why = f": {one_line(rows[0].reason)}" if rows and rows[0].reason else ""
    state = {
        None: "has been removed",
        "unplaced": "has no cell",
        "stopped": "is stopped",
        "cancelled": "was cancelled",
    }.get(stuck.status, f"has {stuck.status}")
    still = f"Version {row.fallback} still serves. " if row.fallback and row.running else ""
    return NotRunningError(
        f"{row.guid} is waiting for {stuck.name}, which {state}{why}\n"
        f"{still}It starts by itself once {stuck.name} is mended."
    )


def _unplaced(client: Client, row: Workload) -> NotRunningError:
    warning = client.health_warning()
    waits = "It starts as soon as there is room"
    if row.kind == "task":
        waits += ", but fails if there is none within 90 s"
    what = f"{row.unplaced or 1:,} of {count(row.instances, 'instance')} of {row.guid}"
    return NotRunningError(
        f"no cell takes {what if row.instances > 1 else row.guid}: {one_line(row.reason)}\n"
        + (warning and f"{warning}\n")
        + (_halted(row) or f"{waits}. `rep explain {row.guid}` says what would help.")
    )


def _timed_out(row: Workload, timeout_s: float, advice: str = "") -> NotRunningError:
    state = row.reason if row.waits_for else row.status
    return NotRunningError(
        f"{row.guid} is still {state} after {timeout_s:g} s; "
        f"see `rep ps {row.guid}` and `rep logs --verbose {row.guid}`\n{advice}".strip()
    )


def _last_output(client: Client, guid: str) -> str:
    """The last lines from the workload, its checks and the cell's errors, indented as a quote."""
    data = b""
    with suppress(APIError):
        reply = client.send("GET", "output", guid, verbose=True, frames=True)
        frames = (client.decode(line, Frame) for line in reply.splitlines())
        data = b"".join(frame.data for frame in frames if not frame.routine)
    lines = data.decode(errors="replace").splitlines()[-_OUTPUT_LINES:]
    return "".join(f"  | {line[:500]}\n" for line in lines)
