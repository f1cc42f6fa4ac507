"""Compiles a `check_definition` into steps, with Diego's defaults."""

from collections.abc import Iterator, Sequence

from rep.backends.protocol import Probe
from rep.executor.app_log import AppLog
from rep.executor.container import RunRequest
from rep.executor.steps.codependent import CodependentStep
from rep.executor.steps.health_check import HealthCheckStep
from rep.executor.steps.journal import Entry
from rep.executor.steps.logged_check import LoggedCheckStep
from rep.executor.steps.parallel import ParallelStep
from rep.executor.steps.probes import Prober, UntilFailStep, UntilPassStep
from rep.executor.steps.readiness import ReadinessStep, Routing
from rep.executor.steps.step import Step
from rep.lager.logger import Logger
from rep.model.config import Config
from rep.model.definitions import Check
from rep.output.meter import NO_METER, Meter


class Checks:
    """Builds the health and readiness steps of one container."""

    def __init__(
        self, request: RunRequest, prober: Prober, *, guid: str, config: Config, app_log: AppLog
    ) -> None:
        self._request = request
        self._prober = prober
        self._guid = guid
        self._config = config
        self._app_log = app_log
        self._log_source = (request.checks and request.checks.log_source) or "HEALTH"

    def health(self, checks: Sequence[Check], entry: Entry, logger: Logger) -> Step:
        """A step that is ready once all checks pass, and fails when one no longer does."""
        spent_s = entry.elapsed_s() if entry.mark.since_ns else 0
        logger.info("transform-check-definitions-starting")
        passing = self._until_pass(checks, self._request.start_timeout_s, spent_s)
        startup = self._logged(passing, "startup", logger.session("startup-check"))
        meter = self._app_log.meter if self._config.enable_healthcheck_metrics else NO_METER
        liveness = self._logged(
            self._until_fail(checks, meter), "liveness", logger.session("liveness-check")
        )
        step = HealthCheckStep(
            startup=ParallelStep(startup),
            liveness=CodependentStep(liveness),
            entry=entry,
            app_log=self._app_log,
            log_source=self._log_source,
            logger=logger.session("health-check-step"),
        )
        logger.info("transform-check-definitions-finished")
        return step

    def readiness(self, checks: Sequence[Check], routing: Routing, logger: Logger) -> Step:
        """A step that keeps the instance routable for as long as all checks pass."""
        logger.info("transform-readiness-check-definitions-starting")
        session = logger.session("readiness-check")
        until_ready = self._logged(self._until_pass(checks, 0), "until-ready", session)
        until_failure = self._logged(self._until_fail(checks), "readiness", session)
        step = ReadinessStep(
            until_ready=ParallelStep(until_ready),
            until_failure=CodependentStep(until_failure),
            least_round_s=self._config.unhealthy_monitoring_interval,
            routing=routing,
            app_log=self._app_log.under(self._log_source),
            logger=logger,
        )
        logger.info("transform-readiness-check-definitions-finished")
        return step

    def _until_pass(
        self, checks: Sequence[Check], timeout_s: float, spent_s: float = 0
    ) -> list[UntilPassStep]:
        tick_s = self._config.unhealthy_monitoring_interval
        return [
            UntilPassStep(
                prober=self._prober,
                probe=probe,
                tick_s=tick_s,
                timeout_s=timeout_s,
                spent_s=spent_s,
                eager=self._request.eager_checks,
            )
            for probe, _ in self._probes(checks)
        ]

    def _until_fail(self, checks: Sequence[Check], meter: Meter = NO_METER) -> list[UntilFailStep]:
        return [
            UntilFailStep(prober=self._prober, probe=probe, interval_s=interval_s, meter=meter)
            for probe, interval_s in self._probes(checks)
        ]

    def _logged(
        self, steps: Sequence[UntilPassStep | UntilFailStep], kind: str, logger: Logger
    ) -> Sequence[Step]:
        """Gives each check its log session, if the vocabulary has one."""
        if logger.muted:
            return steps
        return [
            LoggedCheckStep(
                step=step,
                process=f"{self._guid}-{kind}-healthcheck-{i}",
                logger=logger.session("run-step"),
            )
            for i, step in enumerate(steps)
        ]

    def _probes(self, checks: Sequence[Check]) -> Iterator[tuple[Probe, float]]:
        """The probe of each check, and the seconds between two of them."""
        for check in checks:
            if http := check.http_check:
                port, path = http.port, http.path or "/"
                timeout_ms, interval_ms = http.request_timeout_ms, http.interval_ms
            elif tcp := check.tcp_check:
                port, path = tcp.port, None
                timeout_ms, interval_ms = tcp.connect_timeout_ms, tcp.interval_ms
            else:
                raise ValueError("an empty check, which no run request holds")
            timeout_s = timeout_ms / 1000 or float(
                self._config.declarative_healthcheck_default_timeout
            )
            probe = Probe(port=port, path=path, timeout_s=timeout_s, env=self._request.env)
            yield probe, interval_ms / 1000 or self._config.healthy_monitoring_interval
