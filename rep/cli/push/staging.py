"""Runs an app's staging task, with its output live, and keeps the droplet."""

import os
import tempfile

from msgspec.structs import replace

from rep.base.text import one_line
from rep.cli.push.choosing import Choice
from rep.cli.push.sending import blob_size, send_file
from rep.cli.running import follow_task
from rep.cli.status import Status
from rep.model.api import Workload as Row
from rep.model.apps import cache_prefix
from rep.model.cause import Cause, CauseKind
from rep.model.records import Task
from rep.web.client import Client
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
        task = follow_task(
            client, staging.staging_task(guid, app, setting, buildpacks, blobs), status
        )
        report = Report(task.result, buildpacks)
        if not task.failed:
            return _completed(client, report.droplet(), blobs.droplet)
        if task.failure_cause != _UNCLAIMED:
            raise StagingError(_why(task, report))
        tried += (each.name for each in buildpacks)
    raise StagingError(
        f"no buildpack claims the app; bin/detect of {', '.join(tried)} said no. Name one with -b"
    )


def _remove_earlier_stagings(client: Client, app: App) -> None:
    for row in client.get("workloads", into=list[Row], app=app.name, domain=staging.DOMAIN):
        if not row.instances:
            client.send("POST", "tasks", row.guid, "remove")


def _why(task: Task, report: Report) -> str:
    why = one_line(report.failure or task.failure_reason)
    match task.failure_cause:
        case Cause(CauseKind.OUT_OF_MEMORY):
            return f"{why}. It needs more than {task.memory_mb}M; give the app more with -m"
        case Cause(CauseKind.PROGRAM_NOT_FOUND | CauseKind.EXITED, None | 127):
            return f"{why}. A stack needs /bin/bash, coreutils, tar and gzip"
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
