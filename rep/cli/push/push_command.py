"""`rep push`"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rep.base.errors import RepError
from rep.cli.options import api_option, detach_option, timeout_option
from rep.cli.push.options import base_url_option
from rep.cli.terminal import notice

if TYPE_CHECKING:
    from rep.web.client import Client

_PATH = click.Path(readable=False, path_type=Path)
_WEB_FLAGS = ("command", "memory", "disk_quota", "instances", "health_check_type")


def _size(_ctx: click.Context, _param: click.Parameter, text: str | None) -> str | None:
    if text is not None:
        from rep.workloads.push.attributes import megabytes

        try:
            megabytes(text)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None
    return text


@click.command()
@click.argument("name", default="")
@click.option("--manifest", "-f", type=_PATH, help="The manifest.  [default: ./manifest.yml]")
@click.option("--no-manifest", is_flag=True, help="Ignore ./manifest.yml.")
@click.option("--var", multiple=True, metavar="NAME=VALUE", help="Fill in ((NAME)).")
@click.option("--vars-file", multiple=True, type=_PATH, help="Read such values from YAML.")
@click.option(
    "--services",
    type=_PATH,
    help="The file of services' credentials.  [default: services.yml, beside the manifest]",
)
@click.option(
    "--path",
    "-p",
    default="",
    type=click.Path(readable=False),
    help="The app's directory, zip, jar or war.  [default: the manifest's directory]",
)
@click.option(
    "--buildpack",
    "-b",
    "buildpacks",
    multiple=True,
    metavar="BUILDPACK",
    help="A name, a path, a zip's URL or a git URL. Repeat it for several.  [default: detect]",
)
@click.option("--docker-image", "-o", default="", metavar="IMAGE", help="Run this image instead.")
@click.option(
    "--start-command", "-c", "command", metavar="COMMAND", help="The web process's command."
)
@click.option("--instances", "-i", type=click.IntRange(0), metavar="N", help="Its instances.")
@click.option("--memory", "-m", metavar="SIZE", callback=_size, help="Its memory.  [default: 1G]")
@click.option(
    "--disk", "-k", "disk_quota", metavar="SIZE", callback=_size, help="Its disk.  [default: 1G]"
)
@click.option(
    "--health-check-type",
    "-u",
    type=click.Choice(["port", "http", "process"]),
    help="Its health check.  [default: port]",
)
@click.option("--no-route", is_flag=True, help="Give the app no route.")
@click.option(
    "--stack", "-s", default="", metavar="STACK", help="The stack.  [default: cflinuxfs4]"
)
@click.option(
    "--stack-image",
    default="",
    metavar="IMAGE",
    envvar="REP_STACK_IMAGE",
    help="The image that stands for the stack. The app keeps it.  "
    "[default: $REP_STACK_IMAGE or cloudfoundry/STACK]",
)
@base_url_option
@click.option(
    "--restage",
    is_flag=True,
    help="Stage the app even if it has not changed, or pull its image again.",
)
@detach_option
@timeout_option
@api_option
def push(client: "Client", name: str, **given: Any) -> None:
    """Stage a Cloud Foundry app with buildpacks, and run it.

    Like `cf push`, it pushes the applications in ./manifest.yml, or only NAME. With no manifest it
    pushes this directory as NAME. Flags win over the manifest. The app keeps -b, -c, -k, -m, -s and
    -u for its next push; `-b default` and `-c default` undo those two.

    \b
      rep push
      rep push hello -b python_buildpack -m 256M -c 'python app.py'

    The app answers at http://NAME.localhost:8889. If staging fails or the new version crashes, the
    running one stays up. `rep logs NAME`, `rep exec NAME`, `rep run --app NAME -- COMMAND`,
    `rep rollback NAME` and `rep rm NAME` go on from there.
    """
    from rep.cli.push.pushing import Options, Pusher
    from rep.cli.status import Status
    from rep.cli.waiting import interruptible
    from rep.workloads.push.manifest import Flags, find_manifest, read_apps
    from rep.workloads.push.placeholders import read_variables
    from rep.workloads.push.services import DEFAULT_FILE, Services

    if given["no_manifest"] and given["manifest"]:
        raise click.UsageError("--no-manifest cannot be given with --manifest")
    path = None if given["no_manifest"] else find_manifest(given["manifest"])
    flags = Flags(
        **{key: given[key] for key in ("path", "buildpacks", "stack", "docker_image", "no_route")},
        web={key: given[key] for key in _WEB_FLAGS if given[key] is not None},
    )
    variables = read_variables(given["vars_file"], given["var"])
    manifest = read_apps(path, name=name, flags=flags, variables=variables)
    for remark in manifest.ignored:
        notice(f"{path}: {remark}")
    services = given["services"]
    if not services and manifest.has_services and path:
        services = path.with_name(DEFAULT_FILE)
    credentials = Services(services, must_exist=bool(given["services"]))
    secrets = [credentials.secrets_of(app) for app in manifest.apps]
    options = Options(
        unpacked=frozenset(
            each.resolve() for each in (path, services, *given["vars_file"]) if each
        ),
        **{
            key: given[key] for key in ("stack_image", "base_url", "restage", "detach", "timeout_s")
        },
    )
    with interruptible("What was pushed goes on; see `rep ps`."), Status() as status:
        pushers = [
            Pusher(client, status, app, its_secrets, options)
            for app, its_secrets in zip(manifest.apps, secrets, strict=True)
        ]
        for done, pusher in enumerate(pushers, 1):
            try:
                pusher.push()
            except RepError as error:
                if rest := ", ".join(app.name for app in manifest.apps[done:]):
                    raise RepError(f"{error}\nNot pushed: {rest}") from error
                raise
