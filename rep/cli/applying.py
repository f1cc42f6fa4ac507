"""Creates or updates workloads in the cluster, and reports what changed."""

import json
from dataclasses import dataclass, field
from typing import Any

import click
import msgspec
from msgspec.structs import replace

from rep.base.errors import RepError
from rep.base.text import one_line
from rep.cli import waiting
from rep.cli.cluster_resolver import ClusterResolver
from rep.cli.status import Status
from rep.cli.terminal import notice, paint
from rep.model import gojson
from rep.model.api import BLOB_URL, Applied, Change
from rep.model.api import Workload as Row
from rep.model.definitions import DesiredLRP
from rep.model.dependencies import DEPENDS_ON_PROPERTY, depends_on
from rep.model.masking import masked
from rep.model.placement import stored_rules
from rep.model.records import Task
from rep.model.routes import unserved
from rep.model.volumes import writes_alone
from rep.web.client import APIError, Client
from rep.workloads.definition import definition_of
from rep.workloads.workload import ShortLRP, Workload

_CHANGES_SHOWN = 20
_VALUE_LENGTH = 70
_MAY_BE_SECRET = {"env", "image_password", "mount_config", "secrets", "volume_mounted_files"}


@dataclass(slots=True, kw_only=True)
class Submission:
    """A workload that has been sent to the cluster, and what became of it."""

    name: str
    kind: str
    definition: Task | DesiredLRP
    applied: Applied
    after_event: int
    """The id of the workload's last event before it was sent."""
    uploads: list[str] = field(default_factory=list)
    """The blobs that it uploads."""
    port_advice: str = ""
    """What to say if its health check does not pass, when that is only the image's idea."""
    row: Row | None = None
    """Its status, once it has been seen to run or to succeed."""
    error: str = ""

    def document(self) -> dict[str, Any]:
        """This workload's entry in the output of `rep apply --json`."""
        return {
            "name": self.name,
            "kind": self.kind,
            **msgspec.to_builtins(self.applied),
            "status": self.row.status if self.row else None,
            "urls": self.row.urls if self.row else (),
            "error": self.error,
            "definition": json.loads(gojson.encode(masked(self.definition))),
        }


class Applier:
    """Sends workloads to the cluster one by one with `submit`, and then waits for them to run."""

    def __init__(
        self,
        client: Client,
        status: Status,
        *,
        dry_run: bool = False,
        quiet: bool = False,
        timeout_s: float | None = None,
    ) -> None:
        self._client = client
        self._status = status
        self._dry_run = dry_run
        self._quiet = quiet
        self._timeout_s = timeout_s
        self._resolver = ClusterResolver(
            client, status, dry_run=dry_run, before_find=self._await_uploader
        )
        self.submissions: list[Submission] = []

    def submit(self, workload: Workload) -> None:
        name, kind = workload.name, "task" if workload.is_task else "lrp"
        earlier_targets = len(self._resolver.upload_targets)
        rows = {row.kind: row for row in self._client.get("workloads", into=list[Row], guid=name)}
        if rows and kind not in rows:
            other = "an LRP" if workload.is_task else "a task"
            raise RepError(f'{workload.origin}: "{name}" is {other} now; `rep rm {name}` first')
        definition = definition_of(workload, self._resolver)
        if rows and not workload.is_task and "instances" not in workload.given:
            # A file that gives no count must not undo `rep scale`.
            definition = replace(definition, instances=rows["lrp"].instances)
        after_event = waiting.last_event(self._client, name)
        try:
            applied = self._client.call(
                "PUT",
                f"{kind}s",
                name,
                into=Applied,
                body=definition,
                dry_run=self._dry_run,
                numbered=True,
            )
        except APIError as error:
            raise RepError(f"{workload.origin or name}: {error}") from error
        submission = Submission(
            name=name,
            kind=kind,
            definition=definition,
            applied=applied,
            after_event=after_event,
            uploads=self._resolver.upload_targets[earlier_targets:],
            port_advice=self._port_advice(workload, definition),
        )
        self.submissions.append(submission)
        summary = self._summary(submission)
        has_failed = "task" in rows and rows["task"].status in ("failed", "cancelled")
        if has_failed and applied.outcome == "unchanged":
            summary += ", so it is not run again"
        self._say(name, summary, *_described(applied.changes))
        for problem in unserved(definition) if isinstance(definition, DesiredLRP) else ():
            notice(one_line(f"{name}: {problem}"))

    def wait(self, *, tasks_to_end: bool) -> None:
        """Waits for every workload. A failure is kept in its `error`, and the rest go on."""
        needed = {name for each in self.submissions for name in depends_on(each.definition)}
        for submission in self.submissions:
            if submission.row is None:
                try:
                    self._wait_for(submission, to_end=tasks_to_end or submission.name in needed)
                except waiting.NotRunningError as error:
                    submission.error = str(error)
        for submission in self.submissions[:-1]:  # Waiting for the later ones has taken time.
            if submission.error and self._runs_now(submission):
                submission.error += f"\nSince then, {submission.name} has come to run."

    def _runs_now(self, submission: Submission) -> bool:
        rows = self._client.get("workloads", into=list[Row], guid=submission.name, kind="lrp")
        return any(row.status == "running" and not row.fallback for row in rows)

    def _port_advice(self, workload: Workload, definition: Task | DesiredLRP) -> str:
        """Explains a check that is a command, or whose port only the image's own command opens."""
        short = workload.short
        if not (isinstance(short, ShortLRP) and isinstance(definition, DesiredLRP)):
            return ""
        if not isinstance(short.check, str):
            return (
                f"{workload.name} counts as running once its check's command exits with 0; "
                f"`rep logs --verbose {workload.name}` shows what that prints. "
            )
        is_implied = short.ports is None and not short.check and definition.ports
        if not (is_implied and (short.command or short.entrypoint or "action" in workload.given)):
            return ""
        if not definition.rootfs.startswith("docker:"):
            return ""
        login = definition.image_username, definition.image_password
        if (port := definition.ports[0]) not in self._resolver.image(
            definition.rootfs, *login
        ).ports:
            return ""
        return (
            f"Port {port} is checked because the image has EXPOSE {port}, but {workload.name} has "
            "a command of its own. If that opens no port, write `ports: []`. "
        )

    def _wait_for(self, submission: Submission, *, to_end: bool) -> None:
        client, status, timeout_s = self._client, self._status, self._timeout_s
        if submission.kind == "task":
            row = waiting.await_task(
                client, submission.name, status, to_end=to_end, timeout_s=timeout_s
            )
        else:
            row = waiting.await_lrp(
                client,
                submission.name,
                status,
                after_event=submission.after_event,
                timeout_s=timeout_s,
                port_advice=submission.port_advice,
            )
            waiting.require_served(client, submission.name, submission.applied.version)
        submission.row = row
        self._say(submission.name, paint(one_line(waiting.outcome(row)), "green"))

    def _await_uploader(self, blob: str) -> None:
        """Waits for any task already sent that uploads `blob`, which a later workload needs."""
        for submission in self.submissions:
            if (
                blob in submission.uploads
                and submission.kind == "task"
                and not (self._dry_run or submission.row)
            ):
                self._wait_for(submission, to_end=True)

    def _summary(self, submission: Submission) -> str:
        match submission.applied.outcome, submission.kind:
            case "unchanged", _:
                return "unchanged"
            case "replaced", "task":
                return "changed, and would run again" if self._dry_run else "changed; running again"
            case "replaced", _:
                doing = "would replace" if self._dry_run else "replacing"
                return f"changed; {doing} its instances{_downtime(submission.definition)}"
            case outcome, _:
                return f"would be {outcome}" if self._dry_run else outcome

    def _say(self, name: str, text: str, *details: str) -> None:
        self._status.clear()
        if not self._quiet:
            click.echo("\n  ".join((f"{name}: {text}", *details)))


def _downtime(definition: Task | DesiredLRP) -> str:
    """Says why an LRP's old instances stop before the new ones start, if they do."""
    if writes_alone(definition):
        return ", with downtime, as it writes a volume"
    if stored_rules(definition).host_ports:
        return ", with downtime, as it has a fixed host port"
    return ""


def _described(changes: tuple[Change, ...]) -> list[str]:
    """The lines that list the changes, without repeats and cut to a readable number."""
    lines = list(dict.fromkeys(filter(None, map(_describe, changes))))
    if (more := len(lines) - _CHANGES_SHOWN) > 0:
        lines[_CHANGES_SHOWN:] = [f"and {more} more; --json lists them all"]
    return [one_line(line) for line in lines]


def _describe(change: Change) -> str:
    before, after = change.before, change.after
    if all(
        isinstance(each, str) and each.startswith(BLOB_URL + "tree-") for each in (before, after)
    ):
        return "local files: changed"
    if change.field.endswith("cache_key") and str(after).startswith("tree-"):
        return "local files: changed"
    if change.field.endswith("cache_key"):
        return f"the content of {change.field.removesuffix('.cache_key')}: changed"
    if change.field.endswith(DEPENDS_ON_PROPERTY):
        return f"depends_on: {_value(before)} -> {_value(after)}"
    if change.field == "image_id":
        return f"image: {str(before)[:19]} -> {str(after)[:19]}"
    if _MAY_BE_SECRET.intersection(change.field.replace("[", ".").split(".")):
        verb = "added" if before is None else "removed" if after is None else "changed"
        return f"{change.field}: {verb}"  # A value may be a secret.
    return f"{change.field}: {_value(before)} -> {_value(after)}"


def _value(value: object) -> str:
    text = "none" if value is None else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _VALUE_LENGTH else text[: _VALUE_LENGTH - 3] + "..."
