"""The command line. Commands import their machinery when they run, to keep `--help` quick."""

import re
from typing import Any

import click

from rep import __version__
from rep.base.errors import RepError
from rep.base.text import printable
from rep.cli.clean import clean
from rep.cli.demo import demo
from rep.cli.doctor import doctor
from rep.cli.lager import lager
from rep.cli.serve import serve

_GO_FLAG = re.compile(r"^--?(config|zone)(?==|$)")


class _Commands(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Diego's own command line, `rep -config FILE [-zone Z]`, means `rep serve`."""
        if args and _GO_FLAG.match(args[0]):
            args = ["serve", *(_GO_FLAG.sub(r"--\1", arg) for arg in args)]
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except RepError as error:
            raise click.ClickException(printable(str(error))) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="rep")
def main() -> None:
    """Cloud Foundry Diego's cell agent, on Docker. Try `rep demo` first.

    To join a real Diego, start it as the stock cell: rep -config FILE [-zone ZONE]
    """


main.add_command(clean)
main.add_command(demo)
main.add_command(doctor)
main.add_command(lager)
main.add_command(serve)
