"""The changes that the BBS itself makes to an LRP's instances: create, replace and retire."""

import random
from collections.abc import Iterable

from rep.base.clock import Clock
from rep.bbs.clients import AuctioneerClient
from rep.bbs.embedded import lrp_rules
from rep.bbs.embedded.actual_records import ActualRecords
from rep.bbs.embedded.auctions import start_request
from rep.bbs.embedded.backlog import Steps
from rep.bbs.embedded.desired_records import DesiredRecords
from rep.bbs.embedded.order import Order
from rep.bbs.embedded.stops import Stops
from rep.bbs.embedded.trials import Trials
from rep.model.auction import LRPStartRequest
from rep.model.definitions import ModificationTag
from rep.model.guids import new_guid
from rep.model.records import SUSPECT, ActualLRP, ActualLRPKey

_LARGEST_REQUEST = 10_000


class Transitions:
    """Changes one instance's record, and orders the stop or the auction that this needs.

    It decides nothing: `Instances` and `Rolls` do. Auctions are collected until `auction`.
    """

    def __init__(
        self,
        desired: DesiredRecords,
        actuals: ActualRecords,
        *,
        stops: Stops,
        trials: Trials,
        order: Order,
        auctioneer: AuctioneerClient | None,
        clock: Clock,
        rng: random.Random,
    ) -> None:
        self._desired = desired
        self._actuals = actuals
        self._stops = stops
        self._trials = trials
        self._order = order
        self._auctioneer = auctioneer
        self._clock = clock
        self._rng = rng
        self._to_auction: dict[str, dict[int, None]] = {}

    def new_tag(self) -> ModificationTag:
        return ModificationTag(epoch=new_guid(self._rng))

    def new_record(self, key: ActualLRPKey) -> ActualLRP:
        return ActualLRP(
            process_guid=key.process_guid,
            index=key.index,
            domain=key.domain,
            since=self._clock(),
            modification_tag=self.new_tag(),
        )

    def create(self, guid: str, index: int) -> None:
        """Adds an unclaimed record for the index."""
        key = ActualLRPKey(guid, index, self._desired.lrps[guid].domain)
        self._put_up_for_auction(self.new_record(key), self._trials.revision_for(guid, index))

    def unclaim(self, actual: ActualLRP) -> None:
        """Has the index placed again. A new revision starts with no crashes to its name."""
        desire = self._desired.desires.get(actual.process_guid)
        revision = self._trials.revision_for(actual.process_guid, actual.index)
        changes: dict[str, object] = {}
        if desire and revision != self._actuals.revision(actual):
            changes = {"crash_count": 0, "crash_reason": "", "crash_cause": None}
            changes["domain"] = desire.lrp.domain
        self._put_up_for_auction(lrp_rules.unclaim(actual, self._clock(), **changes), revision)

    def set_aside(self, actual: ActualLRP, presence: str) -> None:
        """Leaves the instance running under that presence, and asks for another."""
        self._actuals.move(actual, lrp_rules.changed(actual, self._clock(), presence=presence))
        if self._desired.wants(actual.process_guid, actual.index):
            self.create(actual.process_guid, actual.index)

    def retire(self, actual: ActualLRP) -> None:
        """Stops an instance. If placed, it keeps its record, but no route, until it has gone."""
        if actual.placed and actual.presence != SUSPECT:
            self._stops.order(actual.key, actual.instance_key)
            self._actuals.put(lrp_rules.unroute(actual, self._clock()))
        else:
            self.discard(actual)

    def discard(self, actual: ActualLRP, after_ns: int = 0) -> None:
        """Deletes the record at once, and stops its instance after `after_ns`."""
        if actual.placed:
            self._stops.order(actual.key, actual.instance_key, after_ns)
        self._actuals.delete(actual)

    def auction(self, trace_id: str = "") -> None:
        """Has the auctioneer place what has become unclaimed since the last call."""
        if self._to_auction:
            batch, self._to_auction = self._to_auction, {}
            self._request(batch, trace_id)

    def auction_unclaimed(self, only: str = "") -> Steps:
        """Has the auctioneer place every unclaimed instance, or those of one LRP."""
        for guid in [only] if only else list(self._actuals.unclaimed):
            for n, index in enumerate(list(self._actuals.unclaimed.get(guid, ())), 1):
                self._to_auction.setdefault(guid, {})[index] = None
                if n % _LARGEST_REQUEST == 0:  # Asking is the slow part, and must be paced too.
                    self.auction()
                yield
        self.auction()

    def _put_up_for_auction(self, actual: ActualLRP, revision: int) -> None:
        self._actuals.put(actual, revision)
        self._to_auction.setdefault(actual.process_guid, {})[actual.index] = None

    def _request(self, batch: dict[str, dict[int, None]], trace_id: str) -> None:
        if self._auctioneer is None:
            return
        starts = []
        for guid, indexes in batch.items():
            unclaimed = self._actuals.unclaimed.get(guid, ())
            if guid in self._desired.lrps and (wanted := [i for i in indexes if i in unclaimed]):
                starts += self._starts(guid, wanted)
        if starts:
            self._auctioneer.request_lrp_auctions(starts, trace_id)

    def _starts(self, guid: str, indexes: Iterable[int]) -> list[LRPStartRequest]:
        """One request for each version among the indexes that need not wait."""
        desire, records = self._desired.desires[guid], self._actuals.ordinary[guid]
        if not (desire.standby or self._order.holds_version(guid)):
            return [start_request(desire.lrp, indexes)]
        newest: list[int] = []
        fallen_back: list[int] = []
        for actual in map(records.__getitem__, indexes):
            if not self._order.holds(actual):
                stands_in = desire.standby_at(self._actuals.revision(actual))
                (fallen_back if stands_in else newest).append(actual.index)
        starts = [start_request(desire.lrp, newest)] if newest else []
        if desire.standby and fallen_back:
            starts.append(start_request(desire.standby.lrp, fallen_back))
        return starts
