"""Samples the containers' usage, and holds them to their disk quotas."""

from dataclasses import dataclass

from rep.backends.protocol import Backend, BackendError, Usage
from rep.base.clock import monotonic_s, ticks
from rep.executor.app_log import byte_size
from rep.executor.container import Container, State
from rep.executor.executor import Executor
from rep.executor.ledger import MB
from rep.lager.logger import Logger


@dataclass(frozen=True, slots=True)
class Sample:
    usage: Usage
    cpu_fraction: float
    """Of one core, since the sample before."""
    taken_at_s: float


class MetricsReporter:
    def __init__(self, executor: Executor, backend: Backend, logger: Logger) -> None:
        self.samples: dict[Container, Sample] = {}
        self._executor = executor
        self._backend = backend
        self._logger = logger

    async def run(self, interval_s: float) -> None:
        async for _ in ticks(interval_s):
            await self._sample(self._logger.session("tick").session("get-all-metrics"))

    async def _sample(self, logger: Logger) -> None:
        containers = self._executor.containers(logger)
        try:
            with logger.session("containerstore-metrics").span():
                usages = await self._backend.usage()
        except BackendError as error:
            logger.error("failed-to-get-metrics", error)
            return
        self.samples = {
            container: self._next(container, usages[container.guid])
            for container in containers
            if container.guid in usages and container.state in (State.CREATED, State.RUNNING)
        }
        for container, sample in self.samples.items():
            used, quota = sample.usage.disk_bytes, container.item.disk_mb * MB
            if 0 < quota < used:
                reason = f"disk quota exceeded: {byte_size(used)} used of {byte_size(quota)}"
                self._executor.fail(container, reason)

    def _next(self, container: Container, usage: Usage) -> Sample:
        now_s = monotonic_s()
        before = self.samples.get(container)
        since_s = before.taken_at_s if before else container.reserved_at_s
        spent_s = max(0, usage.cpu_ns - (before.usage.cpu_ns if before else 0)) / 1e9
        return Sample(usage, spent_s / (now_s - since_s) if now_s > since_s else 0.0, now_s)


async def report_capacity(executor: Executor, *, interval_s: float, logger: Logger) -> None:
    """Diego sends these figures to Loggregator. We have the debug log, and `/metrics`."""
    async for _ in ticks(interval_s):
        count = len(executor.containers(logger))
        logger.debug("capacity", {"containers": count, "remaining": executor.ledger.available})
