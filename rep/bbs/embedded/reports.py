"""What cells and auctioneers report of LRP instances."""

from rep.bbs.embedded import lrp_rules
from rep.bbs.embedded.events import ActualLRPCrashed, Hub
from rep.bbs.embedded.instances import Instances
from rep.bbs.embedded.updates import Updates
from rep.bbs.errors import ActualLRPTransitionError, ResourceNotFoundError
from rep.model.cause import Cause
from rep.model.definitions import RECREATE
from rep.model.records import (
    EVACUATING,
    ORDINARY,
    SUSPECT,
    ActualLRP,
    ActualLRPInstanceKey,
    ActualLRPKey,
    ActualLRPStart,
    ActualLRPState,
)


class Reports:
    """Applies each report to the instance's record. Most methods are calls of `BBS`."""

    def __init__(self, instances: Instances, updates: Updates, hub: Hub) -> None:
        self._instances = instances
        self._transitions = instances.transitions
        self._actuals = instances.actuals
        self._desired = instances.desired
        self._stops = instances.stops
        self._clock = instances.clock
        self._updates = updates
        self._hub = hub

    async def on_cell(self, cell_id: str) -> list[ActualLRP]:
        return self._actuals.on_cell(cell_id)

    async def claim(self, key: ActualLRPKey, instance: ActualLRPInstanceKey) -> None:
        held = self._actuals.held_by(key, instance)
        if self._stops.find(instance):
            if held is None:
                raise ActualLRPTransitionError("claim")
        elif held is None or held.presence == ORDINARY:
            if not self._instances.bare and not self._actuals.get(key.process_guid, key.index):
                # Scaled down during its auction. The cell would hold the room until it expires.
                self._stops.order(key, instance)
            self._put(lrp_rules.claim(self._actuals.require(key), instance, self._clock()))

    async def start(
        self, key: ActualLRPKey, instance: ActualLRPInstanceKey, start: ActualLRPStart
    ) -> None:
        if stop := self._stops.find(instance):
            if self._stops.is_due(stop):
                raise ActualLRPTransitionError("start")  # The refusal makes the cell stop it.
            return
        held = self._actuals.held_by(key, instance)
        before = held or self._actuals.get(key.process_guid, key.index)
        if before and before.presence == SUSPECT:
            return
        record = before or self._transitions.new_record(key)
        after = lrp_rules.start(record, instance, start, self._clock())
        if after is not before:
            self._put(after, None if held else self._revision_of_stranger(key, before))
        self._updates.check(after)
        # Read again, because a roll may have set it aside already.
        if not self._instances.bare and (running := self._actuals.held_by(key, instance)):
            self._instances.trials.note_running(running)
            self._instances.order.note_running(running)

    async def crash(
        self,
        key: ActualLRPKey,
        instance: ActualLRPInstanceKey,
        reason: str,
        cause: Cause | None = None,
    ) -> None:
        held = self._actuals.held_by(key, instance)
        if self._stops.find(instance) or (held and held.presence != ORDINARY):
            self._instances.gone(key, instance)
            return
        after = lrp_rules.crash(self._actuals.require(key), instance, reason, cause, self._clock())
        outdated = not (self._instances.bare or self._instances.trials.is_newest(after))
        self._hub.emit(
            ActualLRPCrashed(
                after.key,
                instance,
                after.crash_count,
                after.crash_reason,
                after.since,
                cause,
                outdated,
            )
        )
        if self._instances.bare:
            self._actuals.put(after)
        elif self._instances.order.holds_after_crash(after):
            # Its version is not to blame, and the wait takes the place of a back-off.
            self._transitions.unclaim(after)
        else:
            self._instances.trials.note_crash(after)
            if after.crash_count > lrp_rules.IMMEDIATE_RESTARTS:
                self._actuals.put(after)
            else:
                self._transitions.unclaim(after)
        self._instances.reconcile_now(key.process_guid, key.index)

    def fail(self, key: ActualLRPKey, error: str) -> None:
        """Records why an instance could not be placed. The same error again changes nothing."""
        self._put(failed := lrp_rules.fail(self._actuals.require(key), error, self._clock()))
        self._instances.trials.note_unplaced(failed)

    async def remove(self, key: ActualLRPKey, instance: ActualLRPInstanceKey) -> None:
        if self._instances.gone(key, instance):
            return
        actual = self._actuals.require(key)
        # An instance from `/work` that was stopped before its claim can go no other way.
        if not self._instances.bare or actual.state is not ActualLRPState.UNCLAIMED:
            raise ResourceNotFoundError
        self._instances.gone(key, actual.instance_key)

    async def evacuate_claimed(self, key: ActualLRPKey, instance: ActualLRPInstanceKey) -> None:
        """Has an instance that is not yet running placed again, on another cell."""
        held = self._actuals.held_by(key, instance)
        if held and held.presence == ORDINARY and not self._stops.find(instance):
            self._transitions.unclaim(held)
            self._instances.reconcile_now(key.process_guid, key.index)
        elif not self._instances.gone(key, instance):
            self._actuals.require(key)

    async def evacuate_running(
        self, key: ActualLRPKey, instance: ActualLRPInstanceKey, start: ActualLRPStart
    ) -> bool:
        """Marks the instance as evacuating, and returns whether its cell should keep it."""
        guid, index = key.process_guid, key.index
        if stop := self._stops.find(instance):
            return not self._stops.is_due(stop)
        if self._instances.bare:  # There is nowhere to go, so it keeps its place.
            await self.start(key, instance, start)
            return True
        self._instances.trials.evacuating_cells.add(instance.cell_id)
        held = self._actuals.held_by(key, instance)
        holder = self._actuals.get(guid, index, EVACUATING)
        ordinary = self._actuals.get(guid, index)
        if not self._desired.wants(guid, index) or (holder and holder is not held):
            if held:
                await self.evacuate_claimed(key, instance)
            return False
        if holder is None and self._desired.lrps[guid].update_strategy == RECREATE:
            return await self._evacuate_without_copy(key, instance, start)
        if held is None and (ordinary is None or ordinary.serving):
            return False
        record = held or self._transitions.new_record(key)
        running = lrp_rules.start(record, instance, start, self._clock())
        evacuating = lrp_rules.changed(running, self._clock(), presence=EVACUATING)
        if held and held.presence != EVACUATING:
            self._actuals.move(held, evacuating)
        else:
            self._actuals.put(evacuating, None if held else self._revision_of_stranger(key, None))
        self._instances.reconcile_now(guid, index)
        return True

    async def _evacuate_without_copy(
        self, key: ActualLRPKey, instance: ActualLRPInstanceKey, start: ActualLRPStart
    ) -> bool:
        """Gives up an instance before its replacement runs, but only if all the others run."""
        guid = key.process_guid
        if (held := self._actuals.held_by(key, instance)) is None:
            return False
        if held.presence == ORDINARY:
            await self.start(key, instance, start)
            running = [
                actual
                for actual in self._actuals.ordinary[guid].values()
                if actual.state is ActualLRPState.RUNNING
                and not self._stops.find(actual.instance_key)
            ]
            if len(running) < self._desired.lrps[guid].instances:
                return True
        await self.evacuate_claimed(key, instance)
        return False

    def _revision_of_stranger(self, key: ActualLRPKey, replaced: ActualLRP | None) -> int | None:
        """The revision for an instance that runs with no claim on record, or None for `replaced`'s.

        It may be an old one that was given up, so it must not vouch for a version on trial.
        """
        desire = self._desired.desires.get(key.process_guid)
        if desire and desire.standby:
            return desire.standby.revision
        return None if replaced else self._desired.revision(key.process_guid)

    def _put(self, actual: ActualLRP, revision: int | None = None) -> None:
        self._actuals.put(actual, revision)
        self._instances.reconcile_now(actual.process_guid, actual.index)
