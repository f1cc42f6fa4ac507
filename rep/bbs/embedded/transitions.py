"""The changes that the BBS itself makes to an LRP's instances: create, replace and retire."""

import random

from rep.base.clock import Clock
from rep.bbs.clients import AuctioneerClient
from rep.bbs.embedded import lrp_rules
from rep.bbs.embedded.actual_records import ActualRecords
from rep.bbs.embedded.auctions import start_request
from rep.bbs.embedded.backlog import Steps
from rep.bbs.embedded.desired_records import DesiredRecords
from rep.bbs.embedded.stops import Stops
from rep.model.definitions import ModificationTag
from rep.model.guids import new_guid
from rep.model.records import SUSPECT, ActualLRP, ActualLRPKey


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
        auctioneer: AuctioneerClient | None,
        clock: Clock,
        rng: random.Random,
    ) -> None:
        self._desired = desired
        self._actuals = actuals
        self._stops = stops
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
        self._put_up_for_auction(self.new_record(key))

    def unclaim(self, actual: ActualLRP) -> None:
        """Has the index placed again. A new revision starts with no crashes to its name."""
        desire = self._desired.desires.get(actual.process_guid)
        changes: dict[str, object] = {}
        if desire and desire.revision != self._actuals.revision(actual):
            changes = {"crash_count": 0, "crash_reason": "", "crash_cause": None}
            changes["domain"] = desire.lrp.domain
        self._put_up_for_auction(lrp_rules.unclaim(actual, self._clock(), **changes))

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

    def auction_unclaimed(self) -> Steps:
        """Has the auctioneer place every unclaimed instance."""
        for guid in list(self._actuals.unclaimed):
            for index in list(self._actuals.unclaimed.get(guid, ())):
                self._to_auction.setdefault(guid, {})[index] = None
                yield
        self.auction()

    def _put_up_for_auction(self, actual: ActualLRP) -> None:
        self._actuals.put(actual, self._desired.revision(actual.process_guid))
        self._to_auction.setdefault(actual.process_guid, {})[actual.index] = None

    def _request(self, batch: dict[str, dict[int, None]], trace_id: str) -> None:
        if self._auctioneer is None:
            return
        starts = []
        for guid, indexes in batch.items():
            unclaimed = self._actuals.unclaimed.get(guid, ())
            if guid in self._desired.lrps and (wanted := [i for i in indexes if i in unclaimed]):
                starts.append(start_request(self._desired.lrps[guid], wanted))
        if starts:
            self._auctioneer.request_lrp_auctions(starts, trace_id)
