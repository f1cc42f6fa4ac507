"""Scales each global service: an LRP that runs one instance on every cell that matches it."""

from rep.auctioneer import diego
from rep.auctioneer.cluster_view import ClusterView
from rep.auctioneer.criteria import host_label
from rep.auctioneer.fleet import Fleet, Snapshot
from rep.auctioneer.jobs import Demand, demand_of
from rep.bbs.errors import RefusedError
from rep.lager.logger import Logger
from rep.model.definitions import DesiredLRPUpdate
from rep.model.placement import Rules, stored_rules
from rep.model.records import ActualLRP


def cells_for(fleet: Fleet, demand: Demand, rules: Rules) -> set[str]:
    """Returns the cells that pass Diego's filters and the hard host rules, with room or without."""
    cells, _ = diego.compatible(fleet.cells, demand)
    hard = [a for a in rules.affinities if a.subject == "host_label" and not a.soft]
    checks = [host_label(demand, affinity).holds for affinity in hard]
    return {cell.cell_id for cell in cells if all(holds(cell) for holds in checks)}


def rescale(view: ClusterView, snapshot: Snapshot, guids: list[str], logger: Logger) -> None:
    """Sets each service's number of instances to the number of cells that match it."""
    fleet = Fleet(snapshot, ())
    for guid in guids:
        lrp = view.bbs.desired[guid]
        cell_ids = cells_for(fleet, demand_of(lrp), view.rule_index.lrps[guid])
        desire = view.bbs.desires[guid]
        if (standby := desire.standby) and (desire.failure or not cell_ids):
            # The last good version runs in its place, so it is that one's cells that count.
            if not (rules := stored_rules(standby.lrp)).is_global:
                continue
            cell_ids = cells_for(fleet, demand_of(standby.lrp), rules)
        wanted = len(cell_ids)
        # A cell that missed one call, or has yet to come back after a restart, still counts.
        sure = snapshot.cell_states.complete and bool(snapshot.cell_states.by_id)
        if wanted > lrp.instances or (wanted < lrp.instances and sure):
            data = {"process-guid": guid, "from": lrp.instances, "to": wanted}
            spare = _spare(view.bbs.actual_lrps(process_guid=guid), cell_ids)
            update = DesiredLRPUpdate(instances=wanted)
            try:
                view.bbs.update_lrp(guid, update, snapshot.request_id, spare=spare)
            except RefusedError as error:
                logger.error("failed-to-scale-global-service", error, data)
            else:
                logger.info("scaled-global-service", data)


def _spare(actuals: list[ActualLRP], cell_ids: set[str]) -> list[int]:
    """Lists the indexes to drop in a scale-down: those on other cells, then those on no cell."""
    at_home = {actual.index for actual in actuals if actual.cell_id in cell_ids}
    ordered = sorted(actuals, key=lambda actual: (not actual.cell_id, -actual.index))
    return [actual.index for actual in ordered if actual.index not in at_home]
