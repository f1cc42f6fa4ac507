"""`rep import`"""

import textwrap

import click

from rep.base.text import printable


@click.command("import")
@click.argument("files", nargs=-1, type=click.Path(readable=False))
def import_(files: tuple[str, ...]) -> None:
    """Print a Compose project as a rep.yml.

    FILES are Compose files, of which later ones override, or one directory. The default is this
    directory. Save the result beside the first file, since its paths start there:

    \b
      rep import compose.yml > rep.yml

    Each key that does not carry over as it is gets a note on stderr. Compose does the reading, so
    `docker compose` or `docker-compose` must be installed. No cluster is needed.
    """
    from rep.workloads.compose.reading import read_project
    from rep.workloads.compose.translation import translate

    text, notes = translate(read_project(files))
    click.echo(text.encode(), nl=False)  # UTF-8, whatever the locale.
    if notes.keys_by_remark:
        click.echo("\nWhat does not carry over as it is:", err=True)
    for remark, keys in notes.keys_by_remark.items():
        lines = textwrap.wrap(", ".join(keys), 96, break_long_words=False, break_on_hyphens=False)
        click.echo(printable("  " + "\n  ".join(lines) + f"\n      {remark}"), err=True)
