"""What each cell of a cluster does with a `/work` item before and after reserving it."""

from typing import NamedTuple

from msgspec import UNSET

from rep.agent.admission import EmbeddedAdmission, RecordingAdmission, WorkLog
from rep.bbs.embedded import events
from rep.bbs.embedded.bbs import EmbeddedBBS
from rep.config.definitions import Defaults
from rep.model.auction import Item, LRPItem
from rep.model.config import Config
from rep.model.records import ActualLRPState, TaskState
from rep.output.store import OutputStore

_Place = tuple[str, int | None]


class _Reservation(NamedTuple):
    cell_id: str
    was_desired: bool


class Admissions:
    def __init__(
        self, config: Config, *, bbs: EmbeddedBBS, output: OutputStore, log: WorkLog
    ) -> None:
        self.bbs, self.output, self.log = bbs, output, log
        self.defaults = Defaults.of(config)
        self.reserved: dict[_Place, _Reservation] = {}
        """The cell of each item whose record does not name it yet."""
        self.speakers: dict[str, str] = {}
        """The cell whose container each task's output is from."""
        bbs.listen(self._note if bbs.bare else self._forget_output)

    def for_cell(self, config: Config) -> RecordingAdmission:
        if self.bbs.bare:
            return _Bare(config, self)
        return _Placed(config, self)

    def output_for(self, config: Config) -> "_CellOutput":
        return _CellOutput(config.cell_id, self)

    def _forget_output(self, event: events.Event) -> None:
        """A new task must not show what an earlier one with its guid said."""
        if isinstance(event, events.TaskCreated):
            self.output.forget(event.task.task_guid)

    def _note(self, event: events.Event) -> None:
        match event:
            case events.TaskChanged(_, task) | events.TaskRemoved(task):
                self.reserved.pop((task.task_guid, None), None)
            case events.ActualLRPInstanceChanged(_, lrp) | events.ActualLRPInstanceRemoved(lrp):
                self.reserved.pop((lrp.process_guid, lrp.index), None)


class _CellOutput:
    """A task may be running again elsewhere while its old container here is still going."""

    def __init__(self, cell_id: str, shared: Admissions) -> None:
        self._cell_id = cell_id
        self._output = shared.output
        self._speakers = shared.speakers

    def write(self, guid: str, data: bytes, *, own: bool, stderr: bool = False) -> None:
        if self._speakers.get(guid, self._cell_id) == self._cell_id:
            self._output.write(guid, data, own=own, stderr=stderr)

    def end(self, guid: str) -> None:
        if self._speakers.get(guid, self._cell_id) == self._cell_id:
            self._speakers.pop(guid, None)
            self._output.end(guid)


class _Placed(RecordingAdmission):
    """Behind an auctioneer, which may send a task twice, or one that has finished."""

    def __init__(self, config: Config, shared: Admissions) -> None:
        super().__init__(output=shared.output, log=shared.log, cell_id=config.cell_id)
        self._bbs = shared.bbs
        self._speakers = shared.speakers

    def accepted(self, item: Item) -> None:
        task = None if isinstance(item, LRPItem) else self._bbs.tasks.get(item.guid)
        if task and task.state is not TaskState.PENDING:  # It keeps the output that it has.
            self._log.note(item, "", self._cell_id)
            return
        super().accepted(item)
        if task:
            self._speakers[item.guid] = self._cell_id


class _Bare(EmbeddedAdmission):
    """As under `rep serve`, but work may be on another cell, or desired and waiting for one."""

    def __init__(self, config: Config, shared: Admissions) -> None:
        super().__init__(
            config,
            bbs=shared.bbs,
            output=shared.output,
            log=shared.log,
            defaults=shared.defaults,
            cell_id=config.cell_id,
        )
        self._reserved = shared.reserved
        self._speakers = shared.speakers

    def objection(self, item: Item) -> str:
        guid, index = place = _place(item)
        holder = self._reserved[place].cell_id if place in self._reserved else ""
        if isinstance(item, LRPItem):
            if (actual := self._actual(item)) and actual.placed:
                holder = actual.cell_id
            where = "this cell" if holder == self._cell_id else holder
            return holder and f"index {index} of {guid} is already on {where}"
        if (task := self._bbs.tasks.get(guid)) and task.state is TaskState.RUNNING:
            holder = task.cell_id
        # On this cell, the ledger refuses it in Diego's words.
        return "" if holder in ("", self._cell_id) else f"task {guid} is already on {holder}"

    def accepted(self, item: Item) -> None:
        if was_desired := item.definition is UNSET and self._is_desired(item):
            RecordingAdmission.accepted(self, item)
        else:
            super().accepted(item)
        self._reserved[_place(item)] = _Reservation(self._cell_id, was_desired)
        if not isinstance(item, LRPItem):
            self._speakers[item.guid] = self._cell_id

    def withdrawn(self, item: Item, reason: str) -> None:
        reservation = self._reserved.pop(_place(item), None)
        if reservation and reservation.was_desired:  # It goes on waiting.
            RecordingAdmission.withdrawn(self, item, reason)
        else:
            super().withdrawn(item, reason)

    def _is_desired(self, item: Item) -> bool:
        if isinstance(item, LRPItem):
            actual = self._actual(item)
            return actual is not None and actual.state is ActualLRPState.UNCLAIMED
        task = self._bbs.tasks.get(item.guid)
        return task is not None and task.state is TaskState.PENDING


def _place(item: Item) -> _Place:
    return (item.process_guid, item.index) if isinstance(item, LRPItem) else (item.guid, None)
