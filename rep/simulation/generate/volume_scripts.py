"""Scenarios about volume drivers. Each docstring is the description that users see."""

import asyncio

from rep.simulation.generate.actions import run
from rep.simulation.generate.joined import JoinedStage

_SHARE = {"driver": "nfsv3driver", "container_dir": "/data", "mode": "rw"}


async def volume_errors(stage: JoinedStage) -> None:
    """A volume driver fails to mount, unmount, answer, list its mounts and drop a stale one."""
    driver, mounts = stage.driver, [_SHARE | {"shared": {"volume_id": "share"}}]
    driver.installed = True
    await stage.start(volman_driver_paths="/var/vcap/data/voldrivers:/var/vcap/data/nfs")
    await stage.task_is(stage.task(run(), volume_mounts=mounts))
    await stage.empty()
    with stage.fault("volume-driver-errors"):
        for call in ("mount", "unmount"):
            driver.failing = {call}
            await stage.task_is(stage.task(run(), volume_mounts=mounts))
            await stage.empty()
        driver.failing = {"find"}
        await asyncio.sleep(31)
        for call in ("mounted", "unmount"):
            driver.failing = {call}
            await stage.terminate()
            await stage.start()
        driver.failing = set()
