"""`rep doctor`: checks whether a configuration can run on this machine, and leaves no trace.

Start at `examine`, which runs the `CHECKS`. A check is a blocking generator of `Finding`s about a
`Config`. Each subject has a module; `dial`, `trials` and `x509` help them.
"""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from rep.base.errors import describe
from rep.config.settings import ConfigError, load_config
from rep.doctor import (
    certificates,
    egress,
    engine,
    identity,
    loggregator,
    machine,
    peers,
    proxy,
    volumes,
)
from rep.doctor.finding import CheckFailedError, Finding
from rep.model.config import Config
from rep.model.years import YEARS

Check = Callable[[Config], Iterator[Finding]]

TIMEOUT_S = 10.0
_TIMEOUT_FACTORS = {"toolbox": 12, "identity": 12, "proxy": 30, "egress": 30}
"""The checks that get a multiple of the time-out. They must remove the containers they run."""
CHECKS: Mapping[str, Check] = {
    "engine": engine.check_engine,
    "toolbox": engine.check_toolbox,
    "stacks": engine.check_stacks,
    "pull-policy": engine.check_pull_policy,
    "directories": machine.check_directories,
    "ports": machine.check_ports,
    "cell-cert": certificates.check_cell,
    "locket-cert": certificates.check_locket,
    "download-cert": certificates.check_downloads,
    "identity": identity.check_identity,
    "proxy": proxy.check_proxy,
    "egress": egress.check_egress,
    "volumes": volumes.check_volumes,
    "rep-url": peers.check_rep_url,
    "bbs": peers.check_bbs,
    "locket": peers.check_locket,
    "loggregator": loggregator.check_loggregator,
}


def examine(path: Path | None, *, environ: Mapping[str, str]) -> Iterator[tuple[str, Finding]]:
    """Loads the configuration and runs every check. Yields each finding with its check's name."""
    warnings: list[str] = []
    try:
        config = load_config(path, environ=environ, flags={}, warn=warnings.append)
    except ConfigError as error:
        yield "config", Finding("fail", str(error), "Correct that; the other checks depend on it.")
        return
    bbs = "a real Diego" if config.bbs_address else "an embedded BBS"
    yield "config", Finding("ok", f"cell {config.cell_id}, on {config.backend}, with {bbs}")
    for warning in warnings:
        yield "config", Finding("warn", warning)
    if config.bbs_address and config.vocabulary != YEARS[-1]:
        detail = (
            f"the log has the messages of {config.vocabulary}, and Diego's cells have newer ones"
        )
        fix = f'Set log_vocabulary to "{YEARS[-1]}", or to the year of your other cells.'
        yield "log", Finding("warn", detail, fix)
    yield from run_checks(CHECKS, config, timeout_s=TIMEOUT_S)


def run_checks(
    checks: Mapping[str, Check], config: Config, *, timeout_s: float
) -> Iterator[tuple[str, Finding]]:
    """Runs the checks concurrently, and yields their findings in order."""
    found: dict[str, list[Finding]] = {name: [] for name in checks}
    ended = {name: threading.Event() for name in checks}
    # Daemon threads: a stuck name look-up or disk cannot be interrupted, and must not delay exit.
    started = time.monotonic()
    for name, check in checks.items():
        arguments = (check, config, found[name], ended[name])
        threading.Thread(target=_collect, args=arguments, daemon=True).start()
    allowed_s = {name: timeout_s * _TIMEOUT_FACTORS.get(name, 1) for name in checks}

    def finishes(name: str) -> bool:
        return ended[name].wait(started + allowed_s[name] - time.monotonic())

    try:
        for name in checks:
            stuck = not finishes(name)
            yield from ((name, finding) for finding in list(found[name]))
            if stuck:
                fix = "Look for a name server, a disk or a peer that hangs."
                yield (
                    name,
                    Finding("fail", f"the check did not finish in {allowed_s[name]:g}s", fix),
                )
    finally:
        for name in checks.keys() & _TIMEOUT_FACTORS:  # After Ctrl-C too.
            finishes(name)


def _collect(check: Check, config: Config, found: list[Finding], ended: threading.Event) -> None:
    try:
        found.extend(check(config))
    except CheckFailedError as error:
        found.append(error.finding)
    except Exception as error:  # One check's surprise must not hide what the others found.
        fix = "If that does not point to a mistake of yours, please report it."
        found.append(Finding("fail", f"the check could not run: {describe(error)}", fix))
    finally:
        ended.set()
