"""Submits a scenario's apps and tasks to the BBS, each at its time."""

import asyncio
import itertools
import random
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from rep.base.clock import monotonic_s
from rep.bbs.embedded.bbs import EmbeddedBBS
from rep.config.definitions import read_definition
from rep.model.actions import EnvironmentVariable
from rep.model.definitions import DesiredLRP, DesiredLRPUpdate
from rep.model.duration import format_duration
from rep.model.records import Task
from rep.model.scenario import Apps, Arrivals, Tasks
from rep.model.simulated_work import APP, DOWNLOAD, PORT, RUN


def app_template(apps: Apps, *, stack: str, where: str) -> DesiredLRP:
    """Builds the LRP that an entry's apps are copies of."""
    fields = APP | {
        "ports": [PORT, *_fixed_ports(apps)],
        "metric_tags": {"source_id": {"static": apps.name}},
    }
    if "monitor" in apps.definition:
        del fields["check_definition"]
    lrp = read_definition(fields | _common(apps, stack), DesiredLRP, where=where)
    return replace(lrp, process_guid=apps.name, domain=apps.name, instances=apps.instances)


def task_template(tasks: Tasks, *, stack: str, where: str) -> Task:
    fields = {"action": {"serial": {"actions": [DOWNLOAD, RUN]}}}
    task = read_definition(fields | _common(tasks, stack), Task, where=where)
    return replace(task, task_guid=tasks.name, domain=tasks.name)


class Calendar:
    """Submits work at the scenario's times, which count from when the calendar is made."""

    def __init__(self, bbs: EmbeddedBBS) -> None:
        self._bbs = bbs
        self._began_s = monotonic_s()

    def now_s(self) -> float:
        return monotonic_s() - self._began_s

    async def until(self, at_s: float) -> None:
        """Sleeps until a time. If it is due, does not yield, so arrivals share an auction."""
        if (left_s := at_s - self.now_s()) > 1e-6:
            await asyncio.sleep(left_s)

    async def desire_apps(self, apps: Apps, lrp: DesiredLRP, rng: random.Random) -> None:
        """Creates, changes and removes one entry's apps."""
        living: dict[str, None] = {}

        async def leave(guid: str, after_s: float) -> None:
            await asyncio.sleep(after_s)
            del living[guid]
            self._bbs.remove_lrp(guid)

        async def change() -> None:
            for each in sorted(apps.changes, key=lambda each: each.at):
                await self.until(each.at)
                for guid in living:
                    self._bbs.update_lrp(guid, DesiredLRPUpdate(instances=each.instances))
                    if each.restart:
                        self._bbs.restart_lrp(guid)

        async with asyncio.TaskGroup() as group:
            group.create_task(change())
            for at_s, guid in _schedule(apps, rng):
                await self.until(at_s)
                self._bbs.desire_lrp(replace(lrp, process_guid=guid))
                living[guid] = None
                if apps.lives:
                    group.create_task(leave(guid, apps.lives.draw(rng)))

    async def desire_tasks(self, tasks: Tasks, task: Task, rng: random.Random) -> None:
        for at_s, guid in _schedule(tasks, rng):
            await self.until(at_s)
            env = task.env
            if tasks.takes:
                takes = format_duration(tasks.takes.draw(rng))
                env += (EnvironmentVariable(name="SIM_DURATION", value=takes),)
            self._bbs.desire_task(replace(task, task_guid=guid, env=env))


def _schedule(arrivals: Arrivals, rng: random.Random) -> Iterator[tuple[float, str]]:
    """Yields the time and the guid of each arrival."""
    numbers, at_s = itertools.count(1), float(arrivals.at)
    while True:
        at_s += arrivals.every.draw(rng) if arrivals.every else 0
        if arrivals.until and at_s > arrivals.until:
            return
        for n in itertools.islice(numbers, arrivals.count):
            yield at_s, f"{arrivals.name}-{n}" if arrivals.numbered else arrivals.name
        if not arrivals.every:
            return


def _common(arrivals: Arrivals, stack: str) -> dict[str, Any]:
    rules = {
        f"placement.{key}": str(value).lower() if isinstance(value, bool) else value
        for key, value in arrivals.rules.items()
    }
    return {
        "rootfs": f"preloaded:{stack}",
        "memory_mb": arrivals.memory_mb,
        "disk_mb": arrivals.disk_mb,
        "placement_tags": list(arrivals.placement_tags),
        "network": {"properties": rules} if rules else None,
        **arrivals.definition,
    }


def _fixed_ports(apps: Apps) -> list[int]:
    """Returns the container ports of the `host_ports` rule, which the definition must list."""
    items = str(apps.rules.get("host_ports", "")).split(",")
    texts = (item.partition("/")[0].rpartition(":")[2].strip() for item in items)
    ports = {int(text) for text in texts if text.isascii() and text.isdigit() and len(text) < 6}
    return sorted(ports - {PORT})
