"""Empties the outbox into the Loggregator agent, and says in the log when that fails."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from typing import Any

from rep.base.nursery import Nursery
from rep.base.retry import backoff
from rep.lager.logger import Logger
from rep.output.loggregator import wire
from rep.output.loggregator.ingress import Ingress, IngressError
from rep.output.loggregator.outbox import Outbox

_GATHER_S = 0.1
_LONGEST_PAUSE_S = 2
_FLUSH_S = 2
_REPORT_S = 10


class Sender:
    """Sends one batch at a time, and tries each again until the agent has it."""

    def __init__(
        self, outbox: Outbox, ingress: Ingress, *, batch_size: int, logger: Logger
    ) -> None:
        self._outbox = outbox
        self._delivery = outbox.delivery
        self._reported = replace(outbox.delivery)
        self._ingress = ingress
        self._batch_size = batch_size
        self._logger = logger
        self._closing = False

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Sends while the block lasts, and briefly afterwards. What is left stays in the outbox."""
        self._delivery.is_away = False
        tasks = Nursery(on_error=self._logger.internal_error)
        sending = tasks.spawn(self._send_all())
        tasks.spawn(self._report_losses())
        try:
            yield
            self._closing = True
            self._outbox.filled.set()
            await asyncio.wait([sending], timeout=_FLUSH_S)
        finally:
            self._closing = True
            await tasks.close()
            self._report_loss()

    async def _send_all(self) -> None:
        pauses = backoff(_GATHER_S, _LONGEST_PAUSE_S)
        async with aclosing(self._batches()) as batches:
            batch = await anext(batches, None)
            while batch is not None:
                sent_before = self._delivery.sent
                try:
                    async with self._ingress.stream() as send:
                        while batch is not None:
                            await send(batch)
                            self._note_sent(len(batch.batch))
                            batch = await anext(batches, None)
                except IngressError as error:
                    if self._delivery.sent > sent_before:  # The agent may only have restarted.
                        pauses = backoff(_GATHER_S, _LONGEST_PAUSE_S)
                    else:
                        self._note_away(error)
                    if self._closing:
                        return
                    await asyncio.sleep(next(pauses))

    async def _batches(self) -> AsyncGenerator[Any, None]:
        """Gives batches until it is closing and the outbox is empty. To ask on is to confirm."""
        while True:
            while parcels := self._outbox.load():
                is_behind = self._delivery.queued_bytes > 0
                for batch in wire.batches(parcels, self._batch_size):
                    yield batch
                await self._outbox.unload()
                if not (is_behind or self._closing):
                    await asyncio.sleep(_GATHER_S)
            if self._closing:
                return
            self._outbox.filled.clear()
            await self._outbox.filled.wait()

    def _note_sent(self, count: int) -> None:
        self._delivery.sent += count
        if self._delivery.is_away:
            self._delivery.is_away = False
            self._logger.info("loggregator-available")

    def _note_away(self, error: IngressError) -> None:
        if not self._delivery.is_away:
            self._delivery.is_away = True
            self._logger.error("loggregator-unavailable", error)

    async def _report_losses(self) -> None:
        while True:
            await self._outbox.overflowed.wait()
            self._outbox.overflowed.clear()
            self._report_loss()
            await asyncio.sleep(_REPORT_S)

    def _report_loss(self) -> None:
        """Logs what has been dropped since the last such line."""
        now, before = replace(self._delivery), self._reported
        lines = now.dropped_lines - before.dropped_lines
        metrics = now.dropped_metrics - before.dropped_metrics
        if lines or metrics:
            data = {"lines": lines, "metrics": metrics}
            self._logger.error("loggregator-dropped-envelopes", data=data)
        self._reported = now
