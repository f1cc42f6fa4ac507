"""`rep lager generate`"""

import json
from collections.abc import Iterable
from os.path import realpath
from typing import TYPE_CHECKING, BinaryIO, Literal

import click

from rep.base.errors import RepError, did_you_mean
from rep.base.text import printable
from rep.cli.terminal import BadUsageError, notice
from rep.model.years import YEARS

if TYPE_CHECKING:
    from rep.simulation.generate.envelopes import Wrap

VOCABULARIES = click.Choice(YEARS)
VOCABULARY_HELP = "Write the log that Diego wrote in this year.  [default: 2016]"


@click.command()
@click.option(
    "--scenario",
    metavar="NAME|FILE",
    help="What happens: a name from --list, or a scenario of `rep simulate`.  [default: push]",
)
@click.option(
    "--message",
    metavar="NAME",
    help="Pick a scenario that writes this message. Its last parts are enough.",
)
@click.option("--list", "listing", is_flag=True, help="List the scenarios.")
@click.option("--json", "as_json", is_flag=True, help="With --list: JSON, with their messages.")
@click.option("--vocabulary", type=VOCABULARIES, help=VOCABULARY_HELP)
@click.option(
    "--seed",
    type=click.IntRange(min=0),
    metavar="N",
    help="The seed for random choices.  [default: 0, or that of the scenario's file]",
)
@click.option(
    "--time-format",
    type=click.Choice(["unix-epoch", "rfc3339"]),
    help="How timestamps are written.  [default: unix-epoch]",
)
@click.option(
    "--wrap",
    type=click.Choice(["syslog", "bosh", "docker", "kubernetes"]),
    help="Put each line in the envelope of this log collector.",
)
@click.option(
    "--truth",
    type=click.File("wb"),
    help="Write what really happened to each container to this file, as JSON.",
)
@click.option(
    "--output",
    "-o",
    type=click.File("wb"),
    default="-",
    help="The file to write.  [default: stdout]",
)
def generate(
    scenario: str | None,
    message: str | None,
    listing: bool,
    as_json: bool,
    vocabulary: str | None,
    seed: int | None,
    time_format: Literal["unix-epoch", "rfc3339"] | None,
    wrap: "Wrap | None",
    truth: BinaryIO | None,
    output: BinaryIO,
) -> None:
    """Run simulated cells through a scenario, and write their log.

    The same options give the same bytes.
    """
    if [scenario is not None, message is not None, listing].count(True) > 1:
        raise click.UsageError("give only one of --scenario, --message and --list")
    if as_json and not listing:
        raise click.UsageError("--json goes with --list")

    import msgspec

    from rep.config.files import ConfigError
    from rep.simulation.generate import envelopes, logs

    if listing:
        output.write(_listing(as_json=as_json, seed=seed, vocabulary=vocabulary).encode())
        return
    if message is not None:
        scenario, vocabulary = _writing(message, seed=seed, vocabulary=vocabulary)

    def write(cell_id: str, line: bytes) -> None:
        output.write(envelopes.wrap(wrap, cell_id, line) if wrap else line)

    try:
        found = logs.find("push" if scenario is None else scenario, warn=notice)
        source = None if isinstance(found, str) else str(found.path)
        names = {"--output": getattr(output, "name", None), "--truth": getattr(truth, "name", None)}
        _require_distinct({"--scenario": source, **names})
        for file in filter(None, (truth, output)):
            file.flush()  # Opens it, so that a bad path is reported before the work.
        facts = logs.play(found, write, seed=seed, vocabulary=vocabulary, time_format=time_format)
    except ConfigError as error:
        raise BadUsageError(printable(str(error))) from error
    output.flush()
    if truth:
        truth.write(msgspec.json.format(msgspec.json.encode(facts)) + b"\n")
        truth.flush()


def _require_distinct(files: dict[str, str | None]) -> None:
    """Refuses to write one of the options' files over another."""
    options: dict[str, str] = {}
    for option, name in files.items():
        if name and (first := options.setdefault(realpath(name), option)) != option:
            raise click.UsageError(f"{first} and {option} name the same file")


def _listing(*, as_json: bool, seed: int | None, vocabulary: str | None) -> str:
    from rep.simulation.generate.logs import messages_of
    from rep.simulation.generate.scenarios import SCENARIOS

    if not as_json:
        width = max(map(len, SCENARIOS))
        return "".join(f"{name:{width}}  {each.description}\n" for name, each in SCENARIOS.items())
    entries = [
        {
            "name": name,
            "description": each.description,
            "messages": messages_of(name, seed=seed, vocabulary=vocabulary),
        }
        for name, each in SCENARIOS.items()
    ]
    return json.dumps(entries, indent=2) + "\n"


def _writing(message: str, *, seed: int | None, vocabulary: str | None) -> tuple[str, str]:
    """Finds a scenario that writes a message, and the oldest vocabulary if none is given."""
    from rep.lager.check.years import kinds_of
    from rep.simulation.generate.logs import messages_of
    from rep.simulation.generate.scenarios import SCENARIOS

    def among(names: Iterable[str]) -> bool:
        return any(_matches(message, name) for name in names)

    shown = printable(message[:200])
    years = [year for year in YEARS if among(f"rep.{name}" for name, _ in kinds_of(year))]
    if not years:
        actions = {name.rpartition(".")[2] for year in YEARS for name, _ in kinds_of(year)}
        hint = did_you_mean(message[:200].rpartition(".")[2], actions)
        raise BadUsageError(f'--message: "{shown}" is no message of rep\'s log{hint}')
    if vocabulary and vocabulary not in years:
        raise BadUsageError(f'--message: "{shown}" needs --vocabulary {" or ".join(years)}')
    for year in [vocabulary] if vocabulary else years:
        for name in SCENARIOS:
            if among(messages_of(name, seed=seed, vocabulary=year)):
                notice(f"the scenario is {name}, in the vocabulary of {year}")
                return name, year
    raise RepError(f'no scenario writes "{shown}"; `--list --json` shows what each does write')


def _matches(wanted: str, name: str) -> bool:
    """Whether `wanted` is a message or its last parts. A name that ends in `*` is open-ended."""
    if name.endswith("*"):
        return name[:-1].rpartition(".")[2] in wanted
    return f".{name}".endswith(f".{wanted}")
