"""Compiles a run request into a tree of steps.

A step's address is its path in the tree, such as `action.0.2`, and is also its process's id.
Steps take their log sessions here, children before their wrapper, as in Diego.
"""

import asyncio
import hashlib
import itertools
import random
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from rep.backends import protocol as backends
from rep.base.pool import WorkPool
from rep.executor.app_log import AppLog, discard, without_source
from rep.executor.checks import Checks
from rep.executor.container import Container, RunRequest
from rep.executor.environment import Environment
from rep.executor.extensions.extension import Extension, Site
from rep.executor.runtime import Runtime
from rep.executor.steps.attached import AttachedStep
from rep.executor.steps.captured import Capture, CapturedStep
from rep.executor.steps.codependent import CodependentStep
from rep.executor.steps.download import DownloadStep
from rep.executor.steps.emit_progress import EmitProgressStep
from rep.executor.steps.journal import Entry, Journal
from rep.executor.steps.journaled import JournaledStep
from rep.executor.steps.monitor import MonitorStep
from rep.executor.steps.parallel import ParallelStep
from rep.executor.steps.probes import Prober
from rep.executor.steps.readiness import Routing
from rep.executor.steps.run import RunStep, SourcedOutput
from rep.executor.steps.serial import SerialStep
from rep.executor.steps.step import Step
from rep.executor.steps.stopwatch import Stopwatch
from rep.executor.steps.timed_setup import TimedSetupStep
from rep.executor.steps.timeout import TimeoutStep
from rep.executor.steps.try_ import TryStep
from rep.executor.steps.upload import UploadStep
from rep.executor.transfers.protocol import Transfers
from rep.lager.logger import MUTED, Logger
from rep.lager.vocabulary import Trait
from rep.model import actions
from rep.model.auction import LRPItem
from rep.model.config import Config
from rep.model.guids import new_guid

_MAX_ID_LENGTH = 200
_LONGEST_CHECK_S = 1.0
"""A health check that takes longer is only waiting, so it gives up its slot in the pool."""


class Transformer:
    """Builds the steps of a cell's containers, and holds the parts that those steps share."""

    def __init__(
        self,
        config: Config,
        runtime: Runtime,
        *,
        transfers: Transfers,
        downloads: asyncio.Semaphore,
        extensions: Sequence[Extension],
        rng: random.Random,
    ) -> None:
        self.config = config
        self.runtime = runtime
        self.transfers = transfers
        self.downloads = downloads
        self.extensions = extensions
        self.rng = rng
        self.checks = WorkPool(config.healthcheck_work_pool_size, longest_s=_LONGEST_CHECK_S)

    def compile(
        self,
        record: Container,
        container: backends.Container,
        *,
        journal: Journal,
        app_log: AppLog,
        routing: Routing,
        setup_since_s: float | None,
        logger: Logger,
    ) -> Step:
        """`setup_since_s` is when the creation began, or None if an earlier run saw to that."""
        assert record.request
        tree = _TreeBuilder(self, record, record.request, container, journal, app_log)
        root = tree.root(routing, setup_since_s, logger)
        for extension in self.extensions:
            root = extension.around(root, record, container, logger)
        return root


class _Position(Struct, frozen=True, kw_only=True):
    """Where in the tree a step stands, and what it inherits there."""

    address: str
    logger: Logger
    log_source: str
    output: SourcedOutput
    long_running: bool = False
    in_monitor: bool = False
    stopwatches: tuple[Stopwatch, ...] = ()
    """The stopwatches of the time-outs around the step."""

    def child(self, index: int, *, log_source: str = "") -> "_Position":
        address = f"{self.address}.{index}"
        return replace(self, address=address, log_source=log_source or self.log_source)


@dataclass(slots=True)
class _TreeBuilder:
    """Builds the steps of one container."""

    _shared: Transformer
    _record: Container
    _request: RunRequest
    _container: backends.Container
    _journal: Journal
    _app_log: AppLog

    def root(self, routing: Routing, setup_since_s: float | None, logger: Logger) -> Step:
        """The whole tree: setup, post-setup hook, then the action and all that runs beside it."""
        request = self._request
        steps: dict[str, Step] = {}
        if request.setup:
            steps["setup"] = self._step(request.setup, self._top("setup", logger.session("setup")))
        if request.post_setup_hook:
            # Takes its session number even if it never runs.
            hook = self._post_setup_hook(logger.session("post-setup").or_else(logger))
            if request.setup:
                steps["post-setup"] = hook
        parts = [("action", "action", request.action)]
        parts += [(f"sidecar.{i}", "sidecar", action) for i, action in enumerate(request.sidecars)]
        group = [
            self._step(action, self._top(address, logger.session(session), main=True))
            for address, session, action in parts
        ]
        group += self._health_checks(routing, logger)
        for extension in self._shared.extensions:
            group += extension.steps(self._record, self._container, logger)
        tied = bool(request.sidecars) and self._shared.config.sidecar_exit_stops_instance
        main = group[0] if len(group) == 1 else CodependentStep(group, exit_is_failure=tied)
        site = self._site()
        for extension in self._shared.extensions:
            main = extension.around_action(main, site, logger)
        meter, is_logged = self._app_log.meter, logger.has(Trait.TIMED_SETUP)
        if setup_since_s is not None and (is_logged or meter.delivery):
            setup = SerialStep(list(steps.values()))
            timed = TimedSetupStep(setup, setup_since_s, meter, logger if is_logged else MUTED)
            return SerialStep([timed, main])
        begun = 0
        if self._journal.restored:
            reached_main = any(self._journal.had_begun(address) for address, _, _ in parts)
            begun = len(steps) + 1 if reached_main else self._begun(list(steps))
        return SerialStep([*steps.values(), main], begun)

    @property
    def _workload(self) -> str:
        """The name under which it queues in the pool of checks. An LRP's instances share one."""
        item = self._record.item
        return item.process_guid if isinstance(item, LRPItem) else item.guid

    def _site(self) -> Site:
        return Site(
            record=self._record,
            request=self._request,
            container=self._container,
            runtime=self._shared.runtime,
            journal=self._journal,
            prober=Prober(self._container, self._shared.checks, self._workload),
            app_log=self._app_log,
        )

    def _health_checks(self, routing: Routing, logger: Logger) -> list[Step]:
        request = self._request
        if not (declared := request.checks):
            monitor = request.monitor
            return [routing.watch(self._monitor(monitor, logger))] if monitor else []
        prober = Prober(self._container, self._shared.checks, self._workload)
        checks = Checks(
            request,
            prober,
            guid=self._record.guid,
            config=self._shared.config,
            app_log=self._app_log,
        )
        steps: list[Step] = []
        if declared.checks:
            entry = self._journal.entry("health")
            health = JournaledStep(checks.health(declared.checks, entry, logger), entry)
            steps.append(routing.watch(health))
        if declared.readiness_checks:
            steps.append(checks.readiness(declared.readiness_checks, routing, logger))
        return steps

    def _begun(self, addresses: Sequence[str]) -> int:
        """How many of these steps in a row an earlier run reached."""
        reached = (i for i, each in enumerate(addresses, 1) if self._journal.had_begun(each))
        return max(reached, default=0)

    def _top(self, address: str, logger: Logger, *, main: bool = False) -> _Position:
        """The position of one of the tree's main parts, such as the setup or the action."""
        return _Position(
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
        return self._step(actions.Action(run=run), self._top("post-setup", logger))

    def _monitor(self, action: actions.Action, logger: Logger) -> Step:
        runs = itertools.count()
        entry = self._journal.entry("health")
        # An earlier run's last check may still have its id.
        root = f"monitor-{new_guid(self._shared.rng)}" if self._journal.restored else "monitor"

        def new_check() -> Step:
            position = self._top(f"{root}.{next(runs)}", logger.session("monitor-run"))
            position = replace(position, output=self._app_log.check_output, in_monitor=True)
            return self._step(action, position)

        step = MonitorStep(
            new_check=new_check,
            take_slot=partial(self._shared.checks.acquire, self._workload),
            runtime=self._shared.runtime,
            entry=entry,
            start_timeout_s=self._request.start_timeout_s,
            unhealthy_interval_s=self._shared.config.unhealthy_monitoring_interval,
            healthy_interval_s=self._shared.config.healthy_monitoring_interval,
            app_log=self._app_log,
            logger=logger.session("monitor").session("monitor-step"),
        )
        return JournaledStep(step, entry)

    def _step(self, wrapper: actions.Action | None, position: _Position) -> Step:
        """The step of any action. Outside a monitor, all but lists of actions are journaled."""
        action = next(iter(wrapper.members().values()), None) if wrapper else None
        match action:
            case actions.SerialAction():
                return self._serial(action, position)
            case actions.ParallelAction():
                return ParallelStep(self._concurrent(action, position))
            case actions.CodependentAction():
                return CodependentStep(self._concurrent(action, position))
        if position.in_monitor:
            return self._single(action, position, self._journal.scratch())
        entry = self._journal.entry(position.address)
        return JournaledStep(self._single(action, position, entry), entry)

    def _single(self, action: actions.AnyAction | None, position: _Position, entry: Entry) -> Step:
        session = position.logger.session
        match action:
            case actions.RunAction():
                return self._run(action, position, entry)
            case actions.DownloadAction():
                data = {"cacheKey": action.cache_key, "to": action.to, "user": action.user}
                return DownloadStep(
                    runtime=self._shared.runtime,
                    entry=entry,
                    action=action,
                    container=self._container,
                    transfers=self._shared.transfers,
                    limiter=self._shared.downloads,
                    app_log=self._app_log.under(action.log_source or position.log_source),
                    logger=session("download-step", data),
                )
            case actions.UploadAction():
                return UploadStep(
                    runtime=self._shared.runtime,
                    entry=entry,
                    action=action,
                    container=self._container,
                    transfers=self._shared.transfers,
                    app_log=self._app_log.under(action.log_source or position.log_source),
                    logger=session("upload-step", {"from": action.from_}),
                )
            case actions.TimeoutAction():
                inner, stopwatch = position.child(0, log_source=action.log_source), Stopwatch()
                inner = replace(inner, stopwatches=(*position.stopwatches, stopwatch))
                return TimeoutStep(
                    step=self._step(action.action, inner),
                    timeout_s=action.timeout_ms / 1000,
                    stopwatch=stopwatch,
                    entry=entry,
                    logger=session("timeout-step"),
                )
            case actions.TryAction():
                step = self._step(action.action, position.child(0, log_source=action.log_source))
                return TryStep(step, session("try-step"))
            case actions.EmitProgressAction():
                step = self._step(action.action, position.child(0))
                logger = session("emit-progress-step")
                say = partial(self._app_log.progress, action.log_source or position.log_source)
                return EmitProgressStep(step, action, entry, say, logger)
        raise ValueError(
            f"{position.address} is an empty action, which validation lets no one store"
        )

    def _serial(self, action: actions.SerialAction, position: _Position) -> Step:
        prelude = replace(position, long_running=False)
        last = len(action.actions) - 1
        positions = [(position if i == last else prelude).child(i) for i in range(last + 1)]
        return SerialStep(
            list(map(self._step, action.actions, positions)),
            self._begun([each.address for each in positions]),
        )

    def _concurrent(self, action: actions.ActionList, position: _Position) -> list[Step]:
        steps: list[Step] = []
        for i, child in enumerate(action.actions):
            inner = position.child(i, log_source=action.log_source)
            if position.in_monitor:
                capture = Capture()
                step = self._step(child, replace(inner, output=capture.write))
                steps.append(CapturedStep(step, capture))
            else:
                steps.append(self._step(child, inner))
        return steps

    def _run(self, action: actions.RunAction, position: _Position, entry: Entry) -> Step:
        spec = backends.ProcessSpec(
            id=_process_id(position.address),
            path=action.path,
            args=action.args,
            dir=action.dir,
            user=action.user,
            env=Environment(self._record, self._container.network, action),
            nofile=action.resource_limits.nofile if action.resource_limits else None,
            long_running=position.long_running,
            is_check=position.in_monitor,
        )
        is_action = position.address.partition(".")[0] == "action"
        silent = action.suppress_log_output and not position.in_monitor
        output = position.output
        if action.suppress_log_output and position.in_monitor:
            output = partial(without_source, output)
        step = RunStep(
            container=self._container,
            runtime=self._shared.runtime,
            entry=entry,
            spec=spec,
            process_guid=new_guid(self._shared.rng),
            output=discard if silent else output,
            app_log=None if silent else self._app_log,
            log_source=action.log_source or position.log_source,
            stopwatches=position.stopwatches,
            stop_signal=self._request.stop_signal if is_action else backends.Signal.TERM,
            grace_s=self._shared.config.graceful_shutdown_interval,
            logger=position.logger.session("run-step").flattened(),
        )
        if is_action and self._request.attached:
            return AttachedStep(step, self._container, self._record)
        return step


def _process_id(address: str) -> str:
    """A step's address, or its hash if it is too long for a process's id."""
    if len(address) <= _MAX_ID_LENGTH:
        return address
    return hashlib.sha256(address.encode()).hexdigest()
