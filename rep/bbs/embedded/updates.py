"""Brings changed internal routes and metric tags to the instances that are running."""

from collections.abc import Iterable
from functools import partial

from rep.bbs.clients import CellClient
from rep.bbs.embedded.actual_records import ActualRecords
from rep.bbs.embedded.backlog import Backlog, Steps
from rep.bbs.embedded.desired_records import DesiredRecords
from rep.bbs.embedded.outbox import Outbox
from rep.model.auction import LRPUpdate
from rep.model.definitions import DesiredLRP
from rep.model.records import ActualLRP, ActualLRPState, internal_routes


class Updates:
    """Sends cells the updates of their instances, until their reports show them applied."""

    def __init__(
        self,
        desired: DesiredRecords,
        actuals: ActualRecords,
        backlog: Backlog,
        *,
        cells: CellClient | None,
        to_cells: Outbox,
    ) -> None:
        self._desired = desired
        self._actuals = actuals
        self._backlog = backlog
        self._cells = cells
        self._to_cells = to_cells
        self._behind: dict[str, dict[int, None]] = {}

    def announce(self, before: DesiredLRP, after: DesiredLRP) -> None:
        """Updates the LRP's running instances, if its routes or tags have changed."""
        same_routes = internal_routes(before) == internal_routes(after)
        if not same_routes or before.metric_tags != after.metric_tags:
            guid = after.process_guid
            self._backlog.add(guid, self._send_all(guid, self._actuals.ordinary.get(guid, ())))

    def check(self, reported: ActualLRP) -> None:
        """Notes an instance that reports old values, as after an update made during its start."""
        if self._cells and self._update_for(reported):
            self._note_behind(reported)

    def converge(self) -> None:
        """Sends the update again to each instance that may still lack it."""
        behind, self._behind = self._behind, {}
        for guid, indexes in behind.items():
            self._backlog.add(guid, self._send_all(guid, indexes))

    def _note_behind(self, actual: ActualLRP) -> None:
        self._behind.setdefault(actual.process_guid, {})[actual.index] = None

    def _send_all(self, guid: str, indexes: Iterable[int]) -> Steps:
        for index in list(indexes):
            if actual := self._actuals.get(guid, index):
                self._send(actual)
            yield

    def _send(self, actual: ActualLRP) -> None:
        if self._cells and (update := self._update_for(actual)):
            self._note_behind(actual)  # In case it is lost.
            instance = actual.instance_key
            call = partial(self._cells.update_lrp_instance, actual.key, instance, update)
            self._to_cells.send(actual.cell_id, ("update", instance), call)

    def _update_for(self, actual: ActualLRP) -> LRPUpdate | None:
        lrp = self._desired.lrps.get(actual.process_guid)
        ever_changed = lrp and lrp.modification_tag and lrp.modification_tag.index
        if not lrp or not ever_changed or actual.state is not ActualLRPState.RUNNING:
            return None
        routes = internal_routes(lrp) if "internal-router" in lrp.routes else ()
        dynamic = {"INDEX": str(actual.index), "INSTANCE_GUID": actual.instance_guid}
        tags = {name: dynamic.get(tag.dynamic, tag.static) for name, tag in lrp.metric_tags.items()}
        if routes == actual.actual_lrp_internal_routes and tags == actual.metric_tags:
            return None
        return LRPUpdate(internal_routes=routes, metric_tags=tags)
