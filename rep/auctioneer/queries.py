"""Answers "why is it there?" and "where would it go?". No answer reserves anything."""

import asyncio
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from rep.auctioneer.auction import Auction
from rep.auctioneer.cluster_view import ClusterView
from rep.auctioneer.evaluation import Evaluation
from rep.auctioneer.explanations import explanation
from rep.auctioneer.fleet import Fleet, PluginResults, Snapshot
from rep.auctioneer.global_services import cells_for
from rep.auctioneer.history import History, Outcome
from rep.auctioneer.jobs import TASK, Demand, Job, Key, demand_of, name_of
from rep.auctioneer.room import Shortage
from rep.base.pacing import paced, paced_batches
from rep.bbs.errors import InvalidRequestError, ResourceNotFoundError
from rep.model.definitions import DesiredLRP
from rep.model.explanation import Explanation
from rep.model.placement import rules_of
from rep.model.records import ORDINARY, Task

MAX_PLANNED_DEFINITIONS = 100
MAX_PLANNED_INSTANCES = 250_000


async def explain(view: ClusterView, history: History, guid: str, index: int | None) -> Explanation:
    """Explains the last decision on a task or an instance. Raises `ResourceNotFoundError`.

    With no index it takes the LRP's first unplaced instance, or else the one that was placed last.
    """
    bbs = view.bbs
    if guid in bbs.desired:
        actuals = bbs.actuals.get(guid, {})
        if index is not None and index not in actuals:
            raise ResourceNotFoundError
        if not actuals:
            return await _explain_absence(view, bbs.desired[guid])
        waiting = sorted(i for i in history.waiting_indexes.get(guid, ()) if i in actuals)
        latest = history.latest.get(guid)
        if index is None:
            last = [latest.job.index] if latest and latest.job.index in actuals else []
            index = next(iter(waiting + last), min(actuals))
        cell_id, state = actuals[index].cell_id, actuals[index].state.value
        spread = Counter(each.cell_id for each in actuals.values() if each.cell_id)
    elif guid in bbs.tasks and index is None:
        index, cell_id, state = TASK, bbs.tasks[guid].cell_id, bbs.tasks[guid].state.value
        waiting = [TASK] if (guid, TASK) in history.waiting else []
        spread = Counter()
    else:
        raise ResourceNotFoundError
    outcome = history.waiting.get((guid, index)) or history.placement((guid, index))
    awaited = () if cell_id else bbs.awaited(guid, is_task=index == TASK)
    if outcome and not awaited and cell_id in ("", outcome.cell_id):
        found = _explain(
            outcome,
            history.snapshots.get(outcome.auction),
            newest=next(reversed(history.snapshots.values()), None),
            wanted=1 if index == TASK else bbs.desired[guid].instances,
            unplaced=len(waiting),
        )
    else:
        where = f"is on {cell_id}" if cell_id else f"is {state}"
        why = "No auction of it is on record."
        if awaited:
            why = f"It gets no auction while it waits for {', '.join(awaited)}."
        found = Explanation(
            guid=guid,
            index=None if index == TASK else index,
            placed=bool(cell_id),
            cell_id=cell_id,
            unplaced=len(waiting),
            summary=(f"{name_of(guid, index)} {where}. {why}",),
        )
    return replace(found, instances=dict(sorted(spread.items())))


async def plan(view: ClusterView, definitions: Sequence[DesiredLRP | Task]) -> list[Explanation]:
    """Holds one trial auction of the definitions, as if running work with their guids had gone."""
    _check(view, definitions)
    snapshot = await view.snapshot()
    demands = [demand_of(each) for each in definitions]
    snapshot.cell_states = snapshot.cell_states.without(
        {(each.guid, each.is_task) for each in demands}
    )
    fleet, jobs = Fleet(snapshot, ()), []
    for definition, demand in zip(definitions, demands, strict=True):
        rules = snapshot.rules[demand] = rules_of(definition)
        if isinstance(definition, DesiredLRP):
            count = (
                len(cells_for(fleet, demand, rules)) if rules.is_global else definition.instances
            )
            async for indexes in paced_batches(range(max(1, count))):
                jobs += [Job(demand, index) for index in indexes]
        else:
            jobs.append(Job(demand, TASK))
    logger = view.session("plan", snapshot)
    auction = Auction(snapshot, jobs, plugins=view.plugins, logger=logger)
    await auction.run({})
    spreads = {demand: Counter[str]() for demand in demands}
    async for job, cell in paced(auction.fleet.reserved_since(0)):
        spreads[job.demand][cell.cell_id] += 1
    unplaced, shown = Counter[Demand](), {each.job.demand: each for each in auction.last_placed}
    async for failure in paced(reversed(auction.failures)):
        unplaced[failure.job.demand] += 1
        shown[failure.job.demand] = failure
    wanted = Counter(job.demand for job in jobs)
    plans = []
    for demand in demands:
        await asyncio.sleep(0)  # Yield, since each explanation goes over every cell.
        found = _explain(
            shown[demand], snapshot, wanted=wanted[demand], unplaced=unplaced[demand], planned=True
        )
        spread = {} if demand.is_task else dict(sorted(spreads[demand].items()))
        plans.append(replace(found, instances=spread))
    return plans


async def stranded(view: ClusterView, cell_id: str) -> dict[Key, str]:
    """Holds a trial auction of a cell's instances among the other cells.

    Returns those that found no place, each with the reason.
    """
    snapshot, bbs = await view.snapshot(), view.bbs
    snapshot.cell_states.excluded[cell_id] = "evacuating"
    # That limit only delays work.
    snapshot.settings = replace(snapshot.settings, starting_container_count_maximum=0)
    keys: dict[Key, None] = {}
    for actual in bbs.actual_lrps(cell_id=cell_id):
        guid, index = key = actual.process_guid, actual.index
        rules = view.rule_index.lrps.get(guid)
        moves = bbs.wants(guid, index) and not (rules and rules.is_global)
        if moves and (actual.presence == ORDINARY or view.is_unplaced(key)):
            keys[key] = None
    if not snapshot.cell_states.usable:
        return dict.fromkeys(keys, "no other cell takes work")
    logger = view.session("plan", snapshot)
    auction = Auction(snapshot, view.jobs(keys, snapshot), plugins=view.plugins, logger=logger)
    await auction.run({})
    return {each.job.key: each.error for each in auction.failures}


async def _explain_absence(view: ClusterView, lrp: DesiredLRP) -> Explanation:
    """Explains an LRP that has no instance, such as a global service that matches no cell."""
    [found] = await plan(view, [lrp])
    summary = (f"{lrp.process_guid} has no instances. If it had one: {found.summary[0]}",)
    return replace(
        found, placed=False, cell_id="", instances={}, summary=summary + found.summary[1:]
    )


def _check(view: ClusterView, definitions: Sequence[DesiredLRP | Task]) -> None:
    if len(definitions) > MAX_PLANNED_DEFINITIONS:
        raise InvalidRequestError(f"a plan takes at most {MAX_PLANNED_DEFINITIONS} definitions")
    if sum(getattr(each, "instances", 1) for each in definitions) > MAX_PLANNED_INSTANCES:
        raise InvalidRequestError(f"a plan takes at most {MAX_PLANNED_INSTANCES} instances")
    for definition in definitions:
        view.bbs.check(definition)
    names = Counter((each.guid, each.is_task) for each in map(demand_of, definitions))
    if twice := [guid for (guid, _), count in names.items() if count > 1]:
        raise InvalidRequestError(f"{twice[0]} is defined twice")


def _explain(
    outcome: Outcome,
    snapshot: Snapshot | None,
    *,
    newest: Snapshot | None = None,
    wanted: int,
    unplaced: int,
    planned: bool = False,
) -> Explanation:
    """Replays the auction up to the outcome, if its snapshot is still kept, and explains it.

    Advice goes by the room that the `newest` auction left, since other work may have come since.
    """
    evaluation = shortage = None
    if snapshot:
        job = outcome.job
        fleet = Fleet(snapshot, [job.demand.guid], replay=outcome.position)
        evaluation = Evaluation(fleet, job, snapshot.plugin_results.get(job.key) or PluginResults())
        if outcome.cell_id:
            chosen = next(cell for cell in fleet.cells if cell.cell_id == outcome.cell_id)
            outcome = replace(outcome, terms=evaluation.terms(chosen))
        if outcome.error:
            newest = newest or snapshot
            shortage = Shortage(
                Fleet(newest, (), replay=len(newest.reserved)),
                job.demand,
                fleet.rules_for(job.demand),
                wanted=wanted,
                unplaced=unplaced,
                planned=planned,
            )
    return explanation(outcome, evaluation, shortage, unplaced=unplaced, planned=planned)
