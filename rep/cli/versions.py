"""`rep history` and `rep rollback`"""

from typing import TYPE_CHECKING

import click

from rep.base.errors import RepError
from rep.base.text import one_line
from rep.cli.options import (
    api_option,
    complete_workloads,
    detach_option,
    json_option,
    timeout_option,
)
from rep.cli.terminal import paint

if TYPE_CHECKING:
    from rep.model.versions import Version
    from rep.web.client import Client

_COLORS = {
    "current": "green",
    "serving": "green",
    "starting": "yellow",
    "waiting": "yellow",
    "failed": "red",
}


@click.command()
@click.argument("name", shell_complete=complete_workloads)
@json_option
@api_option
def history(client: "Client", name: str, as_json: bool) -> None:
    """List a workload's versions, newest first.

    Each `rep apply` that changes something makes one, and the last ten are kept.
    """
    from rep.cli.table import Painted, age, print_json, print_table
    from rep.model.versions import Version

    data = client.send("GET", "versions", client.workload(name).guid)
    if as_json:
        print_json(data)
        return
    rows = (
        (
            each.number,
            Painted(each.state, _COLORS.get(each.state)),
            age(each.applied_at),
            _image(each),
            _detail(each),
        )
        for each in client.decode(data, list[Version])
    )
    print_table(("VERSION", "STATE", "AGE", "IMAGE", "DETAIL"), rows)


@click.command()
@click.argument("name", shell_complete=complete_workloads)
@click.argument("version", required=False, type=click.IntRange(min=1, max=10**9))
@detach_option
@timeout_option
@json_option
@api_option
def rollback(
    client: "Client",
    name: str,
    version: int | None,
    detach: bool,
    timeout_s: float | None,
    as_json: bool,
) -> None:
    """Go back to an earlier version, with no downtime.

    The default VERSION is the last that ran well. It comes back with its own image and files, as
    a new version. An LRP keeps its number of instances, and a task runs again.
    """
    import msgspec

    from rep.cli import waiting
    from rep.cli.status import Status
    from rep.cli.table import print_json
    from rep.model.api import Applied

    before, after_event = client.workload(name), waiting.last_event(client, name)
    kind, others = before.kind, None
    if before.app == name:
        from rep.cli.push.processes import OtherProcesses

        others = OtherProcesses(client, name)
    applied = client.call("POST", "versions", name, "rollback", into=Applied, to=version)
    if not as_json and applied.outcome == "unchanged":
        click.echo(f"{name}: unchanged; it has the definition of version {applied.rollback_of}")
    elif not as_json:
        click.echo(f"{name}: back to version {applied.rollback_of}, as version {applied.version}")
    row, error = None, ""
    if not detach:
        with waiting.interruptible("It goes on; see `rep ps`."), Status() as status:
            try:
                row = waiting.await_workload(client, name, kind, status, after_event, timeout_s)
                waiting.require_served(client, name, applied.version)
                if others:
                    others.wait(status, timeout_s)
            except waiting.NotRunningError as failure:
                error = str(failure)
    if as_json:
        outcome = {"status": row.status if row else None, "error": error}
        print_json(msgspec.json.encode({"name": name, **msgspec.to_builtins(applied), **outcome}))
    elif row:
        click.echo(f"{name}: {paint(one_line(waiting.outcome(row)), 'green')}")
    if error:
        raise RepError(error)


def _image(version: "Version") -> str:
    from rep.model.rootfs import DockerImage, RootFSError, parse_rootfs

    name = version.rootfs.removeprefix("preloaded:")
    try:
        if isinstance(image := parse_rootfs(version.rootfs, default_stack=""), DockerImage):
            name = image.reference
    except RootFSError:
        pass
    return f"{name} {version.image_id.removeprefix('sha256:')[:12]}".strip()


def _detail(version: "Version") -> str:
    what = f"changed {', '.join(version.changes)}" if version.changes else "created"
    if version.rollback_of:
        what = f"back to version {version.rollback_of}"
    return f"{what}; {version.reason}" if version.reason else what
