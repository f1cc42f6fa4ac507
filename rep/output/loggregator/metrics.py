"""Turns the metrics of a cell and of its containers into envelopes for the outbox."""

from collections.abc import Mapping

from rep.base.clock import Clock
from rep.output.loggregator import wire
from rep.output.loggregator.outbox import Outbox
from rep.output.loggregator.parcel import Parcel
from rep.output.meter import Meter

Tags = Mapping[str, str]
Values = Mapping[str, tuple[float, str]]
"""The value and the unit of some gauges, by name."""


class Metrics(Meter):
    """The `Meter` that sends. A workload's `tags` must be those of `lines.workload_tags`."""

    def __init__(
        self, outbox: Outbox, clock: Clock, *, origin: str, source_id: str, instance_id: str
    ) -> None:
        self.delivery = outbox.delivery
        self._outbox = outbox
        self._clock = clock
        self._origin = origin
        self._own = {"source_id": source_id, "instance_id": instance_id}

    def count(self, name: str) -> None:
        self._put(self._own, {}, counter={"name": name, "delta": 1})

    def gauge(
        self, name: str, value: float, unit: str = "Metric", tags: Tags | None = None
    ) -> None:
        self._put(self._own, tags or {}, gauge=_gauge({name: (value, unit)}))

    def workload_gauges(self, tags: Tags, values: Values) -> None:
        self._put(tags, tags, gauge=_gauge(values))

    def workload_total(self, tags: Tags, name: str, total: int) -> None:
        """Sends a counter's total. As in Diego, it has the workload's ids, but not its tags."""
        self._put(tags, {}, counter={"name": name, "total": total})

    def workload_timer(self, tags: Tags, name: str, start_ns: int, stop_ns: int) -> None:
        self._put(tags, tags, timer={"name": name, "start": start_ns, "stop": stop_ns})

    def _put(self, ids: Tags, tags: Tags, **content: object) -> None:
        data = wire.encode(self._clock(), ids, {"origin": self._origin, **tags}, **content)
        self._outbox.put(Parcel(data=data))


def _gauge(values: Values) -> dict[str, object]:
    return {"metrics": {name: {"value": v, "unit": unit} for name, (v, unit) in values.items()}}
