"""Samples the containers' usage, and holds them to their disk quotas."""

from collections.abc import AsyncIterable, Callable, Mapping

from msgspec import Struct

from rep.backends.protocol import BackendError, Usage
from rep.base.clock import monotonic_s
from rep.executor.app_log import byte_size
from rep.executor.container import Container, State
from rep.executor.executor import Executor
from rep.executor.ledger import MB
from rep.lager.logger import Logger
from rep.lager.vocabulary import Trait

_SAMPLED = (State.CREATED, State.RUNNING)


class Sample(Struct, frozen=True, gc=False):
    usage: Usage
    cpu_fraction: float
    """The share of one core that it has used since the sample before."""


class MetricsReporter:
    """Keeps the latest sample of each container, and fails one that is over its disk quota."""

    def __init__(self, executor: Executor, logger: Logger) -> None:
        self.samples: dict[Container, Sample] = {}
        self.on_samples: Callable[[Mapping[Container, Sample]], None] | None = None
        """Called after each round."""
        self._adopted: set[Container] = set()
        self._sampled_at_s = 0.0
        self._executor = executor
        self._backend = executor.runtime.backend
        self._logger = logger

    async def run(self, rounds: AsyncIterable[None]) -> None:
        self._adopted = {each for each in self._executor.containers() if each.state in _SAMPLED}
        async for _ in rounds:
            await self._sample(self._logger.session("tick"))
            self._adopted.difference_update(self.samples)

    def memory_bytes(self, logger: Logger) -> int:
        """The memory in use, by the latest samples of the containers that are still there."""
        logger = logger.session("get-all-metrics")
        with logger.session("containerstore-metrics").span():
            used = {each: sample.usage.memory_bytes for each, sample in self.samples.items()}
        return sum(used.get(each, 0) for each in self._executor.containers(logger))

    async def _sample(self, tick: Logger) -> None:
        logger, lists_after = tick.session("get-all-metrics"), tick.has(Trait.LISTING_AFTER_METRICS)
        containers = [] if lists_after else self._executor.containers(logger)
        try:
            with logger.session("containerstore-metrics").span():
                usages = await self._backend.usage()
        except BackendError as error:
            logger.error("failed-to-get-metrics", error)
            return
        if lists_after:
            containers = self._executor.containers(logger)
        now_s = monotonic_s()
        self.samples = {
            container: self._next(container, usage, now_s)
            for container in containers
            if container.state in _SAMPLED and (usage := usages.get(container.item.guid))
        }
        self._sampled_at_s = now_s
        if self.on_samples:
            self.on_samples(self.samples)
        self._enforce_quotas(self._executor.containers(tick) if lists_after else containers)

    def _enforce_quotas(self, containers: list[Container]) -> None:
        for container in containers:
            used = sample.usage.disk_bytes if (sample := self.samples.get(container)) else 0
            if used and 0 < (quota := container.item.disk_mb * MB) < used:
                reason = f"disk quota exceeded: {byte_size(used)} used of {byte_size(quota)}"
                self._executor.fail(container, reason)

    def _next(self, container: Container, usage: Usage, now_s: float) -> Sample:
        before = self.samples.get(container)
        if before and before.usage is usage and not before.cpu_fraction:
            return before
        if container in self._adopted:  # It used its CPU time over a span that is not known.
            return Sample(usage, 0.0)
        since_s = self._sampled_at_s if before else container.reserved_at_s
        spent_s = max(0, usage.cpu_ns - (before.usage.cpu_ns if before else 0)) / 1e9
        return Sample(usage, spent_s / (now_s - since_s) if spent_s and now_s > since_s else 0.0)


async def report_capacity(
    executor: Executor, metrics: MetricsReporter, rounds: AsyncIterable[None], logger: Logger
) -> None:
    """Logs the free resources at debug level."""
    async for _ in rounds:
        data: dict[str, object] = {"remaining": executor.ledger.available}
        if logger.has(Trait.USAGE_WITH_CAPACITY):
            data["remaining"] = executor.remaining_resources(logger)
            data["used-memory-bytes"] = metrics.memory_bytes(logger)
        data["containers"] = len(executor.containers(logger))
        logger.debug("capacity", data)
