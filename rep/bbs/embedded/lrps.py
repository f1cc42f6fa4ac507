"""Clients' operations on LRPs."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from rep.bbs.embedded import lrp_rules
from rep.bbs.embedded.auctions import start_request
from rep.bbs.embedded.backlog import Steps
from rep.bbs.embedded.desired_records import Desire, Fallback
from rep.bbs.embedded.instances import Instances
from rep.bbs.embedded.updates import Updates
from rep.bbs.errors import InvalidRequestError, ResourceExistsError
from rep.model.definitions import DesiredLRP, DesiredLRPUpdate, ModificationTag, Network
from rep.model.dependencies import DEPENDS_ON_PROPERTY
from rep.model.placement import stored_rules
from rep.model.records import EVACUATING, ActualLRP, ActualLRPKey, ActualLRPState
from rep.model.versions import FIRST_VERSION, VersionTag


class LRPs:
    """Creates, updates, restarts and removes desired LRPs, and has their instances follow."""

    def __init__(
        self, instances: Instances, updates: Updates, *, check: Callable[[DesiredLRP], None]
    ) -> None:
        self._instances = instances
        self._transitions = instances.transitions
        self._backlog = instances.backlog
        self._desired = instances.desired
        self._actuals = instances.actuals
        self._updates = updates
        self._check = check

    async def get(self, process_guid: str) -> DesiredLRP:
        return self._desired.get(process_guid).lrp

    def fallback(self, process_guid: str, index: int) -> DesiredLRP | None:
        """The last good version, if that index is to run it. Routes and tags are the newest."""
        if standby := self._instances.standby_at(process_guid, index):
            newest = self._desired.lrps[process_guid]
            return replace(standby.lrp, routes=newest.routes, metric_tags=newest.metric_tags)
        return None

    def desire(
        self, desired: DesiredLRP, trace_id: str = "", *, tag: VersionTag = FIRST_VERSION
    ) -> None:
        self._check(desired)
        guid = desired.process_guid
        if guid in self._desired.lrps:
            raise ResourceExistsError
        # Instances of an earlier LRP of this name may still be stopping. They are not this one's.
        inherits = guid in self._backlog or any(map(self._is_stopping, self._actuals.of(guid)))
        revision = self._actuals.last_revision(guid) + 1 if inherits else 0
        tagged = replace(desired, modification_tag=self._transitions.new_tag())
        self._desired.put(Desire(tagged, revision, tag=tag))
        self._backlog.add(guid, self._scale(guid, range(desired.instances)))
        self._instances.begin_roll(guid)
        self._transitions.auction(trace_id)

    def desire_instance(self, desired: DesiredLRP, index: int) -> None:
        """Desires the one instance of a `/work` item, and no other that `desired` may count."""
        guid = desired.process_guid
        old = self._desired.desires.get(guid) or Desire(DesiredLRP(), posted=True)
        count, tag = max(index + 1, old.lrp.instances), self._transitions.new_tag()
        self._desired.put(replace(old, lrp=replace(desired, instances=count, modification_tag=tag)))
        self._instances.vacated.pop(guid, None)
        key = ActualLRPKey(guid, index, desired.domain)
        actual = self._actuals.get(guid, index) or self._transitions.new_record(key)
        unclaimed = lrp_rules.unclaim(actual, self._instances.clock(), domain=key.domain)
        self._actuals.put(unclaimed, old.revision)

    def update(
        self, guid: str, update: DesiredLRPUpdate, trace_id: str = "", *, spare: Iterable[int] = ()
    ) -> None:
        """Applies an update, which never restarts an instance.

        A global LRP that shrinks gives up the `spare` indexes first, and then the highest.
        """
        old = self._desired.get(guid)
        after = update.applied_to(old.lrp)
        self._check(replace(after, metrics_guid=""))  # An update's tags need not repeat it.
        self._change(old, replace(old, lrp=after), spare)
        self._transitions.auction(trace_id)

    def redefine(self, desired: DesiredLRP, tag: VersionTag = FIRST_VERSION) -> bool:
        """Gives an LRP a new definition, and says whether its instances are being replaced."""
        self._check(desired)
        old = self._desired.get(desired.process_guid)
        desired, must_replace = redefinition(old.lrp, desired)
        if must_replace or tag.pins.has_other_image(old.tag.pins):
            self._revise(old, self._successor(old, desired, tag))
            return True
        if desired != old.lrp:
            self._change(old, replace(old, lrp=desired, tag=tag))
            self._transitions.auction()
        return False

    def restart(self, guid: str) -> None:
        """Replaces every instance, a few at a time. A version that has failed is tried again."""
        old = self._desired.get(guid)
        self._require_auctioneer()
        healthy_at = old.healthy_at if old.good else 0
        self._revise(old, replace(_next_revision(old), healthy_at=healthy_at))

    def remove(self, guid: str) -> None:
        self._desired.get(guid)
        self._instances.rolls.end(guid)
        self._instances.trials.forget(guid)
        self._desired.remove(guid)
        self._backlog.add(guid, self._retire_all(guid))

    def retire(self, key: ActualLRPKey) -> None:
        """Stops the instance. If it is still desired, another follows."""
        self._transitions.retire(self._actuals.require(key))
        self._instances.reconcile_now(key.process_guid, key.index)
        self._instances.note_vacancy(key.process_guid)

    def replace_instance(self, key: ActualLRPKey) -> None:
        """Starts a replacement, and keeps the instance until that serves.

        Does nothing if a replacement is on its way already.
        """
        guid, index = key.process_guid, key.index
        actual = self._actuals.require(key)
        self._require_auctioneer()
        if actual.state is ActualLRPState.CRASHED:
            self._transitions.unclaim(actual)
        elif (
            actual.state is ActualLRPState.RUNNING
            and not self._is_stopping(actual)
            and not self._actuals.get(guid, index, EVACUATING)
            and self._desired.wants(guid, index)
        ):
            self._transitions.set_aside(actual, EVACUATING)
        self._instances.reconcile_now(guid, index)

    def _successor(self, old: Desire, lrp: DesiredLRP, tag: VersionTag) -> Desire:
        """The record of a new version, with the last good one as its fallback."""
        new, fallback = replace(_next_revision(old), lrp=lrp, tag=tag), old.standby
        if (
            fallback
            and not redefinition(fallback.lrp, lrp)[1]
            and not tag.pins.has_other_image(fallback.tag.pins)
        ):  # Back to what still serves, whose instances can stay.
            revision, healthy_at = fallback.revision, fallback.healthy_at
            return replace(new, revision=revision, healthy_at=healthy_at, fallback=fallback.earlier)
        if self._instances.bare or not (old.lrp.instances and lrp.instances):
            fallback = None
        elif self._instances.trials.has_served(lrp.process_guid):
            healthy_at = old.healthy_at or self._instances.clock()
            may_yet_fail = self._instances.trials.is_watched(healthy_at)
            earlier = replace(old.fallback, earlier=None) if old.fallback and may_yet_fail else None
            fallback = Fallback(old.lrp, old.revision, old.tag, healthy_at, earlier)
        return replace(new, healthy_at=0, fallback=fallback)

    def _revise(self, old: Desire, new: Desire) -> None:
        """Stores another revision, and begins to replace the instances."""
        lrp, rolls = new.lrp, self._instances.rolls
        guid = lrp.process_guid
        was_held = self._instances.order.holds_version(guid)
        unclaimed = list(self._actuals.unclaimed.get(guid, ()))
        records = self._actuals.ordinary.get(guid, {})
        unplaced = sum(1 for index in unclaimed if records[index].placement_error)
        new = replace(new, unplaced=old.unplaced if rolls.outdated(guid) else unplaced)
        rolls.end(guid)
        self._instances.trials.begin(new, added=range(old.lrp.instances, lrp.instances))
        self._change(old, new)
        same_sizes = start_request(lrp, ()) == start_request(old.lrp, ())
        if self._instances.bare or was_held or same_sizes:
            # Whichever auction places these, the cell fetches the new definition.
            self._backlog.add(guid, self._renew_unclaimed(guid, unclaimed))
        self._instances.begin_roll(guid)
        self._transitions.auction()

    def _change(self, old: Desire, new: Desire, spare: Iterable[int] = ()) -> None:
        """Stores a changed LRP, scales it, and updates its running instances."""
        tag = old.lrp.modification_tag or self._transitions.new_tag()
        lrp = replace(new.lrp, modification_tag=ModificationTag(tag.epoch, tag.index + 1))
        gaps = _gaps(old, lrp.instances, spare) if stored_rules(lrp).is_global else ()
        self._desired.put(new := replace(new, lrp=lrp, gaps=gaps))
        changed: Iterable[int] = range(*sorted((old.lrp.instances, lrp.instances)))
        if old.gaps or gaps:
            changed = sorted({*old.indexes} ^ {*new.indexes})
        self._backlog.add(lrp.process_guid, self._scale(lrp.process_guid, changed))
        self._updates.announce(old.lrp, lrp)

    def _scale(self, guid: str, added_or_removed: Iterable[int]) -> Steps:
        rolls = self._instances.rolls
        rolling = rolls.end(guid)  # Or it would pick indexes that are about to go.
        for index in added_or_removed:
            if self._desired.wants(guid, index) and not self._actuals.get(guid, index):
                self._transitions.create(guid, index)
            else:
                self._instances.reconcile(guid, index)
            yield
        if rolling:
            yield from rolls.begin(guid)

    def _renew_unclaimed(self, guid: str, indexes: Iterable[int]) -> Steps:
        """Gives the LRP's revision to those of the indexes that are still unclaimed."""
        for index in indexes:
            actual = self._actuals.get(guid, index)
            waits = actual is not None and actual.state is ActualLRPState.UNCLAIMED
            if actual and waits and self._desired.wants(guid, index):
                self._transitions.unclaim(actual)
            yield

    def _retire_all(self, guid: str) -> Steps:
        for listed in self._actuals.of(guid):
            if actual := self._actuals.get(guid, listed.index, listed.presence):
                self._transitions.retire(actual)
            yield

    def _is_stopping(self, actual: ActualLRP) -> bool:
        return self._instances.stops.find(actual.instance_key) is not None

    def _require_auctioneer(self) -> None:
        if self._instances.bare:
            raise InvalidRequestError("there is no auctioneer to place a replacement")


def redefinition(old: DesiredLRP, wanted: DesiredLRP) -> tuple[DesiredLRP, bool]:
    """What an LRP becomes when `wanted` is applied, and whether its instances must be replaced."""
    new = replace(wanted, modification_tag=old.modification_tag)
    if stored_rules(new).is_global and stored_rules(old).is_global:
        new = replace(new, instances=old.instances)  # The auctioneer counts them.
    return new, _what_runs(new) != _what_runs(old)


def _next_revision(old: Desire) -> Desire:
    revision = max(old.revision, old.last_revision) + 1
    return replace(old, revision=revision, last_revision=revision, failure=None)


def _gaps(old: Desire, instances: int, spare: Iterable[int]) -> tuple[int, ...]:
    """The indexes that a global LRP skips at this size. Growth fills the lowest first."""
    change = instances - old.lrp.instances
    if change >= 0:
        return old.gaps[change:]
    indexes = old.indexes
    shed = list(dict.fromkeys([*filter(old.wants, spare), *reversed(indexes)]))[:-change]
    kept = set(indexes).difference(shed)
    return tuple(index for index in range(max(kept, default=0)) if index not in kept)


def _what_runs(lrp: DesiredLRP) -> DesiredLRP:
    """The definition without the fields that can change under a running instance."""
    properties = dict(lrp.network.properties) if lrp.network else {}
    properties.pop(DEPENDS_ON_PROPERTY, None)
    lrp = replace(lrp, update_strategy=0, network=Network(properties))
    return replace(lrp, instances=0, routes={}, annotation="", metric_tags={}, env=lrp.env or None)
