"""The control plane inside the process, which `rep serve` and `rep up` both use."""

from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from contextlib import asynccontextmanager
from typing import Any

from rep.agent.admission import EmbeddedAdmission, WorkLog
from rep.agent.assembly import ControlPlane
from rep.base.clock import Clock, ticks
from rep.bbs.embedded.bbs import EmbeddedBBS
from rep.cell.cell import Cell
from rep.model.config import Config
from rep.output.store import CellSink, OutputStore
from rep.store.protocol import Store

_EXPIRY_INTERVAL_S = 30


class EmbeddedPlane:
    """An embedded BBS, with the output of its work and the log of what `/work` accepted."""

    def __init__(self, config: Config, bbs: EmbeddedBBS, *, store: Store, clock: Clock) -> None:
        self.bbs = bbs
        self.output = OutputStore(clock, store=store, is_down=self._is_down)
        self.work = WorkLog(clock)
        self._admission = EmbeddedAdmission(config, bbs=bbs, output=self.output, log=self.work)

    @property
    def has_work(self) -> bool:
        return bool(self.bbs.tasks or self.bbs.actuals)

    def for_cell(
        self, cell_id: str = "", on_start: Callable[[Cell], None] | None = None
    ) -> ControlPlane:
        """The control plane for one cell. `cell_id` is empty for a process's only cell."""

        @asynccontextmanager
        async def register(cell: Cell) -> AsyncIterator[bool]:
            if on_start:
                on_start(cell)
            yield self.has_work

        return ControlPlane(
            bbs=self.bbs,
            admission=self._admission.for_cell(cell_id),
            output=CellSink(self.output, cell_id),
            register=register,
        )

    def start(
        self, spawn: Callable[[Coroutine[Any, Any, None]], object], cells: Iterable[Cell]
    ) -> None:
        """Starts the plane's loops with `spawn`. Call it once all cells have started."""
        self.output.end_all_but(each.guid for cell in cells for each in cell.executor.containers())
        spawn(self.bbs.run())
        spawn(self._expire_output())

    def clear(self) -> None:
        """Forgets all work, and stops none of it."""
        self.bbs.clear()
        self.output.clear()
        self.work.verdicts.clear()

    def _is_down(self, guid: str, index: int) -> bool:
        """Whether an LRP is stopped, or wants an instance at this index and has none serving."""
        if lrp := self.bbs.desired.get(guid):
            actuals = self.bbs.actual_lrps(process_guid=guid, index=index)
            return not lrp.instances or (bool(actuals) and not any(a.serving for a in actuals))
        return False

    async def _expire_output(self) -> None:
        async for _ in ticks(_EXPIRY_INTERVAL_S):
            self.output.expire()
