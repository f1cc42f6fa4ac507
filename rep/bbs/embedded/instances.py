"""Holds each index of an LRP to what is desired: creates, restarts, replaces and retires."""

import random
from collections import OrderedDict
from collections.abc import Callable
from functools import partial

from rep.base.clock import Clock
from rep.bbs.clients import AuctioneerClient, CellClient
from rep.bbs.embedded import lrp_rules
from rep.bbs.embedded.actual_records import ActualRecords
from rep.bbs.embedded.auctions import start_request
from rep.bbs.embedded.desired_records import DesiredRecords
from rep.bbs.embedded.outbox import Outbox
from rep.bbs.embedded.retention import take_expired
from rep.bbs.embedded.rolls import Rolls
from rep.bbs.embedded.stops import Stops
from rep.bbs.embedded.timers import Timers
from rep.lager.logger import Logger
from rep.model.definitions import DesiredLRP, ModificationTag
from rep.model.guids import new_guid
from rep.model.records import (
    EVACUATING,
    SUSPECT,
    ActualLRP,
    ActualLRPInstanceKey,
    ActualLRPKey,
)
from rep.model.records import ActualLRPState as State
from rep.store.protocol import Store

DRAIN_NS = 10**9
"""How long a replaced instance gets to finish its requests, once it is routed no more."""


class Instances:
    """Whoever changes an index's records calls `settle`, and at the end `auction`."""

    def __init__(
        self,
        desired: DesiredRecords,
        actuals: ActualRecords,
        *,
        store: Store,
        clock: Clock,
        rng: random.Random,
        logger: Logger,
        timers: Timers,
        auctioneer: AuctioneerClient | None,
        cells: CellClient | None,
        to_cells: Outbox,
        exclusive: Callable[[DesiredLRP], bool] | None,
    ) -> None:
        self.desired = desired
        self.actuals = actuals
        self.clock = clock
        self.timers = timers
        self.bare = auctioneer is None
        self.stops = Stops(
            store,
            clock=clock,
            logger=logger,
            timers=timers,
            cells=cells,
            to_cells=to_cells,
            on_gone=self.gone,
        )
        self.rolls = Rolls(self, exclusive)
        self.strays: dict[tuple[str, int], None] = {}
        """Instances of LRPs that were never desired here. They wait for a fresh domain."""
        self.vacated: OrderedDict[str, int] = OrderedDict()
        self._rng = rng
        self._auctioneer = auctioneer
        self._to_auction: dict[str, dict[int, None]] = {}
        self._draining: dict[tuple[str, int], tuple[ActualLRP, int]] = {}

    def new_tag(self) -> ModificationTag:
        return ModificationTag(epoch=new_guid(self._rng))

    def new_record(self, key: ActualLRPKey) -> ActualLRP:
        return ActualLRP(
            process_guid=key.process_guid,
            index=key.index,
            domain=key.domain,
            since=self.clock(),
            modification_tag=self.new_tag(),
        )

    def settle(self, guid: str, index: int) -> None:
        if not self.desired.wants(guid, index):
            self._settle_unwanted(guid, index)
        elif not self.bare:
            self._settle_wanted(guid, index)
        self.rolls.note(guid, index)

    def settle_now(self, guid: str, index: int) -> None:
        self.settle(guid, index)
        self.auction()

    def auction(self, trace_id: str = "") -> None:
        if self._to_auction:
            batch, self._to_auction = self._to_auction, {}
            self._request(batch, trace_id)

    def auction_unclaimed(self) -> None:
        self._request(self.actuals.unclaimed, "")

    def create(self, guid: str, index: int) -> None:
        key = ActualLRPKey(guid, index, self.desired.lrps[guid].domain)
        self._offer(self.new_record(key))

    def unclaim(self, actual: ActualLRP) -> None:
        """A new revision starts with no crashes to its name."""
        desire = self.desired.desires.get(actual.process_guid)
        changes: dict[str, object] = {}
        if desire and desire.revision != self.actuals.revision(actual):
            changes = {"crash_count": 0, "crash_reason": "", "domain": desire.lrp.domain}
        self._offer(lrp_rules.unclaim(actual, self.clock(), **changes))

    def set_aside(self, actual: ActualLRP, presence: str) -> None:
        """Leaves the instance running under that presence, and asks for another."""
        self.actuals.move(actual, lrp_rules.changed(actual, self.clock(), presence=presence))
        if self.desired.wants(actual.process_guid, actual.index):
            self.create(actual.process_guid, actual.index)

    def retire(self, actual: ActualLRP) -> None:
        """A placed instance keeps its record, but not its routes, until it has stopped."""
        if actual.placed and actual.presence != SUSPECT:
            self.stops.order(actual.key, actual.instance_key)
            self.actuals.put(lrp_rules.unroute(actual, self.clock()))
        else:
            self.discard(actual)

    def discard(self, actual: ActualLRP, after_ns: int = 0) -> None:
        if actual.placed:
            self.stops.order(actual.key, actual.instance_key, after_ns)
        self.actuals.delete(actual)

    def gone(self, key: ActualLRPKey, instance: ActualLRPInstanceKey) -> bool:
        """Forgets an instance that has ended. False if there was nothing to forget."""
        known = self.stops.forget(instance)
        if actual := self.actuals.held_by(key, instance):
            self.actuals.delete(actual)
            self.settle_now(key.process_guid, key.index)
            self.note_vacancy(key.process_guid)
        return known or actual is not None

    def note_vacancy(self, guid: str) -> None:
        desire = self.desired.desires.get(guid)
        if desire and desire.posted and guid not in self.actuals.ordinary:
            self.vacated[guid] = self.clock()
            self.vacated.move_to_end(guid)
            self.forget_vacated()

    def forget_vacated(self) -> None:
        for guid in take_expired(self.vacated, self.clock()):
            desire = self.desired.desires.get(guid)
            if desire and desire.posted and guid not in self.actuals.ordinary:
                self.desired.forget(guid)

    def _settle_wanted(self, guid: str, index: int) -> None:
        actual = self.actuals.get(guid, index)
        if actual and actual.serving:
            if suspect := self.actuals.get(guid, index, SUSPECT):
                self.discard(suspect)
            if old := self.actuals.get(guid, index, EVACUATING):
                self._drain(old)
            return
        self._recall(guid, index)
        if actual is None:
            self.create(guid, index)
        elif actual.state is State.CRASHED:
            due_ns = lrp_rules.restart_due_ns(actual)
            if due_ns is not None and due_ns <= self.clock():
                self.unclaim(actual)
            elif due_ns is not None:
                again = partial(self.settle_now, guid, index)
                self.timers.at(due_ns, ("restart", guid, index), again)

    def _settle_unwanted(self, guid: str, index: int) -> None:
        self.strays.pop((guid, index), None)
        for actual in self.actuals.at(guid, index):
            if self.desired.has_say_over(guid, actual.domain):
                self.retire(actual)
            else:
                self.strays[guid, index] = None

    def _drain(self, old: ActualLRP) -> None:
        place = (old.process_guid, old.index)
        if not self.stops.find(old.instance_key):
            self._draining[place] = (old, self.actuals.revision(old))
            self.timers.at(self.clock() + DRAIN_NS, ("drain", place), partial(self._drained, place))
        self.discard(old, DRAIN_NS)

    def _drained(self, place: tuple[str, int]) -> None:
        self._draining.pop(place, None)

    def _recall(self, guid: str, index: int) -> None:
        """With no health check, a broken replacement is RUNNING for a moment before it crashes."""
        if draining := self._draining.pop((guid, index), None):
            old, revision = draining
            stop = self.stops.find(old.instance_key)
            if (
                stop
                and stop.due_ns > self.clock()
                and not self.actuals.get(guid, index, EVACUATING)
            ):
                self.stops.forget(old.instance_key)
                self.actuals.put(old, revision)

    def _offer(self, actual: ActualLRP) -> None:
        self.actuals.put(actual, self.desired.revision(actual.process_guid))
        self._to_auction.setdefault(actual.process_guid, {})[actual.index] = None

    def _request(self, batch: dict[str, dict[int, None]], trace_id: str) -> None:
        if self._auctioneer is None:
            return
        starts = []
        for guid, indexes in batch.items():
            unclaimed = self.actuals.unclaimed.get(guid, ())
            if guid in self.desired.lrps and (wanted := [i for i in indexes if i in unclaimed]):
                starts.append(start_request(self.desired.lrps[guid], wanted))
        if starts:
            self._auctioneer.request_lrp_auctions(starts, trace_id)
