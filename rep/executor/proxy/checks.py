"""The health checks of a proxy's ports."""

from collections.abc import Sequence
from dataclasses import dataclass

from rep.backends.protocol import Probe
from rep.base.clock import monotonic_s
from rep.executor.app_log import AppLog
from rep.executor.extensions.extension import Site
from rep.executor.steps.codependent import CodependentStep
from rep.executor.steps.errors import EmittableError
from rep.executor.steps.journal import Entry
from rep.executor.steps.journaled import JournaledStep
from rep.executor.steps.logged_check import LoggedCheckStep
from rep.executor.steps.parallel import ParallelStep
from rep.executor.steps.probes import UntilFailStep, UntilPassStep
from rep.executor.steps.step import Ready, Step, run_check
from rep.executor.steps.stop import Stop
from rep.lager.logger import Logger
from rep.model import proxy
from rep.model.cause import Cause, CauseKind
from rep.model.config import Config
from rep.model.duration import format_duration

_TIMEOUT_S = 1.0


def proxy_checks(site: Site, config: Config, logger: Logger) -> Step:
    """A step that is ready once each of the proxy's ports takes a connection."""
    entry, ports = site.journal.entry("proxy-health"), proxy.listeners(site.request.ports)
    probes = [Probe(port=port, timeout_s=_TIMEOUT_S) for _, port in ports]

    def logged(kind: str, steps: Sequence[Step]) -> list[Step]:
        session = logger.session(f"envoy-{kind}-check")
        return [
            LoggedCheckStep(
                step=step,
                process=f"{site.record.guid}-envoy-{kind}-healthcheck-{i}",
                logger=session.session("run-step"),
            )
            for i, step in enumerate(steps)
        ]

    passing = [
        UntilPassStep(
            prober=site.prober,
            probe=probe,
            tick_s=config.unhealthy_monitoring_interval,
            timeout_s=site.request.start_timeout_s,
            spent_s=entry.elapsed_s() if entry.mark.since_ns else 0,
        )
        for probe in probes
    ]
    startup, liveness = ParallelStep(logged("startup", passing)), None
    if config.enable_container_proxy_healthcheck:
        every_s = config.proxy_healthcheck_interval or config.healthy_monitoring_interval
        failing = [UntilFailStep(prober=site.prober, probe=p, interval_s=every_s) for p in probes]
        liveness = CodependentStep(logged("liveness", failing))
    return JournaledStep(_ProxyCheckStep(startup, liveness, entry, site.app_log), entry)


@dataclass(frozen=True, slots=True)
class _ProxyCheckStep:
    startup: Step
    liveness: Step | None
    entry: Entry
    app_log: AppLog

    async def perform(self, stop: Stop, ready: Ready) -> None:
        started_s = monotonic_s() - self.entry.elapsed_s()
        if not self.entry.mark.ready and (error := await run_check(self.startup, stop)):
            self.app_log.complain(problem := f"instance proxy failed to start: {error}")
            elapsed = format_duration(round(monotonic_s() - started_s, 3))
            reason = f"Instance never healthy after {elapsed}: {problem}"
            raise EmittableError(reason, Cause(CauseKind.NEVER_HEALTHY)) from error
        ready()
        if self.liveness:
            error = await run_check(self.liveness, stop)
            self.app_log.complain(problem := f"instance proxy health check failed: {error}")
            raise EmittableError(f"Instance became unhealthy: {problem}") from error
