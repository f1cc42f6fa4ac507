"""Pushes one app: stages it if it has changed, applies its processes, and waits for them."""

import hashlib
import io
from dataclasses import dataclass
from pathlib import Path

import click
import msgspec
from msgspec.structs import replace

from rep.base.errors import RepError
from rep.base.text import one_line
from rep.cli import waiting
from rep.cli.cluster_resolver import ClusterResolver
from rep.cli.push.choosing import Choice
from rep.cli.push.processes import OtherProcesses, print_outcome
from rep.cli.push.sending import blob_size, send_file, send_packed
from rep.cli.push.staging import cancel_stagings, stage
from rep.cli.status import Status
from rep.cli.terminal import hint
from rep.model import gojson
from rep.model.actions import File
from rep.model.api import Applied, Image, LRPView
from rep.model.api import Workload as Row
from rep.model.apps import RELEASE_PROPERTY, release_of
from rep.model.definitions import DesiredLRP, Network
from rep.model.desire_validation import validate_desire
from rep.model.masking import masked
from rep.web.client import APIError, Client
from rep.workloads.errors import blaming
from rep.workloads.push.app import WEB, App
from rep.workloads.push.common import Setting
from rep.workloads.push.droplet import Droplet, StagedRelease, StagingError
from rep.workloads.push.kept_flags import with_earlier_flags
from rep.workloads.push.package import Lifecycle, Package
from rep.workloads.push.processes import define_processes
from rep.workloads.push.stacks import choose_stack
from rep.workloads.workload import located


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    """The flags of `rep push` that are not about one app."""

    unpacked: frozenset[Path]
    """The files that say how to push, and so are no part of any app."""
    stack_image: str
    base_url: str
    restage: bool
    detach: bool
    timeout_s: float | None


class Pusher:
    def __init__(
        self, client: Client, status: Status, app: App, secrets: tuple[File, ...], options: Options
    ) -> None:
        """Lists the app's files, so that a wrong path is found before any app is pushed."""
        self._client = client
        self._status = status
        self._app = app
        self._secrets = secrets
        self._options = options
        self._resolver = ClusterResolver(client, status)
        with located(app.origin), blaming("path"):
            self._package = None if app.docker else Package(app.path, without=options.unpacked)

    def push(self) -> None:
        if self._resolver.info.backend == "sim":
            raise RepError("nothing really runs on simulated cells, so nothing can be pushed")
        earlier = self._release(self._running(self._app.name))
        self._keep_flags(earlier)
        app = self._app
        cancel_stagings(self._client, app)
        source: Droplet | Image
        if app.docker:
            setting, release = self._setting(app.docker.rootfs), StagedRelease()
            with located(app.origin), blaming("docker.image"):
                login = app.docker.username, app.docker.password
                refresh = self._options.restage
                source = self._resolver.image(app.docker.rootfs, *login, refresh=refresh)
        else:
            setting, release, source = self._staged(earlier)
        with located(app.origin or app.name):
            web, *others = lrps = define_processes(app, setting, source)
            for lrp in lrps:
                validate_desire(lrp)
        for lrp in others:
            self._running(lrp.process_guid)
        running = self._running(app.name)  # It may have been scaled during staging.
        if running and app.processes[WEB].instances is None:  # Must not undo `rep scale`.
            web = replace(web, instances=running.instances)
        counted = (name for name, each in app.processes.items() if each.instances is not None)
        release = replace(
            release,
            flags=app.flags,
            others=tuple(map(masked, others)),
            counted=tuple(app.workload_name(name) for name in counted if name != WEB),
        )
        self._apply(web, release)

    def _keep_flags(self, earlier: StagedRelease) -> None:
        """A Docker app's flags do not suit a buildpack app of that name, nor the other way."""
        is_alike = bool(earlier.droplet) != bool(self._app.docker)
        self._app, typed = with_earlier_flags(self._app, earlier.flags if is_alike else {})
        if typed:
            hint(one_line(f"{self._app.name} keeps {typed} from an earlier push."))

    def _running(self, guid: str) -> DesiredLRP | None:
        """The app's LRP of that guid. Refuses to go on if the guid is another workload's."""
        if not (rows := self._client.get("workloads", into=list[Row], guid=guid)):
            return None
        if rows[0].kind != "lrp" or rows[0].app != self._app.name:
            raise RepError(
                f'another workload is called "{guid}"; `rep rm {guid}`, or rename the app'
            )
        return self._client.get("lrps", guid, into=LRPView, limit=0).desired

    def _setting(self, rootfs: str, lifecycle_blob: str = "") -> Setting:
        url = self._resolver.info.url
        return Setting(
            api_url=url, rootfs=rootfs, secrets=self._secrets, lifecycle_blob=lifecycle_blob
        )

    def _staged(self, earlier: StagedRelease) -> tuple[Setting, StagedRelease, Droplet]:
        """Stages the app, unless the droplet that it has would come out again."""
        client, status, app, package = self._client, self._status, self._app, self._package
        assert package
        on_docker = self._resolver.info.backend == "docker"
        base_url = self._options.base_url if on_docker else ""
        choice = Choice(client, status, app, package.files, base_url=base_url)
        stack_image = self._options.stack_image
        if not stack_image and earlier.stack == app.stack:
            stack_image = earlier.stack_image
        rootfs, image_id = self._stack(stack_image, explain=earlier.stack != app.stack)
        lifecycle = Lifecycle()
        setting = self._setting(rootfs, f"tree-{lifecycle.digest()}")
        send_packed(client, status, lifecycle, blob=setting.lifecycle_blob, what="the lifecycle")
        with located(app.origin), blaming("path"):
            blob = f"tree-{package.content.digest()}"
            inputs = (blob, choice.identity, app.stack, rootfs, image_id, app.env, self._secrets)
            digest = hashlib.sha256(ascii(inputs).encode()).hexdigest()
            droplet = None if self._options.restage else earlier.droplet
            if droplet and droplet.inputs == digest and blob_size(client, droplet.blob):
                self._say("nothing to stage")
            else:
                droplet = None
                send_packed(client, status, package.content, blob=blob, what=str(app.path))
        droplet = droplet or replace(self._stage(setting, choice, blob), inputs=digest)
        return (
            setting,
            StagedRelease(droplet=droplet, stack=app.stack, stack_image=stack_image),
            droplet,
        )

    def _stack(self, stack_image: str, *, explain: bool) -> tuple[str, str]:
        """Returns the stack's rootfs and its image's id, once the cluster has that."""
        stack = choose_stack(self._app.stack, stack_image, self._resolver.info)
        if explain and stack.remark:
            hint(stack.remark)
        if self._resolver.info.backend != "docker":
            return stack.rootfs, ""
        try:
            return stack.rootfs, self._resolver.image(stack.rootfs, "", "").id
        except ValueError as error:
            raise RepError(
                f"cannot get the stack {self._app.stack}: {error}\nWith no network, "
                "`docker import` the tar of a release of it, and name that with --stack-image."
            ) from None

    def _stage(self, setting: Setting, choice: Choice, package: str) -> Droplet:
        app = self._app
        self._say("staging")
        try:
            droplet = stage(self._client, self._status, app, setting, choice, package=package)
        except StagingError as error:
            stays = " The running version stays up." if self._running(app.name) else ""
            raise RepError(f"staging {app.name} failed: {error}.{stays}") from error
        self._say(one_line(f"staged with {', '.join(droplet.buildpacks)}"))
        hint(f"Its droplet is the blob {droplet.blob}.")
        return droplet

    def _release(self, lrp: DesiredLRP | None) -> StagedRelease:
        """What the last push left, if that is still there."""
        if not lrp or not release_of(lrp):
            return StagedRelease()
        try:
            return gojson.decode(self._client.send("GET", "blobs", release_of(lrp)), StagedRelease)
        except APIError as error:
            if error.status != 404:
                raise
            return StagedRelease()

    def _apply(self, web: DesiredLRP, release: StagedRelease) -> None:
        client, name = self._client, web.process_guid
        blob = send_file(client, io.BytesIO(msgspec.json.encode(release)))
        properties = web.network.properties if web.network else {}
        web = replace(web, network=Network(properties | {RELEASE_PROPERTY: blob}))
        after_event, others = waiting.last_event(client, name), OtherProcesses(client, name)
        applied = client.call("PUT", "lrps", name, into=Applied, body=web, numbered=True)
        self._say("unchanged" if applied.outcome == "unchanged" else f"version {applied.version}")
        if self._options.detach:
            return
        status, timeout_s = self._status, self._options.timeout_s
        rows = [
            waiting.await_lrp(client, name, status, after_event=after_event, timeout_s=timeout_s)
        ]
        waiting.require_served(client, name, applied.version)
        if release.others or others.existing:
            rows += others.wait(status, timeout_s, scale=True)
        status.clear()
        for row in rows:
            print_outcome(row)

    def _say(self, text: str) -> None:
        self._status.clear()
        click.echo(f"{self._app.name}: {text}")
