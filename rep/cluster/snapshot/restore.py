"""Starts a snapshot's work on a cluster, with each instance on the cell that had it."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from rep.base.pacing import paced
from rep.bbs.errors import RefusedError
from rep.cell import run_request
from rep.cluster.core import Cluster
from rep.cluster.faults import machines_of
from rep.cluster.snapshot.files import CELL_STATES, SCHEDULING_INFOS, HeldTask
from rep.cluster.snapshot.fleet import App, Fleet
from rep.config.files import ConfigError
from rep.executor.container import Container, RunRequest, State
from rep.model import gojson
from rep.model.actions import EnvironmentVariable
from rep.model.auction import Item, LRPItem, TaskItem
from rep.model.definitions import DesiredLRP, MetricTagValue
from rep.model.profile import Durations, Failures, Spread
from rep.model.records import ActualLRPInstanceKey, Task
from rep.model.simulated_work import APP, RUN

TASK_DURATION = "5m"
"""How long a snapshot's tasks go on: it does not say."""

_POLL_S = 0.01
_AT_ONCE = Durations(create=Spread(0))


async def restore(cluster: Cluster, fleet: Fleet) -> None:
    """Returns once all the work runs. Call it before any fault can strike. Raises `ConfigError`."""
    restorer = _Restorer(cluster, fleet)
    with _without_delays_or_failures(cluster):
        async for cell_id, task in paced(fleet.tasks.values()):
            restorer.add_task(cell_id, task)
        apps = fleet.apps.values()
        async for app in paced(app for app in apps if len(app.placed) == app.info.instances):
            restorer.add_app(app)
        # These need an auction. With no pause, it cannot take the room of one that is yet to come.
        for app in apps:
            if len(app.placed) < app.info.instances:
                restorer.add_app(app)
        starting = restorer.containers
        while starting:
            while starting and starting[-1].state in (State.RUNNING, State.COMPLETED):
                starting.pop()
            await asyncio.sleep(_POLL_S)  # The last one lets the cells tell the BBS.


@contextmanager
def _without_delays_or_failures(cluster: Cluster) -> Iterator[None]:
    profiles = [(machine, machine.profile) for machine in machines_of(cluster).values()]
    for machine, profile in profiles:
        machine.profile = replace(profile, durations=_AT_ONCE, failures=Failures())
    try:
        yield
    finally:
        for machine, profile in profiles:
            machine.profile = profile


class _Restorer:
    """Gives work to the BBS as already placed, and to its cell as already admitted."""

    def __init__(self, cluster: Cluster, fleet: Fleet) -> None:
        self.containers: list[Container] = []
        self._cluster = cluster
        self._fleet = fleet
        self._lrp = gojson.convert(APP, DesiredLRP)
        lasting = EnvironmentVariable(name="SIM_DURATION", value=TASK_DURATION)
        self._task = replace(gojson.convert({"action": RUN}, Task), env=(lasting,))

    def add_app(self, app: App) -> None:
        lrp = self._desired(app)
        keys = {
            index: ActualLRPInstanceKey(held.instance_guid, cell_id)
            for index, (cell_id, held) in app.placed.items()
        }
        with self._refusals(SCHEDULING_INFOS, lrp.process_guid):
            self._cluster.bbs.adopt_lrp(lrp, keys)
        # These have started already. Only a replacement downloads, and waits for its check.
        started = replace(lrp, setup=None, check_definition=None)
        for index, (cell_id, held) in app.placed.items():
            item = LRPItem(
                instance_guid=held.instance_guid,
                process_guid=lrp.process_guid,
                index=index,
                domain=lrp.domain,
                placement_tags=lrp.placement_tags or None,
                rootfs=lrp.rootfs,
                memory_mb=held.memory_mb,
                disk_mb=held.disk_mb,
                max_pids=lrp.max_pids,
            )
            self._cluster.output.open(item.guid, alias=lrp.process_guid)
            container = self._run(cell_id, item, run_request.for_lrp(started, item))
            container.metric_tags = run_request.metric_tags(lrp, item)

    def add_task(self, cell_id: str, held: HeldTask) -> None:
        cluster = self._cluster
        # A cell does not know the rootfs of a task that it has only reserved.
        rootfs = held.rootfs or f"preloaded:{cluster.members[cell_id].config.default_stack}"
        item = TaskItem(
            guid=held.guid,
            domain=held.domain,
            rootfs=rootfs,
            memory_mb=held.memory_mb,
            disk_mb=held.disk_mb,
        )
        fields = {key: getattr(item, key) for key in ("domain", "rootfs", "memory_mb", "disk_mb")}
        task = replace(self._task, task_guid=held.guid, **fields)
        with self._refusals(CELL_STATES, held.guid):
            cluster.bbs.check(task)
        cluster.bbs.adopt_task(task, cell_id)
        cluster.output.open(held.guid, cell_id=cell_id)
        self._run(cell_id, item, run_request.for_task(cluster.bbs.tasks[held.guid]))

    def _desired(self, app: App) -> DesiredLRP:
        """The LRP, as large as its instances really are: a cell adds a proxy and a rootfs."""
        info, held = app.info, [each for _, each in app.placed.values()]
        with_proxy_mb = info.memory_mb and info.memory_mb + self._fleet.proxy_memory_mb
        return replace(
            self._lrp,
            process_guid=info.process_guid,
            domain=info.domain,
            rootfs=info.rootfs,
            instances=info.instances,
            memory_mb=max((each.memory_mb for each in held), default=with_proxy_mb),
            disk_mb=max((each.disk_mb for each in held), default=info.disk_mb),
            max_pids=info.max_pids,
            placement_tags=info.placement_tags or (),
            metric_tags={"source_id": MetricTagValue(static=info.process_guid)},
        )

    def _run(self, cell_id: str, item: Item, request: RunRequest) -> Container:
        cell = self._cluster.members[cell_id].cell
        assert cell
        container = cell.executor.reserve(item, cell.logger)
        container.tentative = False
        cell.executor.run(container, request, cell.logger)
        self.containers.append(container)
        return container

    @contextmanager
    def _refusals(self, listing: str, guid: str) -> Iterator[None]:
        try:
            yield
        except RefusedError as error:
            where = f"{self._fleet.directory}: {listing}"
            raise ConfigError(f'{where}: "{guid[:100]}": {error}') from error
