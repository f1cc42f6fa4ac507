"""Judges an LRP's new version, and has the last good one stand in until that is healthy.

A version is on *trial* from its apply until one instance has served through its probation.
Meanwhile an index gets the new version only beside an old instance that covers for it, or if it
had nothing to lose. Any other index gets the *fallback*, the last good version.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from rep.base.clock import Clock
from rep.bbs.embedded.actual_records import ActualRecords
from rep.bbs.embedded.desired_records import Desire, DesiredRecords, Failure, Fallback
from rep.bbs.embedded.lrp_rules import IMMEDIATE_RESTARTS
from rep.bbs.embedded.order import Order
from rep.bbs.embedded.stops import Stops
from rep.bbs.embedded.timers import Timers
from rep.model.definitions import DesiredLRP
from rep.model.records import EVACUATING, ORDINARY, ActualLRP
from rep.model.status import crash_reason

PROBATION_NS = 10**9
"""How long a new instance must serve before it counts as healthy."""
PROBATION_AFTER_CRASH_NS = 30 * 10**9
WATCH_NS = 120 * 10**9
"""A version that goes into crash back-off this soon after it was healthy has failed after all."""
_UNPLACED_GRACE_NS = 3 * 10**9


@dataclass(slots=True)
class _Trial:
    """What is known of a trial beyond the records. Without it the fallback only starts oftener."""

    exclusive: bool
    added: range = range(0)
    """The indexes that came with the new version."""
    volunteers: set[int] = field(default_factory=set)
    """The indexes at which the fallback does not run either."""
    yields: Counter[int] = field(default_factory=Counter)
    """How often the new version has given up each index, because its cover had gone."""


class Trials:
    """Says which version each index is to start, and records whether the newest works."""

    def __init__(
        self,
        desired: DesiredRecords,
        actuals: ActualRecords,
        *,
        order: Order,
        stops: Stops,
        clock: Clock,
        timers: Timers,
        review: Callable[[str], None],
    ) -> None:
        """`review(guid)` has all of an LRP's indexes looked at again."""
        self._desired = desired
        self._actuals = actuals
        self._order = order
        self._stops = stops
        self._clock = clock
        self._timers = timers
        self._review = review
        self._watching_since_ns = 0
        """When this run's first probation began. An older record may be of a dead container."""
        self._trials: dict[str, _Trial] = {}
        self._on_probation: set[str] = set()
        self._unplaced: set[str] = set()
        self.evacuating_cells: set[str] = set()
        """An instance on one of these is about to go, and so covers for nothing."""

    def begin(self, desire: Desire, added: range) -> None:
        """Starts afresh with a revision that is about to be stored."""
        self.forget(guid := desire.lrp.process_guid)
        if desire.standby:
            self._trials[guid] = _Trial(desire.exclusive, added)

    def forget(self, guid: str) -> None:
        self._trials.pop(guid, None)
        self._on_probation.discard(guid)
        self._unplaced.discard(guid)

    def has_served(self, guid: str) -> bool:
        """Whether the newest version is one to fall back on. A first one need only be serving."""
        desire = self._desired.desires[guid]
        if desire.good or desire.standby or desire.failure:
            return desire.good
        return any(actual.serving for actual in self._newest(desire))

    def revision_for(self, guid: str, index: int) -> int:
        """The revision that an instance is to have, if one is started at that index now."""
        if (desire := self._desired.desires.get(guid)) is None:
            return 0
        if (standby := desire.standby) and self._needs_fallback(desire, index):
            return standby.revision
        return desire.revision

    def stands_in(self, actual: ActualLRP) -> bool:
        """Whether an old instance that does not run yet is the fallback's, and should be left."""
        desire = self._desired.desires[actual.process_guid]
        if not desire.standby_at(self._actuals.revision(actual)):
            return False
        if actual.placement_error or actual.crash_count > 1:
            self._trial(desire).volunteers.add(actual.index)
        return self._needs_fallback(desire, actual.index)

    def must_yield(self, actual: ActualLRP) -> bool:
        """Whether an instance that does not serve must give its index to the fallback."""
        desire = self._desired.desires[actual.process_guid]
        if not (desire.standby and self.is_newest(actual)):
            return False
        # A fallback that keeps crashing must not deny the new version its chance.
        had_enough = self._trial(desire).yields[actual.index] > IMMEDIATE_RESTARTS
        return self._needs_fallback(desire, actual.index) and bool(desire.failure or not had_enough)

    def note_yield(self, actual: ActualLRP) -> None:
        self._trial(self._desired.desires[actual.process_guid]).yields[actual.index] += 1

    def needs_cover(self, actual: ActualLRP) -> bool:
        """Whether a serving instance is too doubtful for the old one beside it to go."""
        desire = self._desired.desires[actual.process_guid]
        doubtful = _has_crashed(desire) or not _has_check(desire.lrp)
        return bool(desire.standby) and doubtful and self.is_newest(actual)

    def note_running(self, actual: ActualLRP) -> None:
        """Begins the probation, if this is the first instance of a new version to serve."""
        desire = self._desired.desires.get(guid := actual.process_guid)
        undecided = desire and not desire.good and guid not in self._on_probation
        if desire and undecided and actual.serving and self.is_newest(actual):
            self._watching_since_ns = self._watching_since_ns or self._clock()
            self._judge_at(self._healthy_at(desire, actual), guid)

    def note_crash(self, crashed: ActualLRP) -> None:
        """Fails the version of an instance that has crashed, unless that has proved itself."""
        if (desire := self._desired.desires.get(crashed.process_guid)) is None:
            return
        backs_off, reason = crashed.crash_count > IMMEDIATE_RESTARTS, crash_reason(crashed)
        if self.is_newest(crashed):
            fails_late = backs_off and desire.fallback and self.is_watched(desire.healthy_at)
            if fails_late or not desire.good:
                self._fail(desire, Failure(reason, crashed=True))
        elif backs_off and (standby := desire.standby_at(self._actuals.revision(crashed))):
            self._fail_standby(desire, standby, reason)

    def is_newest(self, actual: ActualLRP) -> bool:
        """Whether the instance has its LRP's newest revision."""
        return self._actuals.revision(actual) == self._desired.revision(actual.process_guid)

    def is_watched(self, healthy_at: int) -> bool:
        """Whether a version that became healthy then may still fail after all."""
        return self._clock() - healthy_at < WATCH_NS

    def note_unplaced(self, actual: ActualLRP) -> None:
        """Has a version on trial fail, if it still has no cell in a little while."""
        desire = self._desired.desires.get(guid := actual.process_guid)
        if desire and desire.standby and not desire.failure and guid not in self._unplaced:
            self._unplaced.add(guid)
            due_ns = self._clock() + _UNPLACED_GRACE_NS
            self._timers.at(due_ns, ("unplaced", guid), partial(self._judge_unplaced, actual))

    def _trial(self, desire: Desire) -> _Trial:
        if (guid := desire.lrp.process_guid) not in self._trials:
            self._trials[guid] = _Trial(desire.exclusive)
        return self._trials[guid]

    def _needs_fallback(self, desire: Desire, index: int) -> bool:
        guid = desire.lrp.process_guid
        if self._is_covered(guid, index):
            return False
        if desire.failure or self._order.holds_version(guid):
            return True
        trial = self._trial(desire)
        looks_well = guid in self._on_probation
        return not (
            trial.exclusive or looks_well or index in trial.added or index in trial.volunteers
        )

    def _is_covered(self, guid: str, index: int) -> bool:
        cover = self._actuals.get(guid, index, EVACUATING)
        return cover is not None and cover.cell_id not in self.evacuating_cells

    def _newest(self, desire: Desire) -> Iterator[ActualLRP]:
        return self._actuals.of_revision(desire.lrp.process_guid, desire.revision)

    def _healthy_at(self, desire: Desire, actual: ActualLRP) -> int:
        """When a serving instance ends its probation."""
        is_long = desire.standby and _has_crashed(desire)
        probation_ns = PROBATION_AFTER_CRASH_NS if is_long else PROBATION_NS
        return max(actual.since, self._watching_since_ns) + probation_ns

    def _judge_at(self, due_ns: int, guid: str) -> None:
        self._on_probation.add(guid)
        self._timers.at(due_ns, ("trial", guid), partial(self._judge, guid))

    def _judge(self, guid: str) -> None:
        """Passes the version if an instance has ended its probation, or else waits for one."""
        if guid not in self._on_probation:
            return
        desire, now_ns = self._desired.desires[guid], self._clock()
        self._on_probation.remove(guid)
        serving = (actual for actual in self._newest(desire) if actual.serving)
        if longest := min(serving, key=lambda actual: actual.since, default=None):
            if (due_ns := self._healthy_at(desire, longest)) > now_ns:
                self._judge_at(due_ns, guid)
                return
            self.forget(guid)
            self._desired.amend(
                replace(desire, healthy_at=desire.healthy_at or now_ns, failure=None)
            )
        if desire.standby:
            self._review(guid)

    def _judge_unplaced(self, reported: ActualLRP) -> None:
        if (guid := reported.process_guid) not in self._unplaced:
            return
        self._unplaced.remove(guid)
        desire = self._desired.desires[guid]
        placed = [each for each in self._actuals.of(guid) if each.cell_id]
        if any(
            each.placed and each.presence == ORDINARY and self.is_newest(each) for each in placed
        ):
            return
        refused = (each for each in self._newest(desire) if each.placement_error)
        first = next((each for each in refused if not self._is_covered(guid, each.index)), None)
        reason = first.placement_error if first else ""
        if reason and any(self._stops.find(each.instance_key) for each in placed):
            self.note_unplaced(reported)  # Its room may be about to come free.
        elif reason and not desire.failure:
            self._fail(desire, Failure(reason, crashed=False))

    def _fail(self, desire: Desire, failure: Failure) -> None:
        guid, is_first = desire.lrp.process_guid, desire.failure is None
        if not _has_crashed(desire):
            self._desired.amend(replace(desire, failure=failure))
        if is_first and desire.fallback:
            self._review_soon(guid)

    def _fail_standby(self, desire: Desire, standby: Fallback, reason: str) -> None:
        """Has the version before the standby stand in, unless the standby has proved itself."""
        if standby.earlier and self.is_watched(standby.healthy_at):
            earlier = replace(standby.earlier, after_failure=(standby.tag.number, reason))
            self._trials.pop(guid := desire.lrp.process_guid, None)
            self._desired.amend(replace(desire, fallback=earlier))
            self._review_soon(guid)

    def _review_soon(self, guid: str) -> None:
        self._timers.at(self._clock(), ("failed", guid), partial(self._review, guid))


def _has_crashed(desire: Desire) -> bool:
    return desire.failure is not None and desire.failure.crashed


def _has_check(lrp: DesiredLRP) -> bool:
    return bool(lrp.monitor or (lrp.check_definition and lrp.check_definition.checks))
