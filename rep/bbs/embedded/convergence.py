"""Convergence: the periodic pass that brings the records back to what is desired."""

from collections.abc import Iterable
from functools import partial
from itertools import repeat

from rep.bbs.embedded import lrp_rules
from rep.bbs.embedded.backlog import Steps
from rep.bbs.embedded.instances import Instances
from rep.bbs.embedded.task_records import TaskRecords
from rep.bbs.embedded.tasks import Tasks
from rep.bbs.embedded.updates import Updates
from rep.lager.logger import Logger
from rep.model.presence import CellPresence
from rep.model.records import EVACUATING, ORDINARY, SUSPECT, ActualLRP, ActualLRPState

_NO_LRP = ""
"""The backlog's queue for work on all LRPs."""


class Convergence:
    """Tracks which cells are present, and repairs what lost calls and lost cells leave behind."""

    def __init__(
        self,
        instances: Instances,
        updates: Updates,
        tasks: Tasks,
        task_records: TaskRecords,
        logger: Logger,
    ) -> None:
        self.cells: dict[str, CellPresence] = {}
        self._has_presences = False
        """Whether any cell was ever added. A lone cell never is, yet lives as long as its BBS."""
        self._instances = instances
        self._transitions = instances.transitions
        self._actuals = instances.actuals
        self._updates = updates
        self._tasks = tasks
        self._task_records = task_records
        self._logger = logger

    def add_cell(self, presence: CellPresence) -> None:
        """Records a cell as present, and gives its instances back the places that they had lost."""
        self.cells[presence.cell_id] = presence
        self._has_presences = True
        self._instances.trials.evacuating_cells.discard(presence.cell_id)
        outdated: dict[str, None] = {}
        for actual in self._actuals.on_cell(presence.cell_id):
            if actual.presence == SUSPECT or self._is_stranded(actual):
                guid, index = actual.process_guid, actual.index
                if replacement := self._actuals.get(guid, index):
                    self._transitions.discard(replacement)
                restored = lrp_rules.changed(actual, self._instances.clock(), presence=ORDINARY)
                self._actuals.move(actual, restored)
                self._instances.reconcile(guid, index)
                if self._actuals.revision(restored) != self._instances.desired.revision(guid):
                    outdated[guid] = None
        for guid in outdated:
            self._instances.begin_roll(guid)
        self._transitions.auction()

    def remove_cell(self, cell_id: str) -> None:
        """Records a cell as missing.

        A timer gives up its work at once, so that nothing is given up if the BBS is stopping too.
        """
        if self.cells.pop(cell_id, None):
            abandon = partial(self._abandon, cell_id)
            self._instances.timers.at(self._instances.clock(), ("abandon", cell_id), abandon)

    def auction_unplaced(self) -> None:
        self._instances.backlog.add(_NO_LRP, self._transitions.auction_unclaimed())
        self._tasks.auction_pending()

    def resume(self) -> None:
        """Takes up what an earlier run left. Cells get until the first convergence to appear."""
        self.auction_unplaced()
        self._tasks.kick(unchanged_ns=0)
        actuals = self._actuals.find()
        self._reconcile(_NO_LRP, ((actual.process_guid, actual.index) for actual in actuals))
        for guid, desire in list(self._instances.desired.desires.items()):
            placed = self._actuals.ordinary.get(guid, {})
            if not self._instances.bare and len(placed) != desire.lrp.instances:
                self._reconcile(guid, zip(repeat(guid), desire.indexes))
            if desire.revised:
                self._instances.begin_roll(guid)
            self._instances.note_vacancy(guid)
        self._transitions.auction()

    def converge(self) -> None:
        """Runs one pass. Its cost follows the cells and the repairs, not the instances."""
        instances = self._instances
        instances.backlog.add(_NO_LRP, instances.transitions.auction_unclaimed())
        for cell_id in {
            **self._actuals.by_cell,
            **self._task_records.by_cell,
            **instances.stops.by_cell,
        }:
            self._abandon(cell_id)
        for guid, index in list(instances.strays):
            instances.reconcile(guid, index)
        instances.backlog.add(_NO_LRP, (None for _ in iter(instances.timers.fire_next, False)))
        instances.transitions.auction()
        instances.forget_vacated()
        instances.desired.forget_stale_domains()
        self._updates.converge()
        self._tasks.converge()

    def _reconcile(self, queue: str, places: Iterable[tuple[str, int]]) -> None:
        """Reconciles each guid and index, in that queue of the backlog."""

        def steps() -> Steps:
            for guid, index in places:
                self._instances.reconcile(guid, index)
                yield

        self._instances.backlog.add(queue, steps())

    def _is_stranded(self, actual: ActualLRP) -> bool:
        """Whether an evacuation has set the instance aside, and found no cell to replace it on."""
        guid = actual.process_guid
        replacement = self._actuals.get(guid, actual.index)
        return (
            actual.presence == EVACUATING
            and replacement is not None
            and replacement.state is ActualLRPState.UNCLAIMED
            # An older one was set aside by a roll, which goes on.
            and self._actuals.revision(actual) == self._instances.desired.revision(guid)
        )

    def _abandon(self, cell_id: str) -> None:
        """If the cell is missing, fails its tasks and has its instances replaced."""
        instances = self._instances
        if cell_id in self.cells or (instances.bare and not self._has_presences):
            return
        self._tasks.abandon(cell_id)
        for stop in list(instances.stops.by_cell.get(cell_id, {}).values()):
            instances.gone(stop.key, stop.instance)
        lost = [each for each in self._actuals.on_cell(cell_id) if each.presence != SUSPECT]
        if lost:
            self._logger.info("cell-disappeared", {"cell-id": cell_id, "instances": len(lost)})
        for actual in lost:
            guid, index = actual.process_guid, actual.index
            if instances.bare:
                instances.gone(actual.key, actual.instance_key)
            elif actual.presence == ORDINARY and not self._actuals.get(guid, index, SUSPECT):
                instances.transitions.set_aside(actual, SUSPECT)
            else:
                self._actuals.delete(actual)
        # Only now, or a roll could move a record that is still on the list.
        for actual in lost:
            instances.reconcile(actual.process_guid, actual.index)
        instances.transitions.auction()
