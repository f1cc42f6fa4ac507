"""What the cell says of itself in `/state` and `/container_metrics`."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from rep.executor.container import Container, State
from rep.executor.executor import Executor
from rep.executor.ledger import MB
from rep.executor.metrics import Sample
from rep.lager.logger import Logger
from rep.model.auction import CellMetrics, CellState, ContainerMetrics, LRPItem, TaskItem
from rep.model.config import Config
from rep.model.records import TaskState
from rep.model.rootfs import PRELOADED_SCHEMES

_STARTING = (State.RESERVED, State.INITIALIZING, State.CREATED)


def cell_state(
    executor: Executor, *, config: Config, rep_url: str, evacuating: bool, logger: Logger
) -> CellState:
    logger.info("providing")
    containers = executor.containers(logger)
    logger.session("remaining-resources")
    with logger.session("volume-drivers").session("list-drivers").span("start", "end"):
        volume_drivers: tuple[str, ...] = ()  # rep mounts no volumes, so it offers no driver.
    state = CellState(
        rep_url=rep_url,
        cell_id=config.cell_id,
        cell_index=config.cell_index,
        rootfs_providers=_providers(config),
        available_resources=executor.ledger.available,
        total_resources=executor.ledger.total,
        lrps=[_lrp(each, each.item) for each in containers if isinstance(each.item, LRPItem)],
        tasks=[_task(each, each.item) for each in containers if isinstance(each.item, TaskItem)],
        starting_container_count=sum(each.state in _STARTING for each in containers),
        zone=config.zone,
        evacuating=evacuating,
        volume_drivers=volume_drivers,
        placement_tags=config.placement_tags,
        optional_placement_tags=config.optional_placement_tags,
    )
    data = {
        "available-resources": state.available_resources,
        "total-resources": state.total_resources,
        "num-lrps": len(state.lrps),
        "zone": state.zone,
        "evacuating": evacuating,
    }
    logger.info("provided", data)
    return state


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
    metrics = ContainerMetrics(
        metric_guid=container.request.metrics_guid if container.request else "",
        cpu_usage_fraction=sample.cpu_fraction,
        disk_usage_bytes=sample.usage.disk_bytes,
        disk_quota_bytes=item.disk_mb * MB,
        memory_usage_bytes=sample.usage.memory_bytes,
        memory_quota_bytes=item.memory_mb * MB,
        rx_bytes=sample.usage.rx_bytes,
        tx_bytes=sample.usage.tx_bytes,
    )
    if isinstance(item, TaskItem):
        return replace(metrics, task_guid=item.guid)
    return replace(
        metrics, instance_guid=item.guid, process_guid=item.process_guid, index=item.index
    )
