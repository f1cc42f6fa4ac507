"""Plays a scenario of either kind, and gives its log, its truth or its messages."""

import io
import os
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import msgspec

from rep.base.errors import did_you_mean
from rep.cluster.core import CLUSTER_LOG
from rep.config.files import ConfigError
from rep.lager.logger import Sink
from rep.lager.render import TimeFormat
from rep.model.config import Config
from rep.simulation.files import SCENARIOS as FLEET_SCENARIOS
from rep.simulation.files import Plan, load_plan
from rep.simulation.generate import envelopes
from rep.simulation.generate.fleet import play_fleet
from rep.simulation.generate.scenarios import SCENARIOS
from rep.simulation.generate.truth import Truth

_MESSAGE = re.compile(rb'"message":"([^"]*)"')

Write = Callable[[str, bytes], object]
"""Takes a cell's id, and one of its lines."""


@dataclass(frozen=True, slots=True)
class GeneratedLog:
    """The result of one scenario."""

    log: bytes
    """What `rep lager generate` writes: the lines of all cells, in order of time."""
    logs: dict[str, bytes]
    """Each cell's own lines, by its id, with no envelope."""
    truth: dict[str, Any]
    """What `--truth` writes."""


def generate_log(
    scenario: str | os.PathLike[str] = "push",
    *,
    seed: int | None = None,
    vocabulary: str | int | None = None,
    time_format: TimeFormat | None = None,
    wrap: envelopes.Wrap | None = None,
) -> GeneratedLog:
    """Plays a scenario, as `rep lager generate` does with the options of the same names."""
    whole, by_cell = io.BytesIO(), dict[str, bytearray]()

    def write(cell_id: str, line: bytes) -> None:
        whole.write(envelopes.wrap(wrap, cell_id, line) if wrap else line)
        by_cell.setdefault(cell_id, bytearray()).extend(line)

    found = find(os.fspath(scenario), warn=lambda _: None)
    with ThreadPoolExecutor(1) as thread:  # The caller's may be running an event loop.
        truth = thread.submit(
            play, found, write, seed=seed, vocabulary=vocabulary, time_format=time_format
        ).result()
    logs = {cell_id: bytes(lines) for cell_id, lines in by_cell.items()}
    return GeneratedLog(whole.getvalue(), logs, msgspec.to_builtins(truth))


def find(scenario: str, *, warn: Callable[[str], None]) -> str | Plan:
    """Gives a built-in scenario's name, or reads one of `rep simulate`. Raises `ConfigError`."""
    if scenario in SCENARIOS:
        return scenario
    names = [*SCENARIOS, *(path.stem for path in FLEET_SCENARIOS.glob("*.toml"))]
    if scenario not in names and not os.path.lexists(scenario):
        raise ConfigError(
            f'"{scenario[:200]}" is neither a scenario nor a file{did_you_mean(scenario, names)}'
        )
    return load_plan(scenario, warn=warn)


def play(
    scenario: str | Plan,
    write: Write,
    *,
    seed: int | None = None,
    vocabulary: str | int | None = None,
    time_format: TimeFormat | None = None,
) -> Truth:
    """Plays what `find` gave. An option that is None stays as the scenario has it."""
    given = {"log_vocabulary": vocabulary, "time_format": time_format}
    settings: dict[str, Any] = {key: value for key, value in given.items() if value is not None}

    failures: list[OSError] = []

    def take(name: str, line: bytes) -> None:
        # Raised here, an error would become the simulated cell's own. So it waits for `check`.
        try:
            if name != CLUSTER_LOG and not failures:
                write(name, line)
        except OSError as error:
            failures.append(error)

    def sink_for(name: str) -> Sink:
        return SimpleNamespace(write=partial(take, name))

    def check() -> None:
        if failures:
            raise failures[0]

    if isinstance(scenario, Plan):
        truth = play_fleet(scenario, settings, seed, sink_for, check)
    else:
        config = Config(backend="sim", memory_mb=4096, disk_mb=32768, **settings)
        truth = SCENARIOS[scenario].play(config, seed or 0, sink_for(config.cell_id))
    check()
    return truth


def messages_of(scenario: str, *, seed: int | None, vocabulary: str | None) -> list[str]:
    """Plays a built-in scenario, and gives the messages that it wrote, sorted."""
    found: set[bytes] = set()
    play(
        scenario,
        lambda _, line: found.update(_MESSAGE.findall(line)[:1]),
        seed=seed,
        vocabulary=vocabulary,
    )
    return sorted(message.decode() for message in found)
