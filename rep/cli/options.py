"""The options, argument parsing and tab completion that several commands share."""

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

from rep.base.errors import RepError
from rep.cli.terminal import notice

if TYPE_CHECKING:
    from rep.web.client import Client

DEFAULT_API = "http://127.0.0.1:8889"

Completer = Callable[[click.Context, click.Parameter, str], list[str]]

_COMPLETION_TIMEOUT_S = 1.0


def _client(ctx: click.Context, _param: click.Parameter, url: str) -> "Client":
    from rep.web.client import Client

    if ctx.get_parameter_source("client") is not click.core.ParameterSource.COMMANDLINE:
        url = ctx.meta.get("api", url)  # As in `rep blobs --api URL get`.
    try:
        ctx.meta["api"] = url
        return Client(url.strip(), warn=notice)
    except ValueError:
        raise click.BadParameter(f"{url!r} is not a URL such as {DEFAULT_API}") from None


api_option = click.option(
    "--api",
    "client",
    metavar="URL",
    envvar="REP_API",
    default=DEFAULT_API,
    callback=_client,
    help=f"The cluster's URL.  [default: $REP_API or {DEFAULT_API}]",
)
"""Adds `--api`, and passes the command a `client` for that URL."""

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")

detach_option = click.option("--detach", "-d", is_flag=True, help="Return without waiting.")

listen_tls_option = click.option(
    "--listen-tls",
    metavar="HOST:PORT",
    help="Where --tls listens.  [default: the port after --listen's]",
)

env_option = click.option(
    "--env",
    "-e",
    multiple=True,
    metavar="NAME[=VALUE]",
    help="Set an environment variable. With no value, pass on your own.",
)


def _seconds(_ctx: click.Context, _param: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    from rep.workloads.notations import milliseconds

    try:
        return milliseconds(text) / 1000
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


timeout_option = click.option(
    "--timeout",
    "timeout_s",
    metavar="DURATION",
    callback=_seconds,
    help="Stop waiting, and fail, after this long, as in 90s.",
)

limit_option = click.option(
    "--limit",
    type=click.IntRange(min=0),
    metavar="N",
    help="Show at most this many rows; 0 for all.  [default: 100 on a terminal, else all]",
)


def _completer(path: str, key: str, **query: object) -> Completer:
    """Makes a tab completer that offers the `key` of each row at `/api/PATH`."""

    def complete(ctx: click.Context, _param: click.Parameter, start: str) -> list[str]:
        client: Client | None = ctx.params.get("client")
        if client is None:
            return []
        client.timeout_s = _COMPLETION_TIMEOUT_S
        try:
            rows = client.get(path, into=list[dict[str, Any]], q=start or None, **query)
        except RepError:
            return []
        names = (str(row.get(key)) for row in rows)
        return [name for name in names if name.startswith(start) and name.isprintable()]

    return complete


complete_workloads = _completer("workloads", "guid", limit=2000)
complete_lrps = _completer("workloads", "guid", kind="lrp", limit=2000)
complete_cells = _completer("cells", "cell_id", brief=True)
complete_blobs = _completer("blobs", "name")
complete_volumes = _completer("volumes", "name")


def split_instance(name: str) -> tuple[str, int | None]:
    """Splits `web/2` into the name and the instance's index, which is None for plain `web`."""
    guid, slash, index = name.partition("/")
    if slash and not (index.isascii() and index.isdigit() and len(index) < 10):
        raise click.UsageError(f"{name!r} is not NAME or NAME/INDEX, such as web/0")
    return guid, int(index) if slash else None


def variables(texts: Sequence[str]) -> list[str]:
    """Makes each `--env` a `NAME=VALUE`. A bare name takes its value from this process."""
    if unset := [text for text in texts if "=" not in text and text not in os.environ]:
        raise click.UsageError(f"--env: you have no variable {unset[0]!r}; write NAME=VALUE")
    return [text if "=" in text else f"{text}={os.environ[text]}" for text in texts]
