"""`rep apply`"""

from typing import TYPE_CHECKING

import click

from rep.base.errors import RepError
from rep.cli.options import api_option, detach_option, json_option, timeout_option

if TYPE_CHECKING:
    from rep.web.client import Client


@click.command()
@click.argument("files", nargs=-1, type=click.Path(readable=False, allow_dash=True))
@click.option("--file", "-f", "more", multiple=True, type=click.Path(readable=False), hidden=True)
@click.option("--dry-run", is_flag=True, help="Show what would change, and change nothing.")
@click.option("--wait", is_flag=True, help="Wait for tasks to finish, not only to start.")
@click.option(
    "--pull", is_flag=True, help="Pull each image again, also those that builds start from."
)
@click.option("--watch", is_flag=True, help="Apply again whenever a file changes, until Ctrl-C.")
@detach_option
@timeout_option
@json_option
@api_option
def apply(
    client: "Client",
    files: tuple[str, ...],
    more: tuple[str, ...],
    dry_run: bool,
    wait: bool,
    pull: bool,
    watch: bool,
    detach: bool,
    timeout_s: float | None,
    as_json: bool,
) -> None:
    """Start or update the workloads in a file.

    FILES are in YAML, TOML or JSON. The default is ./rep.yml, and - is stdin. Every key is
    optional, but a workload needs a command, an image or a build:

    \b
      name: web                  # default: the file's name
      kind: lrp                  # kept running; or task, which runs once
      image: python:3.13         # default: the cluster's first stack
      command: python app.py     # default: the image's
      dir: .                     # copied in, except what .repignore lists
      env: {MODE: dev}
      memory: 256M
      instances: 2
      ports: [8080]              # the first answers at http://web.localhost:8889
      check: /health             # health check; default: connect to that port
      placement: {require: host.disk=ssd}

    `build: DIR` builds the image from the Dockerfile there.

    Other keys are stack, platform, entrypoint, workdir, user, disk, route, start_timeout,
    volumes, env_file, secrets, depends_on and internal_routes, and for a task timeout and uploads.
    Diego's own keys work too, as its client cfdot prints them.

    A change replaces instances with no downtime, and `rep rollback` takes it back. Exits 1 if a
    workload does not run.
    """
    import msgspec

    from rep.cli.applying import Applier
    from rep.cli.building import Builder
    from rep.cli.ordering import in_order
    from rep.cli.status import Status
    from rep.cli.table import print_json
    from rep.cli.waiting import interruptible
    from rep.workloads.definition import check_workloads
    from rep.workloads.volumes import has_host_path
    from rep.workloads.workload import Workload, read_workloads

    def submit(workloads: list[Workload], status: Status) -> None:
        if len(workloads) > 1 and not dry_run:  # Only the cluster knows which paths it allows.
            trial = Applier(client, status, dry_run=True, quiet=True)
            for workload in filter(has_host_path, workloads):
                trial.submit(workload)
        applier = Applier(client, status, dry_run=dry_run, quiet=as_json, timeout_s=timeout_s)
        for workload in workloads:
            applier.submit(workload)
        if not (detach or dry_run):
            applier.wait(tasks_to_end=wait)
        if as_json:
            print_json(msgspec.json.encode([each.document() for each in applier.submissions]))
        if errors := [each.error for each in applier.submissions if each.error]:
            raise RepError("\n\n".join(errors))

    arguments = (*files, *more) or (".",)
    goes_on = "What was applied goes on; see `rep ps`."
    if watch:
        from rep.cli import watching

        if "-" in arguments:
            raise click.UsageError("--watch needs files, and cannot read stdin")
        with interruptible(goes_on):
            watching.watch(arguments, client, submit, pull=pull)
    workloads = [each for file in arguments for each in read_workloads(file)]
    check_workloads(workloads)
    workloads = Builder(client, Status()).prepare(in_order(client, workloads), pull=pull)
    with interruptible(goes_on), Status() as status:
        submit(workloads, status)
