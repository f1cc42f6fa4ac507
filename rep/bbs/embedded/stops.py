"""Tells cells to stop instances."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from msgspec import Struct

from rep.base.clock import Clock
from rep.bbs.clients import CellClient, CellUnreachableError
from rep.bbs.embedded.outbox import Outbox
from rep.bbs.embedded.timers import Timers
from rep.lager.logger import Logger
from rep.model.records import ActualLRPInstanceKey, ActualLRPKey
from rep.store.protocol import Store

_FIRST_PAUSE_NS = 10**9
_MAX_PAUSE_NS = 30 * 10**9
MAX_DRAIN_NS = 10 * 10**9
_DRAIN_PAUSE_NS = 10**8


class Stop(Struct, frozen=True, gc=False):
    """An order to stop one instance, from `due_ns` on."""

    key: ActualLRPKey
    instance: ActualLRPInstanceKey
    due_ns: int


class Stops:
    """The orders to stop. Each is stored, and sent again until its instance is known to be gone."""

    def __init__(
        self,
        store: Store,
        *,
        clock: Clock,
        logger: Logger,
        timers: Timers,
        cells: CellClient | None,
        to_cells: Outbox,
        on_gone: Callable[[ActualLRPKey, ActualLRPInstanceKey], object],
    ) -> None:
        self._clock = clock
        self._logger = logger
        self._timers = timers
        self._cells = cells
        self._to_cells = to_cells
        self._on_gone = on_gone
        self._is_busy: Callable[[str], bool] = lambda _: False
        self._table = store.table("bbs_stops", Stop)
        self.by_cell: dict[str, dict[str, Stop]] = {}
        self.counts = Counter[str]()
        """By process guid, with no zeros."""
        for stop in self._table.load().values():
            self._track(stop)

    def find(self, instance: ActualLRPInstanceKey) -> Stop | None:
        on_cell = self.by_cell.get(instance.cell_id)
        return on_cell.get(instance.instance_guid) if on_cell else None

    def drain_while(self, is_busy: Callable[[str], bool]) -> None:
        """Delays each stop, by up to `MAX_DRAIN_NS`, while its instance's guid `is_busy`."""
        self._is_busy = is_busy

    def is_due(self, stop: Stop) -> bool:
        grace_ns = MAX_DRAIN_NS if self._is_busy(stop.instance.instance_guid) else 0
        return stop.due_ns + grace_ns <= self._clock()

    def order(self, key: ActualLRPKey, instance: ActualLRPInstanceKey, after_ns: int = 0) -> None:
        """Has the instance stopped after `after_ns`, unless there is an order for it already."""
        if not self.find(instance):
            stop = Stop(key, instance, self._clock() + after_ns)
            self._table.put(_name(instance), stop)
            self._track(stop)

    def forget(self, instance: ActualLRPInstanceKey) -> bool:
        """Drops the instance's order, and returns whether there was one."""
        if not (stop := self.find(instance)):
            return False
        self.counts[guid := stop.key.process_guid] -= 1
        if not self.counts[guid]:
            del self.counts[guid]
        on_cell = self.by_cell[instance.cell_id]
        del on_cell[instance.instance_guid]
        if not on_cell:
            del self.by_cell[instance.cell_id]
        self._table.delete(_name(instance))
        return True

    def _track(self, stop: Stop) -> None:
        self.counts[stop.key.process_guid] += 1
        self.by_cell.setdefault(stop.instance.cell_id, {})[stop.instance.instance_guid] = stop
        self._send_at(stop.due_ns, stop, _FIRST_PAUSE_NS)

    def _send_at(self, due_ns: int, stop: Stop, pause_ns: int) -> None:
        if self._cells:
            call = partial(self._ask, self._cells, stop, pause_ns)
            send = partial(self._to_cells.send, stop.instance.cell_id, stop.instance, call)
            if due_ns <= self._clock():
                send()
            else:
                self._timers.at(due_ns, stop.instance, send)

    async def _ask(self, cells: CellClient, stop: Stop, pause_ns: int) -> None:
        if self.find(stop.instance) is not stop:
            return
        if not self.is_due(stop):
            self._send_at(self._clock() + _DRAIN_PAUSE_NS, stop, pause_ns)
            return
        try:
            await cells.stop_lrp_instance(stop.key, stop.instance)
            pause_ns = _MAX_PAUSE_NS
        except CellUnreachableError as error:
            # A cell gives the same error for an instance that it does not have.
            if await _is_gone(cells, stop.instance):
                self._on_gone(stop.key, stop.instance)
            else:
                keys = {"lrp-key": stop.key, "lrp-instance-key": stop.instance}
                self._logger.error("failed-stopping-lrp-instance", error, keys)
        finally:
            if self.find(stop.instance) is stop:
                self._send_at(self._clock() + pause_ns, stop, min(2 * pause_ns, _MAX_PAUSE_NS))


async def _is_gone(cells: CellClient, instance: ActualLRPInstanceKey) -> bool:
    with suppress(CellUnreachableError):
        state = await cells.state(instance.cell_id)
        return all(lrp.instance_guid != instance.instance_guid for lrp in state.lrps)
    return False


def _name(instance: ActualLRPInstanceKey) -> str:
    return f"{instance.cell_id}/{instance.instance_guid}"
