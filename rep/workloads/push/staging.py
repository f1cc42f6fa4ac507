"""Defines the task that stages an app: it runs the builder, and uploads a droplet and a cache."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from rep.model.actions import (
    Action,
    ParallelAction,
    ResourceLimits,
    RunAction,
    SerialAction,
    TimeoutAction,
    TryAction,
    UploadAction,
)
from rep.model.api import BLOB_URL
from rep.model.apps import LIFECYCLE_DIR, compact_json
from rep.model.records import Task
from rep.workloads.push import common
from rep.workloads.push.app import WEB, App, guid_for

DOMAIN = "cf-app-staging"
TIMEOUT_MS = 15 * 60_000

_LEAST_MEMORY_MB = 1024
_LEAST_DISK_MB = 4096


class Buildpack(NamedTuple):
    """A buildpack that the cluster has as a blob."""

    name: str
    """Its name, URL or path, for people."""
    blob: str
    installed: bool
    """As in Cloud Foundry, an installed one is read-only, and any other may write to itself."""

    @property
    def key(self) -> str:
        """Names its directory, and its share of the cache, from one staging to the next."""
        return hashlib.sha256(self.name.encode(errors="replace")).hexdigest()[:16]


class Blobs(NamedTuple):
    """The blobs that one staging reads and writes."""

    package: str
    droplet: str
    cache: str
    has_cache: bool


def staging_task(
    guid: str, app: App, setting: common.Setting, buildpacks: Sequence[Buildpack], blobs: Blobs
) -> Task:
    """If the app names no buildpacks, `buildpacks` are those to detect among."""
    web = app.processes[WEB]
    memory_mb, disk_mb = max(web.memory_mb, _LEAST_MEMORY_MB), max(web.disk_mb, _LEAST_DISK_MB)
    fields = common.shared_fields(app, setting)
    downloads = [common.download(blobs.package, "/tmp/app", artifact="app package")]
    if blobs.has_cache:
        cache = common.download(blobs.cache, "/tmp/cache", artifact="build artifacts cache")
        downloads.append(Action(try_=TryAction(action=cache)))
    for each in dict.fromkeys(buildpacks):
        directory = f"/tmp/buildpacks/{each.key}"
        if each.installed:
            fields["cached_dependencies"] += (common.mounted(each.blob, directory, name=each.name),)
        else:
            downloads.append(common.download(each.blob, directory, artifact=each.name, cached=True))
    application = common.vcap_application(
        app, setting, version=guid_for("version", guid), memory_mb=memory_mb, disk_mb=disk_mb
    )
    env = {
        "CF_STACK": app.stack,
        "MEMORY_LIMIT": f"{memory_mb}m",
        "VCAP_APPLICATION": compact_json(application | {"users": None}),
    }
    builder = RunAction(
        path=f"{LIFECYCLE_DIR}/builder",
        args=("named" if app.buildpacks else "detect", *(each.key for each in buildpacks)),
        user=common.USER,
        env=common.variables(env),
        resource_limits=ResourceLimits(nofile=common.OPEN_FILES),
    )
    uploads = (
        _upload("/tmp/droplet", blobs.droplet, "droplet"),
        _upload("/tmp/output-cache", blobs.cache, "build artifacts cache"),
    )
    steps = (
        Action(parallel=ParallelAction(actions=tuple(downloads))),
        Action(run=builder),
        Action(parallel=ParallelAction(actions=uploads)),
    )
    serial = Action(serial=SerialAction(actions=steps))
    return Task(
        task_guid=guid,
        domain=DOMAIN,
        action=Action(timeout=TimeoutAction(action=serial, timeout_ms=TIMEOUT_MS)),
        memory_mb=memory_mb,
        disk_mb=disk_mb,
        cpu_weight=50,
        log_source="STG",
        result_file="/tmp/result",
        **fields,
    )


def _upload(path: str, blob: str, artifact: str) -> Action:
    return Action(
        upload=UploadAction(artifact=artifact, from_=path, to=BLOB_URL + blob, user=common.USER)
    )
