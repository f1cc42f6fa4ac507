"""Compiles a run request into a tree of steps.

A step's address is its path in the tree, such as `action.0.2`, and is also its process's id.
Steps take their log sessions here, children before their wrapper, as in Diego.
"""

import hashlib
import itertools
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace

from rep.backends.protocol import Container, Output, ProcessSpec
from rep.executor.app_log import AppLog, discard
from rep.executor.checks import Checks
from rep.executor.container import RunRequest
from rep.executor.environment import network_env
from rep.executor.facilities import Facilities
from rep.executor.steps.captured import Capture, CapturedStep
from rep.executor.steps.codependent import CodependentStep
from rep.executor.steps.download import DownloadStep
from rep.executor.steps.emit_progress import EmitProgressStep
from rep.executor.steps.journal import Entry, Journal
from rep.executor.steps.journaled import JournaledStep
from rep.executor.steps.monitor import MonitorStep
from rep.executor.steps.parallel import ParallelStep
from rep.executor.steps.readiness import Routing
from rep.executor.steps.run import RunStep
from rep.executor.steps.serial import SerialStep
from rep.executor.steps.step import Step
from rep.executor.steps.stopwatch import Stopwatch
from rep.executor.steps.timeout import TimeoutStep
from rep.executor.steps.try_ import TryStep
from rep.executor.steps.upload import UploadStep
from rep.lager.logger import Logger
from rep.model import actions
from rep.model.guids import new_guid

_MAX_ID_LENGTH = 200


@dataclass(frozen=True, slots=True, kw_only=True)
class _Place:
    """Where in the tree a step stands, and what it inherits there."""

    address: str
    logger: Logger
    log_source: str
    output: Output
    long_running: bool = False
    in_monitor: bool = False
    stopwatches: tuple[Stopwatch, ...] = ()
    """Those of the time-outs around a health check."""

    def child(self, index: int, *, log_source: str = "") -> "_Place":
        address = f"{self.address}.{index}"
        return replace(self, address=address, log_source=log_source or self.log_source)


class Transformer:
    def __init__(
        self,
        request: RunRequest,
        container: Container,
        *,
        facilities: Facilities,
        journal: Journal,
        app_log: AppLog,
    ) -> None:
        self._journal = journal
        self._request = request
        self._container = container
        self._facilities = facilities
        self._config = facilities.config
        self._app_log = app_log

    def compile(self, logger: Logger, routing: Routing) -> Step:
        """serial(setup, post-setup hook, group(action, sidecars, checks or monitor))"""
        request = self._request
        steps: dict[str, Step] = {}
        if request.setup:
            steps["setup"] = self._step(request.setup, self._root("setup", logger.session("setup")))
        if request.post_setup_hook:
            hook = self._post_setup_hook(logger)  # Takes its session number even if it never runs.
            if request.setup:
                steps["post-setup"] = hook
        parts = [("action", "action", request.action)]
        parts += [(f"sidecar.{i}", "sidecar", action) for i, action in enumerate(request.sidecars)]
        group = [
            self._step(action, self._root(address, logger.session(session), main=True))
            for address, session, action in parts
        ]
        if declared := request.checks:
            checks = Checks(
                request, self._container, facilities=self._facilities, app_log=self._app_log
            )
            if declared.checks:
                entry = self._journal.entry("health")
                group.append(JournaledStep(checks.health(declared.checks, entry, logger), entry))
            if declared.readiness_checks:
                group.append(checks.readiness(declared.readiness_checks, routing, logger))
        elif request.monitor:
            group.append(self._monitor(request.monitor, logger))
        main = group[0] if len(group) == 1 else CodependentStep(group, exit_is_failure=False)
        begun = self._begun(list(steps))
        if any(self._journal.had_begun(address) for address, _, _ in parts):
            begun = len(steps) + 1
        return SerialStep([*steps.values(), main], begun)

    def _begun(self, addresses: Sequence[str]) -> int:
        """How many of these steps in a row an earlier run reached."""
        reached = (i for i, each in enumerate(addresses, 1) if self._journal.had_begun(each))
        return max(reached, default=0)

    def _root(self, address: str, logger: Logger, *, main: bool = False) -> _Place:
        return _Place(
            address=address,
            logger=logger,
            log_source=self._request.log_source,
            output=self._app_log.output,
            long_running=main and self._request.long_running,
        )

    def _post_setup_hook(self, logger: Logger) -> Step:
        path, *args = shlex.split(self._request.post_setup_hook)
        run = actions.RunAction(
            path=path,
            args=tuple(args),
            user=self._request.post_setup_user,
            suppress_log_output=True,
        )
        return self._step(actions.Action(run=run), self._root("post-setup", logger))

    def _monitor(self, action: actions.Action, logger: Logger) -> Step:
        runs = itertools.count()
        entry = self._journal.entry("health")
        # An earlier run's last check may still have its id.
        root = f"monitor-{new_guid(self._facilities.rng)}" if self._journal.restored else "monitor"

        def new_check() -> Step:
            place = self._root(f"{root}.{next(runs)}", logger.session("monitor-run"))
            place = replace(place, output=self._app_log.check_output, in_monitor=True)
            return self._step(action, place)

        step = MonitorStep(
            new_check=new_check,
            limiter=self._facilities.checks,
            runtime=self._facilities.runtime,
            entry=entry,
            start_timeout_s=self._request.start_timeout_s,
            unhealthy_interval_s=self._config.unhealthy_monitoring_interval,
            healthy_interval_s=self._config.healthy_monitoring_interval,
            app_log=self._app_log,
            logger=logger.session("monitor").session("monitor-step"),
        )
        return JournaledStep(step, entry)

    def _step(self, wrapper: actions.Action | None, place: _Place) -> Step:
        action = next(iter(wrapper.members().values()), None) if wrapper else None
        match action:
            case actions.SerialAction():
                return self._serial(action, place)
            case actions.ParallelAction():
                return ParallelStep(self._concurrent(action, place))
            case actions.CodependentAction():
                return CodependentStep(self._concurrent(action, place))
        if place.in_monitor:
            return self._single(action, place, self._journal.scratch())
        entry = self._journal.entry(place.address)
        return JournaledStep(self._single(action, place, entry), entry)

    def _single(self, action: actions.AnyAction | None, place: _Place, entry: Entry) -> Step:
        session = place.logger.session
        match action:
            case actions.RunAction():
                return self._run(action, place, entry)
            case actions.DownloadAction():
                data = {"cacheKey": action.cache_key, "to": action.to, "user": action.user}
                return DownloadStep(
                    runtime=self._facilities.runtime,
                    entry=entry,
                    action=action,
                    container=self._container,
                    transfers=self._facilities.transfers,
                    limiter=self._facilities.downloads,
                    app_log=self._app_log,
                    logger=session("download-step", data),
                )
            case actions.UploadAction():
                return UploadStep(
                    runtime=self._facilities.runtime,
                    entry=entry,
                    action=action,
                    container=self._container,
                    transfers=self._facilities.transfers,
                    app_log=self._app_log,
                    logger=session("upload-step", {"from": action.from_}),
                )
            case actions.TimeoutAction():
                inner, stopwatch = place.child(0, log_source=action.log_source), Stopwatch()
                if place.in_monitor:
                    inner = replace(inner, stopwatches=(*place.stopwatches, stopwatch))
                return TimeoutStep(
                    step=self._step(action.action, inner),
                    timeout_s=action.timeout_ms / 1000,
                    stopwatch=stopwatch,
                    entry=entry,
                    logger=session("timeout-step"),
                )
            case actions.TryAction():
                step = self._step(action.action, place.child(0, log_source=action.log_source))
                return TryStep(step, session("try-step"))
            case actions.EmitProgressAction():
                step = self._step(action.action, place.child(0))
                logger = session("emit-progress-step")
                return EmitProgressStep(step, action, entry, self._app_log, logger)
        raise ValueError(f"{place.address} is an empty action, which validation lets no one store")

    def _serial(self, action: actions.SerialAction, place: _Place) -> Step:
        prelude = replace(place, long_running=False)
        last = len(action.actions) - 1
        places = [(place if i == last else prelude).child(i) for i in range(last + 1)]
        return SerialStep(
            list(map(self._step, action.actions, places)),
            self._begun([each.address for each in places]),
        )

    def _concurrent(self, action: actions.ActionList, place: _Place) -> list[Step]:
        steps: list[Step] = []
        for i, child in enumerate(action.actions):
            inner = place.child(i, log_source=action.log_source)
            if place.in_monitor:
                capture = Capture()
                step = self._step(child, replace(inner, output=capture.write))
                steps.append(CapturedStep(step, capture))
            else:
                steps.append(self._step(child, inner))
        return steps

    def _run(self, action: actions.RunAction, place: _Place, entry: Entry) -> Step:
        spec = ProcessSpec(
            id=_process_id(place.address),
            path=action.path,
            args=action.args,
            dir=action.dir,
            user=action.user,
            env={
                **self._request.env,
                **{variable.name: variable.value for variable in action.env},
                **network_env(self._container.network, self._request.ports),
            },
            nofile=action.resource_limits.nofile if action.resource_limits else None,
            long_running=place.long_running,
        )
        silent = action.suppress_log_output and not place.in_monitor
        return RunStep(
            container=self._container,
            runtime=self._facilities.runtime,
            entry=entry,
            spec=spec,
            process_guid=new_guid(self._facilities.rng),
            output=discard if silent else place.output,
            app_log=None if silent else self._app_log,
            log_source=action.log_source or place.log_source,
            is_check=place.in_monitor,
            stopwatches=place.stopwatches,
            grace_s=self._config.graceful_shutdown_interval,
            logger=place.logger.session("run-step"),
        )


def _process_id(address: str) -> str:
    if len(address) <= _MAX_ID_LENGTH:
        return address
    return hashlib.sha256(address.encode()).hexdigest()
