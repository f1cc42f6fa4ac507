"""`rep simulate`"""

import gc
import shlex
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rep.base.errors import RepError
from rep.base.text import printable
from rep.cli.terminal import BadUsageError, notice

if TYPE_CHECKING:
    from rep.model.cluster_config import ClusterConfig
    from rep.model.placement_settings import PlacementSettings
    from rep.simulation.files import Plan
    from rep.simulation.outside.auctions import PacedAuctioneer
    from rep.simulation.report import Run

MAX_PLACEMENTS = 4
_ALARMS_SHOWN = 5


@click.command()
@click.argument("scenario")
@click.option(
    "--placement",
    "placements",
    multiple=True,
    metavar="NAME|FILE",
    help="How to place work: spread, bin-pack, or a file of placement settings. "
    "Repeat it to compare several.",
)
@click.option(
    "--snapshot",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Play the scenario on a real fleet, rebuilt from cfdot's output in this directory.",
)
@click.option(
    "--require",
    "required",
    multiple=True,
    metavar="CONDITION",
    help="Exit with 1 unless this holds, as in 'unplaced=0' or 'downtime<=30s'. Can be repeated.",
)
@click.option(
    "--seed",
    type=click.IntRange(0, 2**63 - 1),
    metavar="N",
    help="Use this random seed instead of the scenario's.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the whole report as JSON.")
@click.option(
    "--html",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write the report to this file, as a self-contained page with plots.",
)
@click.option(
    "--log-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Save the logs of the cells and the scheduler in this directory.",
)
@click.option(
    "--print",
    "as_source",
    is_flag=True,
    help="Print the scenario's file, to copy and edit, instead of running it.",
)
@click.option(
    "--auctioneer",
    metavar="URL",
    help="Have the scheduler at this URL place the work. Add --placement to compare it.",
)
@click.option(
    "--listen",
    metavar="HOST:PORT",
    help="Where that scheduler finds the BBS and the cells.  [default: 127.0.0.1:8889]",
)
@click.option(
    "--tls",
    is_flag=True,
    default=None,
    help="Also listen with mutual TLS, and serve Locket, for Diego's own auctioneer.",
)
@click.option(
    "--state-dir", metavar="DIR", help="Where --tls keeps certificates and auctioneer.json."
)
@click.option(
    "--quiet-time",
    metavar="DURATION",
    help="How long that scheduler must be silent to count as done with work that it has neither "
    "placed nor reported.  [default: 1s]",
)
def simulate(
    scenario: str,
    placements: tuple[str, ...],
    snapshot: Path | None,
    required: tuple[str, ...],
    seed: int | None,
    as_json: bool,
    html: Path | None,
    log_dir: Path | None,
    as_source: bool,
    quiet_time: str | None,
    **outside: object,
) -> None:
    """Simulate a cluster, and report how its work was placed.

    SCENARIO is rolling-upgrade, zone-outage, day, or a file. It runs the real code of the cells
    and the scheduler, with simulated containers and time. With the built-in scheduler, the same
    seed always gives the same report.
    """
    import dataclasses

    import msgspec
    from rich.console import Console

    from rep.base.collector import infrequent_gc
    from rep.config.files import ConfigError
    from rep.model.urls import without_credentials
    from rep.simulation.files import load_plan
    from rep.simulation.page import page
    from rep.simulation.report import Report
    from rep.simulation.requirements import Requirement, found_text
    from rep.simulation.terminal import show

    try:
        requirements = list(map(Requirement.parse, required))
        listening, quiet_s = _outside_settings(outside, quiet_time)
        with infrequent_gc():
            plan = load_plan(scenario, warn=notice, snapshot=snapshot)
        if as_source:
            click.echo(plan.path.read_bytes(), nl=False)
            return
        if seed is not None:
            plan = dataclasses.replace(
                plan, scenario=msgspec.structs.replace(plan.scenario, seed=seed)
            )
        chosen = _load_placements(placements)
        if listening and len(chosen) == MAX_PLACEMENTS:
            raise click.UsageError(
                f"give at most {MAX_PLACEMENTS - 1} placements with --auctioneer"
            )
        if not (chosen or listening):
            chosen = {"scenario": plan.config.placement}
        if html:
            _check_target(html, [scenario, *placements])
        runs: list[Run] = []

        def next_log_dir() -> Path | None:
            is_alone = len(chosen) == (0 if listening else 1)
            return log_dir if log_dir is None or is_alone else log_dir / str(len(runs) + 1)

        with infrequent_gc():
            if listening:
                name = without_credentials(listening.auctioneer)
                runs.append(_run_outside(plan, name, listening, quiet_s, next_log_dir()))
            for name, settings in chosen.items():
                runs.append(_run(plan, name, settings, next_log_dir()))
    except ConfigError as error:
        raise BadUsageError(printable(str(error))) from error
    if requirements:
        runs = [
            msgspec.structs.replace(run, requirements=[each.check(run) for each in requirements])
            for run in runs
        ]
    report = Report(
        scenario=plan.name,
        description=plan.scenario.description,
        seed=plan.scenario.seed,
        duration_s=float(plan.scenario.duration),
        runs=runs,
    )
    if as_json:
        from rep.base.text import json_printable

        click.echo(json_printable(msgspec.json.encode(report).decode()))
    else:
        show(report, Console(width=None if sys.stdout.isatty() else 120))
    if html:
        try:
            html.write_text(page(report), encoding="utf-8")
        except OSError as error:
            raise RepError(f"--html: cannot write {html}: {error.strerror}") from error
        notice(f"wrote {html}")
    if unmet := [
        f"{run.placement + ': ' if len(runs) > 1 else ''}{each.requirement} is not met: "
        f"it is {found_text(each)}"
        for run in runs
        for each in run.requirements or ()
        if not each.met
    ]:
        raise RepError("\n".join(unmet))


def _outside_settings(
    flags: Mapping[str, object], quiet_time: str | None
) -> tuple["ClusterConfig | None", float]:
    """The flags that go with `--auctioneer`, as `rep up` would read them, and the quiet time."""
    from rep.cluster.settings import load_cluster_config
    from rep.model.config import Seconds

    given = {key: value for key, value in flags.items() if value is not None}
    if "auctioneer" not in given:
        if given or quiet_time:
            flag = next(iter(given), "quiet_time").replace("_", "-")
            raise click.UsageError(f"--{flag} needs --auctioneer")
        return None, 0
    if not str(given["auctioneer"]).lower().startswith(("http://", "https://")):
        raise click.UsageError("--auctioneer must be a URL, such as http://127.0.0.1:9016")
    config = load_cluster_config(
        None, environ={}, flags=given | {"backend": "sim"}, warn=notice, best_backend=lambda: "sim"
    )
    try:
        return config, Seconds.parse(quiet_time or "1s")
    except ValueError as error:
        raise BadUsageError(printable(f"--quiet-time: {error}")) from error


def _run_outside(
    plan: "Plan", name: str, config: "ClusterConfig", quiet_s: float, log_dir: Path | None
) -> "Run":
    from rep.simulation.outside.auctions import PacedAuctioneer
    from rep.simulation.outside.endpoint import open_endpoint

    if any(each.rules for each in (*plan.scenario.apps, *plan.scenario.tasks)):
        notice(f"{name}: an outside auctioneer is not told of the scenario's placement rules")
    with open_endpoint(config) as endpoint:
        lines = [f"waiting for {name}; the BBS and the cells are at {endpoint.url}"]
        if endpoint.tls:
            path = shlex.quote(str(endpoint.tls.auctioneer_config))
            lines.append(f"For Diego's own, run: auctioneer -config {path}")
        endpoint.await_auctioneer(lambda: notice("\n".join(lines)))
        auctioneer = PacedAuctioneer(endpoint, quiet_s=quiet_s)
        run = _run(plan, name, auctioneer, log_dir)
    for caveat in auctioneer.caveats():
        notice(f"{name}: {caveat}")
    return run


def _load_placements(given: Sequence[str]) -> dict[str, "PlacementSettings"]:
    """Loads each `--placement`, keyed by its name, or by its path if two names are the same."""
    from rep.simulation.files import load_placement

    if len(given) > MAX_PLACEMENTS or len(set(given)) < len(given):
        raise click.UsageError(f"give at most {MAX_PLACEMENTS} placements, each once")
    loaded = [load_placement(each) for each in given]
    if len(dict(loaded)) == len(loaded):
        return dict(loaded)
    return {path: settings for path, (_, settings) in zip(given, loaded, strict=True)}


def _check_target(html: Path, inputs: Sequence[str]) -> None:
    """Refuses an `--html` path that has no directory, or that is one of the inputs."""
    if not html.absolute().parent.is_dir():
        raise BadUsageError(printable(f"--html: there is no directory {html.parent}"))
    if html.exists() and any(Path(each).exists() and html.samefile(each) for each in inputs):
        raise BadUsageError(printable(f"--html would overwrite {html}, which is an input"))


def _run(
    plan: "Plan", name: str, placement: "PlacementSettings | PacedAuctioneer", log_dir: Path | None
) -> "Run":
    from rep.cli.status import Status
    from rep.cluster.log_files import LogFiles
    from rep.simulation.logs import Logs
    from rep.simulation.runs import SAMPLES, play, unfinished_faults

    gc.collect()  # An earlier run of a large fleet has left gigabytes.
    with ExitStack() as stack:
        logs = Logs()
        if log_dir:
            try:
                log_dir.mkdir(parents=True, exist_ok=True)
                if any(log_dir.glob("*.log")):
                    raise BadUsageError(printable(f"--log-dir: {log_dir} holds logs already"))
            except OSError as error:
                raise RepError(f"--log-dir: cannot use {log_dir}: {error.strerror}") from error
            logs = Logs(stack.enter_context(LogFiles(log_dir, on_loss=notice)).sink)
        status = stack.enter_context(Status())
        run = play(
            plan,
            name,
            placement,
            logs=logs,
            progress=lambda n: status.show(f"Simulating {name}", n, SAMPLES, f"{n / SAMPLES:.0%}"),
        )
    for alarm, times in logs.alarms.most_common(_ALARMS_SHOWN):
        notice(f"{name}: {alarm} ({times:,} times)" if times > 1 else f"{name}: {alarm}")
    for caveat in unfinished_faults(plan, run):
        notice(f"{name}: {caveat}")
    return run
