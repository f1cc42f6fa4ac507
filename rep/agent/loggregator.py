"""Switches Loggregator on for a cell. Its code is imported only if it is used."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING

from rep.base.clock import Clock
from rep.config.tls import TLSError, loggregator_context
from rep.lager.logger import Logger
from rep.model.config import Address, Config
from rep.store.protocol import Store

if TYPE_CHECKING:
    from rep.agent.forwarding import Forwarding
    from rep.output.loggregator.ingress import Ingress


async def real_ingress(config: Config) -> "Ingress":
    """The way to the agent on this machine. Raises `TLSError`."""

    def load() -> "Ingress":
        context = loggregator_context(config)
        import rep.agent.forwarding  # noqa: F401 - slow, so it is done off the event loop.
        from rep.output.loggregator.ingress import GRPCIngress

        return GRPCIngress(Address(*config.loggregator.address), context)

    return await asyncio.to_thread(load)


class Loggregator:
    """A machine's Loggregator agent, and what waits for it there.

    The store can be read only once, so this outlives a cell that is restarted in its process.
    """

    def __init__(self, open_ingress: Callable[[Config], Awaitable["Ingress"]] = real_ingress):
        self._open_ingress = open_ingress
        self._forwarding: Forwarding | None = None

    async def start(
        self, stack: AsyncExitStack, config: Config, store: Store, clock: Clock, logger: Logger
    ) -> "Forwarding | None":
        """Sends until `stack` closes. Gives None if that is off, or if its files are no good."""
        if not config.loggregator.is_on:
            return None
        try:
            ingress = await self._open_ingress(config)
        except TLSError as error:
            logger.error("failed-to-initialize-metron-client", error)
            return None
        from rep.agent.forwarding import Forwarding

        self._forwarding = self._forwarding or Forwarding(config, store, clock)
        await stack.enter_async_context(self._forwarding.sending(ingress, logger))
        return self._forwarding
