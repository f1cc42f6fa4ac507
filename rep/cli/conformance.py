"""`rep conformance`"""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, BinaryIO

import click

from rep.base.errors import RepError
from rep.base.text import one_line, printable
from rep.cli.options import json_option, listen_tls_option
from rep.cli.terminal import BadUsageError, hint, notice, paint

if TYPE_CHECKING:
    from rep.conformance.results import Result
    from rep.conformance.trial import Trial
    from rep.model.cluster_config import ClusterConfig
    from rep.server.cluster import Served

_INDENT = " " * 6


def _seconds(_ctx: click.Context, _param: click.Parameter, text: str) -> float:
    from rep.model.config import Seconds

    try:
        return Seconds.parse(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command()
@click.option("--auctioneer", metavar="URL", help="The auctioneer to put on trial.")
@click.option(
    "--only",
    multiple=True,
    metavar="NAME",
    help="Play only these trials, or all that are `required` or `good`. Repeat it, or use commas.",
)
@click.option("--list", "listing", is_flag=True, help="List the trials, and play none.")
@click.option("--strict", is_flag=True, help="Also exit 1 if a trial fails that is only good.")
@json_option
@click.option(
    "--junit",
    type=click.File("wb", lazy=False),
    metavar="FILE",
    help="Also write a JUnit XML report.",
)
@click.option("-v", "--verbose", is_flag=True, help="Show every request of every trial.")
@click.option(
    "--listen",
    metavar="HOST:PORT",
    help="Where the auctioneer finds the BBS and the cells.  [default: 127.0.0.1:8889]",
)
@click.option(
    "--tls",
    is_flag=True,
    default=None,
    help="Also listen with mutual TLS, and serve Locket, as Diego's own auctioneer needs.",
)
@listen_tls_option
@click.option(
    "--listen-locket",
    metavar="HOST:PORT",
    help="Where --tls serves Locket.  [default: a free port]",
)
@click.option("--state-dir", metavar="DIR", help="Where the certificates are kept between runs.")
@click.option(
    "--wait",
    "wait_s",
    metavar="DURATION",
    default="30s",
    show_default=True,
    callback=_seconds,
    help="How long the auctioneer may take to start listening.",
)
@click.option(
    "--patience",
    "patience_s",
    metavar="DURATION",
    default="3s",
    show_default=True,
    callback=_seconds,
    help="How long it may go without placing anything. Four times that beside a silent cell.",
)
def conformance(
    only: tuple[str, ...],
    listing: bool,
    strict: bool,
    as_json: bool,
    junit: BinaryIO | None,
    verbose: bool,
    wait_s: float,
    patience_s: float,
    **flags: object,
) -> None:
    """Test an auctioneer against well and hostile cells.

    Starts simulated fleets, plays the BBS's part in each trial, and judges the requests that reach
    the cells. Point your auctioneer at --listen, as you would at `rep up`.

    Exits 1 if a trial fails that Diego requires. One that is only good counts with --strict.
    """
    import asyncio

    import msgspec

    from rep.cli.table import print_json
    from rep.config.files import ConfigError
    from rep.conformance import results
    from rep.conformance.bench import bench_config
    from rep.conformance.trials import UnknownTrialError, select

    try:
        trials = select([name.strip() for names in only for name in names.split(",")])
        if listing:
            _list(trials, as_json=as_json)
            return
        if flags["auctioneer"] is None:
            raise click.UsageError("name the auctioneer, as in --auctioneer http://127.0.0.1:9016")
        given = {key: value for key, value in flags.items() if value is not None}
        config = bench_config(trials, given, notice)
    except (ConfigError, UnknownTrialError) as error:
        raise BadUsageError(printable(str(error))) from error
    report = None if as_json else _Report(trials, strict=strict, verbose=verbose)
    try:
        found = asyncio.run(_play(config, trials, report, wait_s=wait_s, patience_s=patience_s))
    except RepError as error:
        if junit:  # Opening it has emptied it, and CI cannot read an empty report.
            reason = one_line(str(error))
            junit.write(results.as_junit([each.unplayed(reason) for each in trials], strict=True))
            junit.flush()
        raise
    passed = not any(each.spoils_verdict(strict=strict) for each in found)
    if junit:
        junit.write(results.as_junit(found, strict=strict))
        junit.flush()
    if report:
        report.verdict(found, passed=passed)
    else:
        print_json(msgspec.json.encode({"passed": passed, "trials": found}))
    raise click.exceptions.Exit(0 if passed else 1)


def _list(trials: Sequence["Trial"], *, as_json: bool) -> None:
    import msgspec

    from rep.cli.table import print_json, print_table

    rows = [{"name": t.name, "level": t.level, "summary": t.summary} for t in trials]
    if as_json:
        print_json(msgspec.json.encode(rows))
    else:
        print_table(["TRIAL", "LEVEL", "PASSES IF"], [list(row.values()) for row in rows])


async def _play(
    config: "ClusterConfig",
    trials: Sequence["Trial"],
    report: "_Report | None",
    *,
    wait_s: float,
    patience_s: float,
) -> list["Result"]:
    import asyncio

    from rep.agent.shutdown import Shutdown
    from rep.conformance.bench import open_bench

    found = []
    async with open_bench(config, shutdown=Shutdown(), warn=notice) as bench:
        await asyncio.to_thread(_say_where, bench.served)
        caller = bench.caller(config.auctioneer)
        await caller.wait_until_listening(wait_s)
        async for result in bench.play_all(trials, caller, patience_s):
            found.append(result)
            if report:
                await asyncio.to_thread(report.trial, result)
    return found


def _say_where(served: "Served") -> None:
    from rep.model.urls import without_credentials

    hint(f"The BBS and the cells are at {served.url}")
    for key, value in served.cfdot_env.items():
        hint(f"  {key}={value}")
    if served.auctioneer_config:
        hint(f"For Diego's own: auctioneer -config {served.auctioneer_config}")
    hint(f"Calling the auctioneer at {without_credentials(served.cluster.config.auctioneer)}")


class _Report:
    """Prints each trial as it ends, and then the verdict."""

    def __init__(self, trials: Sequence["Trial"], *, strict: bool, verbose: bool) -> None:
        self._width = max(len(each.name) for each in trials)
        self._strict = strict
        self._verbose = verbose
        self._level = ""

    def trial(self, result: "Result") -> None:
        if result.level != self._level:
            self._level = result.level
            heading = "Required by Diego" if result.level == "required" else "Good, not required"
            click.echo("\n" + click.style(heading, bold=True))
        failed = paint("FAIL", "red") if result.spoils_verdict(strict=self._strict) else None
        word = {
            "passed": paint("pass", "green"),
            "failed": failed or paint("fail", "yellow"),
            "skipped": paint("skip", dim=True),
        }[result.outcome]
        click.echo(f"{word}  {result.name:<{self._width}}  {result.summary}")
        lines = result.explanation() if result.outcome == "failed" else []
        if self._verbose:
            lines = [*lines[:1], *map(str, result.requests)]
        for line in lines:
            click.echo(_INDENT + one_line(line))

    def verdict(self, results: Sequence["Result"], *, passed: bool) -> None:
        played = Counter(each.level for each in results)
        won = Counter(each.level for each in results if each.outcome == "passed")
        tally = " and ".join(f"{won[level]} of {played[level]} {level}" for level in played)
        word = paint("PASSED", "green") if passed else paint("FAILED", "red")
        click.echo(f"\n{word}: {tally} trials passed.")
        if skipped := [each for each in results if each.outcome == "skipped"]:
            click.echo(f"{len(skipped)} were skipped: {skipped[0].reason}.")
