"""Scenarios in which a real part of the agent is given a faulty disk, BBS or runtime.

Each docstring is the description that users see.
"""

import asyncio
import dataclasses
import errno
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, cast

from rep.agent.worlds import World
from rep.backends.protocol import Backend, Owner
from rep.bbs.wire import bridge, routes
from rep.bbs.wire.schema import message_class
from rep.executor.registry import Registry
from rep.lager.logger import Logger
from rep.simulation.generate.actions import run
from rep.simulation.generate.faulty_store import FaultyFile, open_faulty_store
from rep.simulation.generate.joined import JoinedStage

_DATA = "/var/vcap/data"


async def failing_disk(stage: JoinedStage) -> None:
    """The cell evacuates as a watched disk fails and turns read-only. Another path is missing."""
    stage.callers.room_elsewhere = True
    stage.disk.mounts[_DATA] = 0
    await stage.start(disk_health_check_paths=(_DATA, "/var/vcap/store"))
    await stage.app_is(stage.app(run()))
    await asyncio.sleep(20)
    with stage.fault("failing-disk"):
        stage.disk.mounts[_DATA] = OSError(errno.EIO, "Input/output error", _DATA)
        await asyncio.sleep(15)
        stage.disk.mounts[_DATA] = os.ST_RDONLY
        await stage.exit()


async def unwritable_store(stage: JoinedStage) -> None:
    """The store cannot be written for a while. A task waits for it, and an app runs on."""
    file = FaultyFile()

    @asynccontextmanager
    async def with_real_store(world: World, logger: Logger) -> AsyncIterator[World]:
        async with open_faulty_store(file, logger) as store:
            registry = Registry(store, cell_id=stage.config.cell_id, clock=world.clock)
            yield dataclasses.replace(world, store=store, registry=registry)

    stage.fit = with_real_store
    await stage.start()
    await stage.app_is(stage.app(run()))
    with stage.fault("unwritable-store"):
        file.problem = "disk I/O error"
        guid = stage.task(run())
        await asyncio.sleep(20)
        file.problem = ""
    await stage.task_is(guid)


async def unreadable_record(stage: JoinedStage) -> None:
    """The BBS lists a task that the cell cannot decode, and each sync leaves it out."""
    await stage.start()
    cut_short = bridge.encode("Task", {"task_guid": "a-task", "cell_id": stage.config.cell_id})[:-1]
    listing: Any = message_class("Listing")()
    listing.records.append(cut_short)
    with stage.fault("bbs-errors"):
        stage.network.replies[routes.TASKS.path] = listing.SerializeToString()
        await asyncio.sleep(70)
        stage.network.replies.clear()
    await stage.task_is(stage.task(run()))


async def garbled_runtime(stage: JoinedStage) -> None:
    """The runtime's answers make no sense: a task fails inside the cell, and so does a sweep."""
    from rep.simulation.generate.garbled_engine import GarbledBackend  # Slow to import.

    garbled = asyncio.Event()

    @asynccontextmanager
    async def with_garbled_engine(world: World, logger: Logger) -> AsyncIterator[World]:
        backend = GarbledBackend(world.backend, Owner(stage.config.cell_id, ""), garbled, logger)
        yield dataclasses.replace(world, backend=cast(Backend, backend))

    stage.fit = with_garbled_engine
    await stage.start()
    with stage.fault("runtime-errors"):
        garbled.set()
        await stage.task_is(stage.task(run()))
        await asyncio.sleep(10)
        garbled.clear()
    await stage.task_is(stage.task(run()))
