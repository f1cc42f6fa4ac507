"""Runs an app's staging task, with its output live, and keeps the droplet."""

import os
import tempfile

from msgspec.structs import replace

from rep.base.text import one_line
from rep.cli.push.choosing import Choice
from rep.cli.push.sending import blob_size, send_file
from rep.cli.running import follow_task
from rep.cli.status import Status
from rep.cli.terminal import hint
from rep.model.api import Workload as Row
from rep.model.apps import app_of, cache_prefix
from rep.model.cause import Cause, CauseKind
from rep.model.records import Task
from rep.model.status import task_state
from rep.web.client import APIError, Client
from rep.workloads.push import staging
from rep.workloads.push.app import App
from rep.workloads.push.common import Setting
from rep.workloads.push.droplet import (
    DETECTION_FAILED,
    Droplet,
    Report,
    StagingError,
    staging_info,
)

_UNCLAIMED = Cause(CauseKind.EXITED, DETECTION_FAILED)
_CANCELLED = "it was cancelled, as by a later push of the app, or its removal"


def stage(
    client: Client, status: Status, app: App, setting: Setting, choice: Choice, *, package: str
) -> Droplet:
    """Stages the source in the blob `package`. Raises `StagingError`."""
    cache = cache_prefix(app.name) + app.stack
    blobs = staging.Blobs(
        package=package,
        droplet=f"tree-{os.urandom(16).hex()}",  # A name that is swept away if we are killed.
        cache=cache,
        has_cache=blob_size(client, cache) is not None,
    )
    tried: list[str] = []
    for buildpacks in choice.rounds():
        _remove_earlier_stagings(client, app)
        guid = f"{app.name}--staging-{os.urandom(3).hex()}"
        task = _run(client, status, staging.staging_task(guid, app, setting, buildpacks, blobs))
        report = Report(task.result, buildpacks)
        if not task.failed:
            return _completed(client, report.droplet(), blobs.droplet)
        if task.failure_cause != _UNCLAIMED:
            raise StagingError(_why(task, report))
        tried += (each.name for each in buildpacks)
    raise StagingError(
        f"no buildpack claims the app; bin/detect of {', '.join(tried)} said no. Name one with -b"
    )


def cancel_stagings(client: Client, app: App) -> None:
    """Cancels what an earlier push still stages. It was killed, or else must not end after us."""
    for row in _stagings(client, app):
        if row.instances and _try_to(client, "cancel", row):
            hint(f"Cancelled {row.guid}, the staging of an earlier push.")


def _remove_earlier_stagings(client: Client, app: App) -> None:
    for row in _stagings(client, app):
        if not row.instances:
            _try_to(client, "remove", row)


def _stagings(client: Client, app: App) -> list[Row]:
    return client.get("workloads", into=list[Row], app=app.name, domain=staging.DOMAIN)


def _try_to(client: Client, verb: str, task: Row) -> bool:
    """Returns False if the task has changed meanwhile, as by another push."""
    try:
        client.send("POST", "tasks", task.guid, verb)
    except APIError as error:
        if error.status not in (404, 409):
            raise
        return False
    return True


def _run(client: Client, status: Status, task: Task) -> Task:
    try:
        return follow_task(client, task, status)
    except APIError as error:
        if error.status != 404:
            raise
        raise StagingError(_CANCELLED) from error


def _why(task: Task, report: Report) -> str:
    if task_state(task) == "cancelled":
        return _CANCELLED
    why = one_line(report.failure or task.failure_reason)
    match task.failure_cause:
        case Cause(CauseKind.OUT_OF_MEMORY):
            return f"{why}. It needs more than {task.memory_mb}M; give the app more with -m"
        case Cause(CauseKind.PROGRAM_NOT_FOUND | CauseKind.EXITED, None | 127):
            return f"{why}. A stack needs /bin/bash, coreutils, tar and gzip"
        case None:
            return f"{why}; `rep logs {app_of(task)}` has the cell's account"
    return why


def _completed(client: Client, droplet: Droplet, uploaded: str) -> Droplet:
    """Adds `staging_info.yml` to the builder's droplet, and names the whole by its content."""
    with (
        tempfile.TemporaryFile() as file,
        client.stream("GET", "blobs", uploaded, endless=False) as reply,
    ):
        file.write(staging_info(droplet))
        file.writelines(reply.chunks())
        blob = send_file(client, file)
    client.send("DELETE", "blobs", uploaded)
    return replace(droplet, blob=blob)
