"""`rep simulate`"""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rep.base.errors import RepError
from rep.base.text import printable
from rep.cli.terminal import BadUsageError, notice

if TYPE_CHECKING:
    from rep.model.placement_settings import PlacementSettings
    from rep.simulation.files import Plan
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
def simulate(
    scenario: str,
    placements: tuple[str, ...],
    seed: int | None,
    as_json: bool,
    html: Path | None,
    log_dir: Path | None,
    as_source: bool,
) -> None:
    """Simulate a cluster, and report how its work was placed.

    SCENARIO is rolling-upgrade, zone-outage, day, or a file. It runs the real code of the cells
    and the scheduler, with simulated containers and time. The same seed always gives the same
    report.
    """
    import dataclasses

    import msgspec
    from rich.console import Console

    from rep.base.collector import infrequent_gc
    from rep.config.files import ConfigError
    from rep.simulation.files import load_plan
    from rep.simulation.page import page
    from rep.simulation.report import Report
    from rep.simulation.terminal import show

    try:
        plan = load_plan(scenario, warn=notice)
        if as_source:
            click.echo(plan.path.read_bytes(), nl=False)
            return
        if seed is not None:
            plan = dataclasses.replace(
                plan, scenario=msgspec.structs.replace(plan.scenario, seed=seed)
            )
        chosen = _load_placements(placements) or {"scenario": plan.config.placement}
        if html:
            _check_target(html, [scenario, *placements])
        with infrequent_gc():
            runs = [
                _run(
                    plan,
                    name,
                    settings,
                    log_dir and log_dir / (str(n) if chosen.keys() - {name} else ""),
                )
                for n, (name, settings) in enumerate(chosen.items(), 1)
            ]
    except ConfigError as error:
        raise BadUsageError(printable(str(error))) from error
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


def _run(plan: "Plan", name: str, placement: "PlacementSettings", log_dir: Path | None) -> "Run":
    from rep.cli.status import Status
    from rep.cluster.log_files import LogFiles
    from rep.simulation.logs import Logs
    from rep.simulation.runs import SAMPLES, play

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
    return run
