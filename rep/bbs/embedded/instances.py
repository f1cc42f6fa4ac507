"""Keeps each index of an LRP as it is desired: creates, restarts, replaces and retires."""

import random
from collections import OrderedDict
from functools import partial

from rep.base.clock import Clock
from rep.bbs.clients import AuctioneerClient, CellClient
from rep.bbs.embedded import lrp_rules
from rep.bbs.embedded.actual_records import ActualRecords
from rep.bbs.embedded.auctions import start_request
from rep.bbs.embedded.backlog import Backlog, Steps
from rep.bbs.embedded.desired_records import DesiredRecords, Fallback
from rep.bbs.embedded.events import Hub
from rep.bbs.embedded.order import Order
from rep.bbs.embedded.outbox import Outbox
from rep.bbs.embedded.rolls import Rolls
from rep.bbs.embedded.stops import Stops
from rep.bbs.embedded.timers import Timers
from rep.bbs.embedded.transitions import Transitions
from rep.bbs.embedded.trials import Trials
from rep.lager.logger import Logger
from rep.model.records import (
    EVACUATING,
    SUSPECT,
    ActualLRP,
    ActualLRPInstanceKey,
    ActualLRPKey,
)
from rep.model.records import ActualLRPState as State
from rep.model.retention import take_expired
from rep.store.protocol import Store

DRAIN_NS = 10**9
"""How long a replaced instance gets to finish its requests, once its replacement serves."""


class Instances:
    """Decides what each index of an LRP needs next.

    Whoever changes an index's records calls `reconcile`, and at the end `transitions.auction`.
    """

    def __init__(
        self,
        desired: DesiredRecords,
        actuals: ActualRecords,
        *,
        order: Order,
        store: Store,
        hub: Hub,
        clock: Clock,
        rng: random.Random,
        logger: Logger,
        timers: Timers,
        auctioneer: AuctioneerClient | None,
        cells: CellClient | None,
        to_cells: Outbox,
    ) -> None:
        self.desired = desired
        self.actuals = actuals
        self.order = order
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
        self.trials = Trials(
            desired,
            actuals,
            order=order,
            stops=self.stops,
            clock=clock,
            timers=timers,
            review=self.review,
        )
        self.transitions = Transitions(
            desired,
            actuals,
            stops=self.stops,
            trials=self.trials,
            order=order,
            auctioneer=auctioneer,
            clock=clock,
            rng=rng,
        )
        self.backlog = Backlog(hub, after_turn=self.transitions.auction)
        self.rolls = Rolls(
            desired,
            actuals,
            transitions=self.transitions,
            trials=self.trials,
            order=order,
            stops=self.stops,
            clock=clock,
            reconcile_at=self._reconcile_at,
        )
        self.strays: dict[tuple[str, int], None] = {}
        """Instances of LRPs that were never desired here. They wait for a fresh domain."""
        self.vacated: OrderedDict[str, int] = OrderedDict()
        """When each LRP that came with `/work` lost its last instance, oldest first."""
        self._draining: dict[tuple[str, int], tuple[ActualLRP, int]] = {}

    def reconcile(self, guid: str, index: int) -> None:
        """Compares one index's records with what is desired, and takes the next step."""
        if not self.desired.wants(guid, index):
            self._reconcile_unwanted(guid, index)
        elif not self.bare:
            self._reconcile_wanted(guid, index)
        self.rolls.note(guid, index)

    def reconcile_now(self, guid: str, index: int) -> None:
        """Reconciles the index, and sends the auction requests at once."""
        self.reconcile(guid, index)
        self.transitions.auction()

    def begin_roll(self, guid: str) -> None:
        if not self.bare:  # With no auctioneer, nothing would place a replacement.
            self.backlog.add(guid, self.rolls.begin(guid))

    def review(self, guid: str) -> None:
        """Looks at all of an LRP's indexes, after its version has passed, failed or been let go."""

        def steps() -> Steps:
            self.rolls.end(guid)
            for index in desire.indexes if (desire := self.desired.desires.get(guid)) else ():
                self.reconcile(guid, index)
                yield

        self.backlog.add(guid, steps())
        self.begin_roll(guid)
        self.transitions.auction()

    def release(self, guid: str) -> None:
        """Starts an LRP that has been waiting for its dependencies."""
        self.backlog.add(guid, self.transitions.auction_unclaimed(guid))
        self.review(guid)

    def standby_at(self, guid: str, index: int) -> Fallback | None:
        """The fallback, if the instance at that index is to run it and not the newest version."""
        desire = self.desired.desires.get(guid)
        if desire and desire.fallback and (actual := self.actuals.get(guid, index)):
            return desire.standby_at(self.actuals.revision(actual))
        return None

    def gone(self, key: ActualLRPKey, instance: ActualLRPInstanceKey) -> bool:
        """Forgets an instance that has ended. False if there was nothing to forget."""
        known = self.stops.forget(instance)
        if actual := self.actuals.held_by(key, instance):
            self.actuals.delete(actual)
            self.reconcile_now(key.process_guid, key.index)
            self.note_vacancy(key.process_guid)
        return known or actual is not None

    def note_vacancy(self, guid: str) -> None:
        """Starts the expiry of an LRP that came with `/work`, if it has no instance left."""
        desire = self.desired.desires.get(guid)
        if desire and desire.posted and guid not in self.actuals.ordinary:
            self.vacated[guid] = self.clock()
            self.vacated.move_to_end(guid)
            self.forget_vacated()

    def forget_vacated(self) -> None:
        """Deletes the LRPs that came with `/work` and have expired."""
        for guid in take_expired(self.vacated, self.clock()):
            desire = self.desired.desires.get(guid)
            if desire and desire.posted and guid not in self.actuals.ordinary:
                self.desired.forget(guid)

    def _reconcile_at(self, due_ns: int, purpose: str, guid: str, index: int) -> None:
        self.timers.at(due_ns, (purpose, guid, index), partial(self.reconcile_now, guid, index))

    def _reconcile_wanted(self, guid: str, index: int) -> None:
        actual = self.actuals.get(guid, index)
        if actual and actual.serving:
            if suspect := self.actuals.get(guid, index, SUSPECT):
                self.transitions.discard(suspect)
            old = self.actuals.get(guid, index, EVACUATING)
            if old and not self.trials.needs_cover(actual):
                self._drain(old, max(0, actual.since + DRAIN_NS - self.clock()))
            return
        self._undo_drain(guid, index)
        if actual is None:
            self.transitions.create(guid, index)
        elif self.trials.must_yield(actual):
            self._fall_back(actual)
        elif actual.state is State.CRASHED:
            due_ns = lrp_rules.restart_due_ns(actual)
            if due_ns is not None and due_ns <= self.clock():
                self.transitions.unclaim(actual)
            elif due_ns is not None:
                self._reconcile_at(due_ns, "restart", guid, index)

    def _fall_back(self, actual: ActualLRP) -> None:
        """Takes an index from a version on trial, and gives it to the last good one."""
        desire = self.desired.desires[actual.process_guid]
        assert desire.fallback
        if actual.placed and (desire.exclusive or self.stops.find(actual.instance_key)):
            self.transitions.retire(actual)
            return
        in_auction = actual.state is State.UNCLAIMED and not (
            actual.placement_error or self.order.holds(actual)
        )
        if in_auction and start_request(desire.lrp, ()) != start_request(desire.fallback.lrp, ()):
            return  # A cell may have reserved the wrong sizes. The outcome comes back here.
        self.trials.note_yield(actual)
        if actual.placed:
            self.transitions.discard(actual)
            self.transitions.create(actual.process_guid, actual.index)
        else:
            self.transitions.unclaim(actual)

    def _reconcile_unwanted(self, guid: str, index: int) -> None:
        self.strays.pop((guid, index), None)
        for actual in self.actuals.at(guid, index):
            if self.desired.may_retire(guid, actual.domain):
                self.transitions.retire(actual)
            else:
                self.strays[guid, index] = None

    def _drain(self, old: ActualLRP, after_ns: int) -> None:
        """Takes a replaced instance off its routes, and stops it after `after_ns`."""
        place = (old.process_guid, old.index)
        if not self.stops.find(old.instance_key):
            self._draining[place] = (old, self.actuals.revision(old))
            self.timers.at(self.clock() + after_ns, ("drain", place), partial(self._drained, place))
        self.transitions.discard(old, after_ns)

    def _drained(self, place: tuple[str, int]) -> None:
        self._draining.pop(place, None)

    def _undo_drain(self, guid: str, index: int) -> None:
        """Puts a draining instance back in service, because its replacement no longer serves.

        With no health check, a broken replacement is RUNNING for a moment before it crashes.
        """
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
