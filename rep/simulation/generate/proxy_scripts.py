"""Scenarios about the proxy and egress rules. Each docstring is the description that users see."""

import asyncio

from rep.model.records import ActualLRPState
from rep.simulation.generate.actions import run
from rep.simulation.generate.identity_scripts import IDENTITY_ON
from rep.simulation.generate.joined import JoinedStage

_ON = {
    **IDENTITY_ON,
    "enable_container_proxy": True,
    "enable_container_proxy_healthcheck": True,
    "container_proxy_path": "/var/vcap/packages/proxy",
}


async def proxy(stage: JoinedStage) -> None:
    """An app runs behind Envoy, which outlives a restart, and turns routers away at the stop."""
    await stage.start(**_ON)
    checks = {"checks": [{"tcp_check": {"port": 8080}}]}
    await stage.app_is(stage.app(run(), check_definition=checks))
    await asyncio.sleep(20)
    with stage.fault("restart"):
        await stage.kill()
        await asyncio.sleep(2)
        await stage.start()
    await asyncio.sleep(20)


async def proxy_errors(stage: JoinedStage) -> None:
    """Envoy's files cannot be written at an app's stop, and then the proxy goes off."""
    await stage.start(**_ON)
    await stage.app_is(stage.app(run()))
    with stage.fault("credentials-unwritable"):
        stage.credentials.problem = "/var/vcap/data/rep/instance_identity: Read-only file system"
        await stage.empty()
        await stage.terminate()
        await stage.start()


async def egress_errors(stage: JoinedStage) -> None:
    """The check of the egress helper fails at the start, and an app has an invalid egress rule."""
    with stage.fault("runtime-errors"):
        stage.failing.add("check_firewall")
        await stage.start(egress_default="deny")
        stage.failing.clear()
    rule = {"protocol": "tcp", "destinations": ["db.example"], "ports": [5432]}
    app = stage.app(run(), checked=False, egress_rules=[rule])
    await stage.app_is(app, ActualLRPState.CRASHED)
