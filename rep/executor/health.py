"""The runtime health check: can a container be created, run a command, and be destroyed?"""

import asyncio
import random
from contextlib import suppress
from itertools import count

from rep.backends.protocol import BackendError, ContainerSpec, ProcessSpec
from rep.base.errors import RepError
from rep.base.shared import SharedWork
from rep.executor.app_log import discard
from rep.executor.executor import Executor
from rep.executor.ledger import MB
from rep.lager.logger import Logger
from rep.lager.vocabulary import Trait
from rep.model.config import Config
from rep.model.guids import new_guid
from rep.model.rootfs import Preloaded

_PREFIX = "check-"
_ATTEMPTS = 3
_LEFTOVERS_S = 10.0
# Diego waits out the whole interval, which keeps a recovered cell idle for ten minutes.
_RECHECK_S = 10.0


class UnhealthyError(RepError):
    """The backend has failed the health check."""


class HealthCheck:
    """Tries the backend with a small container, at the start and then now and again."""

    def __init__(
        self,
        executor: Executor,
        config: Config,
        *,
        rng: random.Random,
        shared: SharedWork | None,
        logger: Logger,
    ) -> None:
        """Cells on one backend that have the same `shared` use one container for all."""
        self._passed = False
        self._may_have_left_one = False
        """Whether an attempt has ended without knowing that its container is gone."""
        self._failure = "its first health check has not passed yet"
        self._due = asyncio.Event()
        self._executor = executor
        self._runtime = executor.runtime
        self._config = config
        self._rng = rng
        self._shared = shared
        self._state_logger = logger
        self._logger = logger.session("garden-health")

    @property
    def healthy(self) -> bool:
        return self._passed and not self._runtime.problem

    @property
    def problem(self) -> str:
        """Why it is not healthy."""
        return self._runtime.problem or self._failure

    def recheck(self) -> None:
        """Runs the next check now, if the last one failed."""
        if not self._passed:
            self._due.set()

    async def pass_first(self) -> None:
        """Runs the check that a cell must pass to start. Raises `UnhealthyError`."""
        self._logger.info("starting")
        if unchecked := self._logger.has(Trait.HEALTH_STARTS_UNCHECKED):
            self._logger.info("started")
        if problem := await self._check(first=True):
            raise UnhealthyError(f"the first health check failed: {problem}")
        self._logger.info("passed-initial-healthcheck")
        self._failure = ""
        self._set(healthy=True)
        if not unchecked:
            self._logger.info("started")

    async def run(self) -> None:
        interval_s = self._config.garden_healthcheck_interval
        try:
            while True:
                with suppress(TimeoutError):
                    pause_s = interval_s if self._passed else min(interval_s, _RECHECK_S)
                    async with asyncio.timeout(pause_s):
                        await self._due.wait()
                self._due.clear()
                with self._logger.span("check-starting", "check-complete"):
                    problem = await self._check(first=False)
                    if not problem:
                        self._logger.info("passed-health-check")
                    self._failure = problem and f"its health check failed: {problem}"
                    self._set(healthy=not problem)
        finally:
            self._logger.info("complete")

    def report(self) -> None:
        """Sends whether it is healthy as a metric."""
        self._runtime.meter.gauge("GardenHealthCheckFailed", 0 if self.healthy else 1)

    def log_stop(self, signal_name: str) -> None:
        self._logger.info("signalled-complete", {"signal": signal_name})

    def _set(self, *, healthy: bool) -> None:
        self._passed = healthy
        if healthy:
            self._state_logger.info("set-state-healthy")
        else:
            self._state_logger.error("set-state-unhealthy")
        self.report()
        self._runtime.on_health_change()

    async def _check(self, *, first: bool) -> str:
        """Runs one check, with its retries, and says what is wrong. Empty if it passed."""
        try:
            async with asyncio.timeout(self._config.garden_healthcheck_timeout):
                await self._try_repeatedly(first=first)
                return ""
        except TimeoutError:
            if first:
                self._logger.error("failed-initial-healthcheck-timeout")
                self._logger.info("initial-healthcheck-timed-out")
            else:
                self._logger.error("failed-healthcheck-timeout")
                self._logger.info("timed-out")
                self._runtime.meter.gauge("CellUnhealthy", 1)
            return "it took longer than garden_healthcheck_timeout"
        except (BackendError, UnhealthyError) as error:
            self._logger.error(
                "failed-initial-healthcheck" if first else "failed-health-check", error
            )
            return str(error)

    async def _try_repeatedly(self, *, first: bool) -> None:
        with self._logger.session("healthcheck").span() as logger:
            until_time_out = first and self._config.first_healthcheck_in_background
            for attempt in count(1):
                try:
                    await self._attempt()
                except (BackendError, UnhealthyError) as error:
                    if attempt == _ATTEMPTS and not until_time_out:
                        logger.error("failed-health-check", error)
                        raise
                    if first:
                        data = {"error": str(error)}
                        self._logger.info("initial-healthcheck-failed-retrying", data)
                else:
                    logger.info("passed-health-check")
                    await self._remove_leftovers()
                    return
                await asyncio.sleep(self._config.garden_healthcheck_command_retry_pause)

    async def _attempt(self) -> None:
        if self._shared:
            await self._shared.join(self._config.default_stack, self._try_container)
        else:
            await self._try_container()

    async def _try_container(self) -> None:
        backend = self._runtime.backend
        spec = ContainerSpec(
            handle=f"{_PREFIX}{new_guid(self._rng)}",
            rootfs=Preloaded(self._config.default_stack),
            memory_bytes=128 * MB,
            max_pids=128,
        )
        command = self._command()
        with self._executor.borrow(spec.handle):
            earlier, self._may_have_left_one = self._may_have_left_one, True
            try:
                container = await backend.create(spec)
                status = await (await container.run(command, discard)).wait()
            finally:
                await backend.destroy(spec.handle)
                self._may_have_left_one = earlier
        if status:
            raise UnhealthyError(f"{command.path} exited with status {status}")

    async def _remove_leftovers(self) -> None:
        """Removes what failed attempts have left. The cell may stop before its reaper runs."""
        if not self._may_have_left_one:
            return
        with suppress(BackendError, TimeoutError):
            async with asyncio.timeout(_LEFTOVERS_S):
                for handle in sorted(await self._runtime.backend.handles()):
                    if handle.startswith(_PREFIX) and not self._executor.knows(handle):
                        with self._executor.borrow(handle):
                            await self._runtime.backend.destroy(handle)
                self._may_have_left_one = False

    def _command(self) -> ProcessSpec:
        config = self._config
        path = config.garden_healthcheck_process_path
        return ProcessSpec(
            id="check",
            path=path or self._runtime.backend.shell,
            args=config.garden_healthcheck_process_args or (() if path else ("-c", "exit 0")),
            user=config.garden_healthcheck_process_user,
            dir=config.garden_healthcheck_process_dir,
            env=dict(each.partition("=")[::2] for each in config.garden_healthcheck_process_env),
        )
