"""What the cell says of itself in `/state` and `/container_metrics`."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from rep.cell.drivers import VolumeDrivers
from rep.executor.container import Container, State
from rep.executor.executor import Executor
from rep.executor.ledger import MB
from rep.executor.metrics import Sample
from rep.executor.proxied import memory_of
from rep.lager.logger import Logger
from rep.model import gojson
from rep.model.auction import (
    CellMetrics,
    CellState,
    ContainerMetrics,
    Item,
    LRPItem,
    Resources,
    TaskItem,
)
from rep.model.config import Config
from rep.model.records import TaskState
from rep.model.rootfs import PRELOADED_SCHEMES

_STARTING = frozenset({State.RESERVED, State.INITIALIZING, State.CREATED})


class StateReporter:
    """Gives the cell's state, which it works out anew only after a change."""

    def __init__(
        self, executor: Executor, drivers: VolumeDrivers, *, config: Config, rep_url: str
    ) -> None:
        self._executor = executor
        self._drivers = drivers
        self._config = config
        self._rep_url = rep_url
        self._providers = _providers(config)
        self._inputs: object = None
        self._state: CellState | None = None
        self._encoded = b""

    def state(self, *, evacuating: bool, logger: Logger) -> CellState:
        """The cell's state for an auctioneer. Callers share the result, and must not alter it."""
        logger.info("providing")
        containers = self._executor.containers(logger)
        available = self._executor.remaining_resources(logger)
        drivers = self._drivers.usable(logger.session("volume-drivers"))
        state, inputs = self._state, (self._executor.revision, evacuating, drivers)
        if state is None or inputs != self._inputs:
            state = self._state = self._build(containers, available, drivers, evacuating)
            self._inputs, self._encoded = inputs, b""
        data = {
            "available-resources": state.available_resources,
            "total-resources": state.total_resources,
            "num-lrps": len(state.lrps),
            "zone": state.zone,
            "evacuating": evacuating,
        }
        logger.info("provided", data)
        return state

    def encoded(self) -> bytes:
        """The JSON of what `state` gave last."""
        self._encoded = self._encoded or gojson.encode_verbatim(self._state)
        return self._encoded

    def _build(
        self,
        held: list[Container],
        available: Resources,
        drivers: tuple[str, ...],
        evacuating: bool,
    ) -> CellState:
        config = self._config
        items = [each.listed or _list(each) for each in held]
        return CellState(
            rep_url=self._rep_url,
            cell_id=config.cell_id,
            cell_index=config.cell_index,
            rootfs_providers=self._providers,
            available_resources=available,
            total_resources=self._executor.ledger.total,
            lrps=[item for item in items if type(item) is LRPItem],
            tasks=[item for item in items if type(item) is TaskItem],
            starting_container_count=sum(1 for each in held if each.state in _STARTING),
            zone=config.zone,
            evacuating=evacuating,
            volume_drivers=drivers,
            placement_tags=config.placement_tags,
            optional_placement_tags=config.optional_placement_tags,
            proxy_memory_allocation_mb=config.proxy_memory_mb,
        )


def cell_metrics(
    containers: list[Container], samples: Mapping[Container, Sample], *, cell_id: str
) -> CellMetrics:
    sampled = [_metrics(each, samples[each]) for each in containers if each in samples]
    return CellMetrics(
        cell_id=cell_id,
        lrps=[each for each in sampled if each.instance_guid],
        tasks=[each for each in sampled if each.task_guid],
    )


def _providers(config: Config) -> dict[str, dict[str, Any]]:
    providers: dict[str, dict[str, Any]] = {
        scheme: {"type": "arbitrary"} for scheme in config.providers
    }
    stacks = {"set": {stack: {} for stack in sorted(config.stacks)}, "type": "fixed_set"}
    providers |= dict.fromkeys(PRELOADED_SCHEMES, stacks)
    return dict(sorted(providers.items()))


def _list(container: Container) -> Item:
    """Works out a container's entry, and keeps it for the next state."""
    item = container.item
    container.listed = (
        _lrp(container, item) if isinstance(item, LRPItem) else _task(container, item)
    )
    return container.listed


def _rootfs(container: Container) -> str:
    return container.request.rootfs if container.request else ""


def _lrp(container: Container, item: LRPItem) -> LRPItem:
    if container.state is State.COMPLETED:
        state = "CRASHED" if container.failed else "SHUTDOWN"
    else:
        state = "RUNNING" if container.state is State.RUNNING else "CLAIMED"
    return replace(item, rootfs=_rootfs(container), state=state)


def _task(container: Container, item: TaskItem) -> TaskItem:
    state = TaskState.COMPLETED if container.state is State.COMPLETED else TaskState.RUNNING
    return replace(item, rootfs=_rootfs(container), state=state, failed=container.failed)


def _metrics(container: Container, sample: Sample) -> ContainerMetrics:
    item = container.item
    memory_bytes, quota_bytes = memory_of(container, sample.usage.memory_bytes)
    metrics = ContainerMetrics(
        metric_guid=container.request.metrics_guid if container.request else "",
        cpu_usage_fraction=sample.cpu_fraction,
        disk_usage_bytes=sample.usage.disk_bytes,
        disk_quota_bytes=item.disk_mb * MB,
        memory_usage_bytes=memory_bytes,
        memory_quota_bytes=quota_bytes,
        rx_bytes=sample.usage.rx_bytes,
        tx_bytes=sample.usage.tx_bytes,
    )
    if isinstance(item, TaskItem):
        return replace(metrics, task_guid=item.guid)
    return replace(
        metrics, instance_guid=item.guid, process_guid=item.process_guid, index=item.index
    )
