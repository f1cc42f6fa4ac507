"""`rep blobs`"""

import os
from pathlib import Path
from typing import IO, TYPE_CHECKING

import click

from rep.base.errors import RepError
from rep.cli.options import api_option, complete_blobs, json_option
from rep.cli.terminal import hint, write_bytes

if TYPE_CHECKING:
    from rep.web.client import Client, Reply


@click.group(invoke_without_command=True)
@click.option(
    "--all", "-a", "everything", is_flag=True, help="Also list the local files that rep has sent."
)
@json_option
@api_option
@click.pass_context
def blobs(ctx: click.Context, client: "Client", everything: bool, as_json: bool) -> None:
    """List, fetch and store blobs: the files that the cluster keeps.

    Workloads upload and download them. With no COMMAND, it lists them.
    """
    if ctx.invoked_subcommand:
        return
    import msgspec

    from rep.cli.table import age, print_json, print_table, size
    from rep.model.api import Blob

    found = client.get("blobs", into=list[Blob])
    found = [blob for blob in found if everything or not blob.name.startswith("tree-")]
    if as_json:
        print_json(msgspec.json.encode(found))
    else:
        rows = ((blob.name, size(blob.size), age(blob.modified_at)) for blob in found)
        print_table(("NAME", "SIZE", "AGE"), rows)


@blobs.command()
@click.argument("name", shell_complete=complete_blobs)
@click.option(
    "--output",
    "-o",
    type=click.Path(readable=False, allow_dash=True),
    help="The file to write or replace, or - for stdout.  [default: a new file, ./NAME]",
)
@api_option
def get(client: "Client", name: str, output: str | None) -> None:
    """Save a blob to a local file."""
    from rep.cli.table import size

    with client.stream("GET", "blobs", name or " ", endless=False) as reply:
        reply.response()
        if output == "-":
            for chunk in reply.chunks():
                write_bytes(chunk)
            return
        path = Path(output or name)
        try:
            path = path / name if output and path.is_dir() else path
            if output is None and os.path.lexists(path):
                raise RepError(f"{path} exists; to replace it, add --output {path}")
            hint(f"Wrote {path} ({size(_save(reply, path))}).")
        except OSError as error:
            raise RepError(f"cannot write {path}: {error.strerror}") from error


@blobs.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--name", metavar="NAME", help="The blob's name.  [default: the file's name]")
@api_option
def put(client: "Client", file: Path, name: str | None) -> None:
    """Store a file, for workloads to download as blob:NAME."""
    from rep.cli.status import Status
    from rep.model.api import Blob
    from rep.web.client import Upload

    try:
        with file.open("rb") as source, Status() as status:
            body = Upload(source, status.transfer(f"Sending {file}"))
            blob = client.call("PUT", "blobs", name or file.name, into=Blob, body=body)
    except OSError as error:
        raise RepError(f"cannot read {file}: {error.strerror or error}") from error
    click.echo(f"blob:{blob.name}")


@blobs.command()
@click.argument("names", nargs=-1, required=True, shell_complete=complete_blobs)
@api_option
def rm(client: "Client", names: tuple[str, ...]) -> None:
    """Remove blobs."""
    for name in names:
        client.send("DELETE", "blobs", name or " ")
        click.echo(f"{name}: removed")


def _save(reply: "Reply", path: Path) -> int:
    """Writes a reply to `path`, all or nothing, and returns its size.

    A pipe or a device must not be replaced, so it is written to directly.
    """
    if path.exists() and not path.is_file():
        with path.open("wb") as file:
            return _copy(reply, file, path)
    path = path.resolve()
    partial = path.with_name(f".rep-{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            size_bytes = _copy(reply, file, path)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    return size_bytes


def _copy(reply: "Reply", file: IO[bytes], path: Path) -> int:
    from rep.cli.status import Status

    done, total = 0, reply.response().length or 0
    with Status() as status:
        progress = status.transfer(f"Fetching {path.name}")
        for chunk in reply.chunks():
            done += file.write(chunk)
            progress(done, total)
    return done
