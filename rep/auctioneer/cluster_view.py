"""What auctions, plans and the balancer share: the BBS's records and the way to the cells."""

import random
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace

from rep.auctioneer.cell_states import fetch_cell_states
from rep.auctioneer.fleet import Snapshot
from rep.auctioneer.jobs import TASK, Demand, Job, Key, demand_of
from rep.auctioneer.plugins.registry import Registry
from rep.auctioneer.rule_index import RuleIndex
from rep.base.clock import Clock
from rep.bbs.clients import CellClient
from rep.bbs.embedded.bbs import EmbeddedBBS
from rep.lager.logger import Logger
from rep.model.guids import new_guid
from rep.model.placement import stored_rules
from rep.model.placement_settings import PlacementSettings
from rep.model.records import ActualLRPState, TaskState


@dataclass(slots=True, kw_only=True)
class ClusterView:
    """Reads the cluster for the auctioneer: takes snapshots, and makes jobs of BBS records."""

    bbs: EmbeddedBBS
    cells: CellClient
    rule_index: RuleIndex
    plugins: Registry
    settings: PlacementSettings
    address_of: Callable[[str], str]
    clock: Clock
    rng: random.Random
    logger: Logger
    _snapshots: int = field(default=0, init=False)

    async def snapshot(self, trace_id: str = "") -> Snapshot:
        """Asks every cell for its state, and notes the rules that are in force."""
        found = await fetch_cell_states(self.cells, self.bbs.cells)
        self._snapshots += 1
        return Snapshot(
            number=self._snapshots,
            request_id=trace_id or new_guid(self.rng),
            taken_at=self.clock(),
            cell_states=found,
            settings=self.settings,
            address_of=self.address_of,
            all_rules=self.rule_index.snapshot(found),
        )

    def session(self, name: str, snapshot: Snapshot) -> Logger:
        """Returns a logger whose lines carry the snapshot's request id."""
        return self.logger.session(name, {"request-id": snapshot.request_id})

    def is_unplaced(self, key: Key) -> bool:
        guid, index = key
        if index == TASK:
            task = self.bbs.tasks.get(guid)
            is_pending = task is not None and task.state is TaskState.PENDING
            return is_pending and not self.bbs.holds_task(guid)
        actuals = self.bbs.actuals.get(guid)
        actual = actuals.get(index) if actuals and guid in self.bbs.desired else None
        if actual is None or actual.state is not ActualLRPState.UNCLAIMED:
            return False
        return not self.bbs.holds_instance(actual)

    def jobs(self, keys: Iterable[Key], snapshot: Snapshot) -> list[Job]:
        """Makes jobs from the work's current definitions, and adds their rules to the snapshot."""
        demands: dict[tuple[str, bool], Demand] = {}
        fallbacks: dict[str, Demand] = {}
        jobs = []
        for guid, index in keys:
            is_task = index == TASK
            if not is_task and (standby := self.bbs.standby_at(guid, index)):
                if (demand := fallbacks.get(guid)) is None:
                    demand = fallbacks[guid] = replace(demand_of(standby.lrp), fallback=True)
                    snapshot.rules[demand] = stored_rules(standby.lrp)
            elif (demand := demands.get((guid, is_task))) is None:
                definition = self.bbs.tasks[guid] if is_task else self.bbs.desired[guid]
                demand = demands[guid, is_task] = demand_of(definition)
                if rules := (self.rule_index.tasks if is_task else self.rule_index.lrps).get(guid):
                    snapshot.rules[demand] = rules
            jobs.append(Job(demand, index))
        return jobs
