"""Replaces the instances of an older revision, a few at a time.

A roll is worked out from the records alone, so it goes on after a restart.
"""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field

from rep.base.clock import Clock
from rep.bbs.embedded.actual_records import ActualRecords
from rep.bbs.embedded.backlog import Steps
from rep.bbs.embedded.desired_records import DesiredRecords
from rep.bbs.embedded.order import Order
from rep.bbs.embedded.stops import Stops
from rep.bbs.embedded.transitions import Transitions
from rep.bbs.embedded.trials import PROBATION_AFTER_CRASH_NS, PROBATION_NS, Trials
from rep.model.records import EVACUATING, ActualLRP
from rep.model.records import ActualLRPState as State


@dataclass(slots=True)
class _Roll:
    """The progress of one LRP's rolling replacement."""

    exclusive: bool
    """Whether each instance is stopped first, as it cannot run beside its replacement."""
    waiting: OrderedDict[int, None] = field(default_factory=OrderedDict)
    """The indexes whose old instance is still running, in the order of their turns."""
    busy: set[int] = field(default_factory=set)
    """The indexes whose replacement has yet to pass its probation."""
    beginning: bool = True
    """Whether `Rolls.begin` is still at work on it. Until then nothing else moves it on."""


class Rolls:
    """The rolling replacements that are under way, at most one for each LRP."""

    def __init__(
        self,
        desired: DesiredRecords,
        actuals: ActualRecords,
        *,
        transitions: Transitions,
        trials: Trials,
        order: Order,
        stops: Stops,
        clock: Clock,
        reconcile_at: Callable[[int, str, str, int], None],
    ) -> None:
        """`reconcile_at(due_ns, purpose, guid, index)` has an index looked at again later."""
        self._desired = desired
        self._actuals = actuals
        self._transitions = transitions
        self._trials = trials
        self._order = order
        self._stops = stops
        self._clock = clock
        self._reconcile_at = reconcile_at
        self._rolls: dict[str, _Roll] = {}

    def outdated(self, guid: str) -> list[int]:
        """The indexes that still have an instance of an older revision."""
        if not ((desire := self._desired.desires.get(guid)) and desire.revised):
            return []
        return desire.wanted(self._actuals.not_at(guid, desire.revision))

    def begin(self, guid: str) -> Steps:
        """Starts a roll, if the LRP has outdated instances, or a fallback that may start some."""
        desire = self._desired.desires.get(guid)
        if not (desire and (desire.standby or self.outdated(guid))):
            return
        roll = self._rolls[guid] = _Roll(desire.exclusive)
        for index in desire.indexes:
            self._classify(roll, guid, index)
            yield
            if self._rolls.get(guid) is not roll:
                return
        while self._rolls.get(guid) is roll and self._advance(roll, guid):
            yield
        roll.beginning = False

    def end(self, guid: str) -> bool:
        """Drops the LRP's roll, and returns whether there was one."""
        return self._rolls.pop(guid, None) is not None

    def note(self, guid: str, index: int) -> None:
        """Moves the LRP's roll on, if it has one, after a change at that index."""
        if roll := self._rolls.get(guid):
            self._classify(roll, guid, index)
            while not roll.beginning and self._advance(roll, guid):
                pass

    def _classify(self, roll: _Roll, guid: str, index: int) -> None:
        """Files the index as waiting, as busy, or as neither if it is done or has to rest."""
        actual = self._actuals.get(guid, index)
        roll.busy.discard(index)
        if actual is None or not self._desired.wants(guid, index):
            roll.waiting.pop(index, None)
            return
        desire = self._desired.desires[guid]
        if self._trials.is_newest(actual) or self._stops.find(actual.instance_key):
            busy = not actual.serving or bool(desire.standby) or not self._passed_probation(actual)
        elif actual.state is State.RUNNING and not self._actuals.get(guid, index, EVACUATING):
            # A failed version is tried again only beside an instance that has settled.
            retries = desire.standby and desire.failure
            if not retries or self._has_served(actual, PROBATION_AFTER_CRASH_NS):
                roll.waiting[index] = None
                return
            busy = False
        elif busy := not self._trials.stands_in(actual):
            self._start_over(roll, actual)
        roll.waiting.pop(index, None)
        if busy:
            roll.busy.add(index)

    def _start_over(self, roll: _Roll, actual: ActualLRP) -> None:
        """Replaces an old instance out of turn, because it serves nobody."""
        if actual.state is State.CRASHED or actual.placement_error:
            self._transitions.unclaim(actual)
        elif actual.placed and roll.exclusive:
            self._transitions.retire(actual)
        elif actual.placed:
            self._transitions.discard(actual)
            self._transitions.create(actual.process_guid, actual.index)
        # Otherwise an auction with the old sizes is under way, and its outcome comes back here.

    def _passed_probation(self, actual: ActualLRP) -> bool:
        probation_ns = PROBATION_AFTER_CRASH_NS if actual.crash_count else PROBATION_NS
        return self._has_served(actual, probation_ns)

    def _has_served(self, actual: ActualLRP, for_ns: int) -> bool:
        """Whether it has served for that long. If not, sets a timer to look again."""
        due_ns = actual.since + for_ns
        if due_ns <= self._clock():
            return True
        self._reconcile_at(due_ns, "probation", actual.process_guid, actual.index)
        return False

    def _advance(self, roll: _Roll, guid: str) -> bool:
        """Starts the next waiting replacement. False if there is none, or it must wait its turn."""
        desire = self._desired.desires[guid]
        # Each exclusive replacement is an instance down, so fewer go at once.
        at_once = max(1, desire.lrp.instances // (10 if roll.exclusive else 4))
        if not roll.waiting and not roll.busy and not desire.standby:
            self.end(guid)
        if not roll.waiting or len(roll.busy) >= at_once + desire.unplaced:
            return False
        if self._order.holds_version(guid) or (
            desire.standby and desire.failure and roll.exclusive
        ):
            return False
        index, _ = roll.waiting.popitem(last=False)
        roll.busy.add(index)
        actual = self._actuals.get(guid, index)
        if actual is None or actual.state is not State.RUNNING:
            return True  # It has just changed, and is about to be noted.
        if roll.exclusive:
            self._transitions.retire(actual)
        else:
            self._transitions.set_aside(actual, EVACUATING)
        return True
