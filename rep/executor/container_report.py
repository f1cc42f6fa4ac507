"""Sends each container's usage to Loggregator, in the envelopes that `cf app` reads."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from rep.backends.protocol import Usage
from rep.base.clock import Clock
from rep.executor.container import Container, RunRequest
from rep.executor.creation import cpu_shares
from rep.executor.ledger import MB
from rep.executor.metrics import Sample
from rep.executor.proxied import memory_of
from rep.model.auction import LRPItem
from rep.model.config import Config
from rep.output.loggregator.lines import workload_tags
from rep.output.loggregator.metrics import Metrics, Tags

_DEFAULT_SHARES = 1024
_NOT_YET = -6_795_364_578_871_345_152
"""The end of a spike that still lasts. It is Go's zero time, as Diego's nanoseconds overflow."""


@dataclass(slots=True)
class _History:
    """What is remembered of a container from one sample to the next."""

    since_ns: int
    earlier_cpu_ns: int = 0
    """What it had used by `since_ns`, if that is not when it was created."""
    at_ns: int = 0
    used_ns: int = 0
    spike_start_ns: int = 0
    spike_stop_ns: int = 0


class ContainerReport:
    """Turns each round of samples into envelopes."""

    def __init__(
        self,
        config: Config,
        metrics: Metrics,
        printed_bytes: Counter[str],
        *,
        cores_per_share: float,
        clock: Clock,
    ) -> None:
        """`printed_bytes` grows as containers print, and each round clears it."""
        self._config = config
        self._excluded = config.loggregator.app_metric_exclusion_filter
        self._metrics = metrics
        self._printed_bytes = printed_bytes
        self._cores_per_share = cores_per_share
        self._clock = clock
        self._round_ns = clock()
        self._histories: dict[Container, _History] = {}

    def send(self, samples: Mapping[Container, Sample]) -> None:
        now_ns, before, self._histories = self._clock(), self._histories, {}
        for container, sample in samples.items():
            request, item = container.request, container.item
            assert request
            index = item.index if isinstance(item, LRPItem) else None
            tags = workload_tags(container.metric_tags, request.metrics_guid, index)
            if tags["source_id"]:
                history = before.get(container) or _new_history(container, sample.usage, now_ns)
                self._histories[container] = history
                self._send_usage(container, sample.usage, tags, history, now_ns)
            if container.log_guid and index is not None:
                tags = workload_tags(container.metric_tags, container.log_guid, index)
                self._send_log_rate(container.guid, request, tags, now_ns)
        self._printed_bytes.clear()
        self._round_ns = now_ns

    def _send_usage(
        self, container: Container, usage: Usage, tags: Tags, history: _History, now_ns: int
    ) -> None:
        memory_bytes, quota_bytes = memory_of(container, usage.memory_bytes)
        cores = (cpu_shares(self._config, container) or _DEFAULT_SHARES) * self._cores_per_share
        age_ns, used_ns = max(0, now_ns - history.since_ns), usage.cpu_ns - history.earlier_cpu_ns
        percent = 0.0
        if 0 < history.at_ns < now_ns:
            percent = 100 * max(0, used_ns - history.used_ns) / (now_ns - history.at_ns)
        history.at_ns, history.used_ns = now_ns, used_ns
        # Consumers of Loggregator's v1 API recognise an envelope with just these five.
        basics = {
            "cpu": (percent, "percentage"),
            "memory": (memory_bytes, "bytes"),
            "disk": (usage.disk_bytes, "bytes"),
            "memory_quota": (quota_bytes, "bytes"),
            "disk_quota": (container.item.disk_mb * MB, "bytes"),
        }
        self._metrics.workload_gauges(tags, basics)
        more = {
            "container_age": (age_ns, "nanoseconds"),
            "cpu_entitlement": (percent / cores, "percentage"),
            "absolute_usage": (used_ns, "nanoseconds"),
            "absolute_entitlement": (round(age_ns * cores), "nanoseconds"),
        }
        if wanted := {name: value for name, value in more.items() if name not in self._excluded}:
            self._metrics.workload_gauges(tags, wanted)
        for name, total in (("rx_bytes", usage.rx_bytes), ("tx_bytes", usage.tx_bytes)):
            if total is not None and name not in self._excluded:
                self._metrics.workload_total(tags, name, total)
        self._send_spike(tags, history, is_over=used_ns > age_ns * cores)

    def _send_spike(self, tags: Tags, history: _History, *, is_over: bool) -> None:
        """Sends the latest time for which its total usage was over its total entitlement."""
        was_over = history.spike_stop_ns == _NOT_YET
        if is_over and not was_over:
            history.spike_start_ns, history.spike_stop_ns = history.at_ns, _NOT_YET
        elif was_over and not is_over:
            history.spike_stop_ns = history.at_ns
        if start_ns := history.spike_start_ns:
            self._metrics.workload_timer(tags, "spike", start_ns, history.spike_stop_ns)

    def _send_log_rate(self, guid: str, request: RunRequest, tags: Tags, now_ns: int) -> None:
        rate = self._printed_bytes[guid] * 1e9 / max(1, now_ns - self._round_ns)
        values = {
            "log_rate": (rate, "B/s"),
            "log_rate_limit": (request.log_bytes_per_second, "B/s"),
        }
        self._metrics.workload_gauges(tags, values)


def _new_history(container: Container, usage: Usage, now_ns: int) -> _History:
    if container.created_at_ns:
        return _History(container.created_at_ns)
    return _History(now_ns, usage.cpu_ns)  # An earlier release did not store when it was created.
