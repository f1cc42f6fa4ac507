"""Runs the process of a task that is attached to a client, as by `rep run -i`."""

import asyncio
from collections.abc import Awaitable
from contextlib import AsyncExitStack
from dataclasses import dataclass

from msgspec.structs import replace

from rep.backends import protocol as backends
from rep.executor.attachment import Attachment, Client
from rep.executor.container import Container
from rep.executor.steps.errors import StepError
from rep.executor.steps.run import ProcessRunner, RunStep
from rep.executor.steps.step import Ready
from rep.executor.steps.stop import Stop

ATTACH_TIMEOUT_S = 30


@dataclass(frozen=True, slots=True)
class AttachedStep:
    """Waits for a client, and then performs a run step with the client's streams."""

    step: RunStep
    container: backends.Container
    record: Container

    async def perform(self, stop: Stop, ready: Ready) -> None:
        if self.step.entry.mark.begun:
            raise StepError("the cell restarted, which cut the task off from its client")
        attachment = self.record.attachment = Attachment()
        try:
            try:
                async with stop.interrupts(), asyncio.timeout(ATTACH_TIMEOUT_S):
                    client = await attachment.client
            except TimeoutError:
                raise StepError(f"no client attached to it in {ATTACH_TIMEOUT_S} s") from None
            async with AsyncExitStack() as stack:
                runner: ProcessRunner = _Runner(self.container, attachment, client, stack)
                await replace(self.step, container=runner).perform(stop, ready)
        finally:
            attachment.client.cancel()
            attachment.settled.set()


@dataclass(frozen=True, slots=True)
class _Runner:
    """Starts a process as a session, which lasts until `stack` is closed."""

    container: backends.Container
    attachment: Attachment
    client: Client
    stack: AsyncExitStack

    async def run(
        self,
        spec: backends.ProcessSpec,
        output: backends.Output,
        cursor: backends.Cursor | None = None,
    ) -> backends.Process:
        def to_both(stream: backends.Stream, data: bytes) -> Awaitable[object] | None:
            output(stream, data)
            return self.client.output(stream, data)

        spec = replace(spec, terminal_size=self.client.terminal_size)
        opening = self.container.exec(spec, to_both, tty=self.client.tty)
        session = self.attachment.session = await self.stack.enter_async_context(opening)
        self.attachment.settled.set()
        return _SessionProcess(session)

    async def out_of_memory(self) -> bool:
        return await self.container.out_of_memory()


class _SessionProcess:
    """A `Session`, as the `Process` that a run step expects."""

    def __init__(self, session: backends.Session) -> None:
        self.ended = False
        self._session = session

    async def wait(self) -> int:
        status = await self._session.wait()
        self.ended = True
        return status

    async def until_ended(self) -> object:
        return await self.wait()

    async def signal(self, signal: int) -> None:
        await self._session.signal(signal)

    async def forget(self) -> None:
        """Does nothing: a session leaves no trace."""
