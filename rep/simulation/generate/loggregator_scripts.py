"""The scenario about Loggregator. Its docstring is the description that users see."""

import asyncio
import dataclasses
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext

from rep.agent.loggregator import Loggregator
from rep.config.tls import loggregator_context
from rep.model.config import Address, Config
from rep.model.loggregator import LoggregatorSettings
from rep.output.loggregator.ingress import IngressError, Send
from rep.simulation.generate.actions import run, serial, variables
from rep.simulation.generate.joined import JoinedStage

_SETTINGS = LoggregatorSettings(use_v2_api=True)
_MEGABYTE = ("x" * 9999 + "\n") * 100


class _Agent:
    """An `Ingress` that takes every batch, unless it is `down`."""

    has_files = False
    down = False

    async def open(self, config: Config) -> "_Agent":
        if not self.has_files:
            loggregator_context(config)
        return self

    @asynccontextmanager
    async def stream(self) -> AsyncIterator[Send]:
        yield self._send

    async def _send(self, _batch: object) -> None:
        if self.down:
            raise IngressError(f"{Address(*_SETTINGS.address)}: connection refused")


async def loggregator_outage(stage: JoinedStage) -> None:
    """Loggregator lacks its files. Then it is away while a task prints more than can wait."""
    agent = _Agent()
    link = Loggregator(agent.open)
    stage.fit = lambda world, _: nullcontext(dataclasses.replace(world, loggregator=link))
    await stage.start(loggregator=_SETTINGS)
    await stage.terminate()
    agent.has_files = True
    await stage.start()
    await asyncio.sleep(5)
    with stage.fault("loggregator-outage"):
        agent.down = True
        steps = serial(*[run(duration="1s")] * 20)
        await stage.task_is(stage.task(steps, env=variables(output=_MEGABYTE), log_guid="noisy"))
        agent.down = False
    await asyncio.sleep(15)
