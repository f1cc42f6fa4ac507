"""Connects a cell's output and metrics to Loggregator. `loggregator` imports it when it is on."""

import os
from contextlib import AbstractAsyncContextManager

from rep.base.clock import Clock
from rep.cell import cell_report
from rep.cell.cell import Cell
from rep.executor.container_report import ContainerReport
from rep.executor.ledger import MB
from rep.lager.logger import Logger
from rep.model.config import Config
from rep.output.envelope import Envelope, OutputSink
from rep.output.loggregator.ingress import Ingress
from rep.output.loggregator.lines import Lines
from rep.output.loggregator.metrics import Metrics
from rep.output.loggregator.outbox import Outbox
from rep.output.loggregator.sender import Sender
from rep.store.protocol import Store


class Forwarding:
    """One cell's outbox, and the parts that fill it."""

    def __init__(self, config: Config, store: Store, clock: Clock) -> None:
        self._settings = settings = config.loggregator
        self._clock = clock
        self._outbox = outbox = Outbox(store, config.cell_id)
        self._lines = Lines(outbox, store, cell_id=config.cell_id, origin=settings.job_origin)
        self.meter = Metrics(
            outbox,
            clock,
            origin=settings.job_origin,
            source_id=settings.source_id,
            instance_id=settings.instance_id or config.cell_id,
        )

    def sending(self, ingress: Ingress, logger: Logger) -> AbstractAsyncContextManager[None]:
        batch_size = self._settings.batch_size
        return Sender(self._outbox, ingress, batch_size=batch_size, logger=logger).running()

    def beside(self, sink: OutputSink) -> OutputSink:
        """A sink that gives each envelope both to `sink` and to Loggregator."""
        return _Both(sink, self._lines)

    async def report_on(self, cell: Cell) -> None:
        """Starts the periodic metrics. Call it once the cell has restored its containers."""
        config, executor = cell.config, cell.executor
        self._lines.end_all_but({container.guid for container in executor.containers()})
        memory_mb = (await executor.runtime.backend.capacity()).memory_bytes / MB
        cell.metrics.on_samples = ContainerReport(
            config,
            self.meter,
            self._lines.printed_bytes,
            cores_per_share=(os.cpu_count() or 1) / memory_mb,
            clock=self._clock,
        ).send
        self.meter.duration("StalledGardenDuration", 0)  # A cell that it stalls does not start.
        cell.spawn_loop(cell_report.report_capacity_and_requests(cell, self.meter))
        cell.spawn_loop(cell_report.report_health(cell))


class _Both:
    def __init__(self, *sinks: OutputSink) -> None:
        self._sinks = sinks

    def write(self, envelope: Envelope) -> None:
        for sink in self._sinks:
            sink.write(envelope)

    def end(self, guid: str) -> None:
        for sink in self._sinks:
            sink.end(guid)
