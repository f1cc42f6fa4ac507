"""Scenarios about instance identity. Each docstring is the description that users see."""

import asyncio

from rep.model.config import Pause
from rep.model.records import ActualLRPState
from rep.simulation.generate.actions import run
from rep.simulation.generate.joined import JoinedStage

IDENTITY_ON = {
    "instance_identity_cred_dir": "/var/vcap/data/rep/instance_identity",
    "instance_identity_validity_period": Pause(64),
}


async def identity(stage: JoinedStage) -> None:
    """An app and a task get certificates. The app's is replaced, before and after a restart."""
    await stage.start(**IDENTITY_ON)
    await stage.app_is(stage.app(run(), certificate_properties={"organizational_unit": ["app:a"]}))
    await stage.task_is(stage.task(run()))
    await asyncio.sleep(60)
    with stage.fault("restart"):
        await stage.kill()
        await asyncio.sleep(2)
        await stage.start()
    await asyncio.sleep(60)


async def identity_errors(stage: JoinedStage) -> None:
    """Credentials cannot be written: a task is rejected, an app's expire, and identity goes off."""
    await stage.start(**IDENTITY_ON)
    app = stage.app(run())
    await stage.app_is(app)
    with stage.fault("credentials-unwritable"):
        stage.credentials.problem = "/var/vcap/data/rep/instance_identity: Read-only file system"
        await stage.task_is(stage.task(run()))
        await stage.app_is(app, ActualLRPState.CRASHED)
        await stage.empty()
        await stage.terminate()
        await stage.start()
