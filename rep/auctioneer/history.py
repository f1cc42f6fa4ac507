"""What the auctions decided, and the latest snapshots from which to explain it."""

from collections import OrderedDict
from typing import Self

from msgspec import Struct

from rep.auctioneer.diego import Terms
from rep.auctioneer.fleet import Preference, Snapshot
from rep.auctioneer.jobs import Job, Key

MAX_OUTCOMES = 20_000
MAX_SNAPSHOTS = 200
MAX_SNAPSHOT_ITEMS = 300_000
"""The limit on the sum of the snapshots' sizes. The newest snapshot always stays."""
_REFUSALS = 5


class Outcome(Struct, kw_only=True, gc=False):
    """What one auction decided for one job: a cell, or an error."""

    job: Job
    auction: int
    """The number of the auction's snapshot."""
    position: int
    """How many reservations the auction had made by then."""
    request_id: str
    decided_at: int
    cell_id: str = ""
    error: str = ""
    """Why the job is unplaced. If there is a `cell_id` too, that cell refused the work."""
    terms: Terms = ()
    attempts: int = 1
    first_failed_at: int = 0
    refusers: tuple[str, ...] = ()
    """The cells that refused the work, for the first few refusals in a row."""

    @property
    def may_be_a_race(self) -> bool:
        """Whether this is a first refusal: most often a race, such as with an evacuation."""
        return len(self.refusers) == 1

    @classmethod
    def of(cls, snapshot: Snapshot, job: Job, position: int) -> Self:
        return cls(
            job=job,
            auction=snapshot.number,
            position=position,
            request_id=snapshot.request_id,
            decided_at=snapshot.taken_at,
        )


class History:
    """Remembers what is still unplaced, and a bounded number of placements and snapshots."""

    def __init__(self) -> None:
        self.waiting: dict[Key, Outcome] = {}
        """The last failure of each unplaced job, oldest first."""
        self.waiting_indexes: dict[str, dict[int, None]] = {}
        """The keys of `waiting`, grouped by guid."""
        self._refused_again: dict[Key, Outcome] = {}
        """The part of `waiting` that cells have refused more than once."""
        self.latest: OrderedDict[str, Outcome] = OrderedDict()
        """By guid: the last placement, or the last failure of a task that ended without one."""
        self.snapshots: dict[int, Snapshot] = {}
        self._sizes: dict[int, int] = {}

    def keep(self, snapshot: Snapshot) -> None:
        """Stores a snapshot, and drops the oldest ones that are over the limits."""
        self.snapshots[snapshot.number], self._sizes[snapshot.number] = snapshot, snapshot.size
        while len(self._sizes) > 1 and (
            len(self._sizes) > MAX_SNAPSHOTS or sum(self._sizes.values()) > MAX_SNAPSHOT_ITEMS
        ):
            oldest = next(iter(self._sizes))
            del self.snapshots[oldest], self._sizes[oldest]

    def failed(self, outcome: Outcome) -> bool:
        """Records a failure, and returns whether its reason is new."""
        outcome.first_failed_at = outcome.decided_at
        before = self._continue(outcome)
        if outcome.cell_id:
            outcome.refusers = (*(before.refusers if before else ()), outcome.cell_id)[:_REFUSALS]
        self.waiting[key := outcome.job.key] = outcome
        if len(outcome.refusers) > 1:
            self._refused_again[key] = outcome
        else:
            self._refused_again.pop(key, None)
        self.waiting_indexes.setdefault(outcome.job.demand.guid, {})[outcome.job.index] = None
        return before is None or before.error != outcome.error

    def preferences(self) -> dict[Key, Preference]:
        """Steers work away from cells that keep refusing it.

        A broken cell, being the emptiest, would otherwise win every auction.
        """
        return {
            key: Preference(outcome.refusers, False, "did not take this work before")
            for key, outcome in self._refused_again.items()
        }

    def stop_waiting(self, key: Key) -> Outcome | None:
        if outcome := self.waiting.pop(key, None):
            self._refused_again.pop(key, None)
            del self.waiting_indexes[key[0]][key[1]]
            if not self.waiting_indexes[key[0]]:
                del self.waiting_indexes[key[0]]
        return outcome

    def placed(self, outcome: Outcome) -> None:
        self._continue(outcome)
        self.remember(outcome)

    def remember(self, outcome: Outcome) -> None:
        self.latest[outcome.job.demand.guid] = outcome
        self.latest.move_to_end(outcome.job.demand.guid)
        if len(self.latest) > MAX_OUTCOMES:
            self.latest.popitem(last=False)

    def placement(self, key: Key) -> Outcome | None:
        """Finds a job's newest known placement. One rebuilt from a snapshot has no terms."""
        if (latest := self.latest.get(key[0])) and latest.job.key == key:
            return latest
        for snapshot in reversed(self.snapshots.values()):
            for position, job in enumerate(snapshot.reserved):
                if job.index == key[1] and job.demand.guid == key[0]:
                    outcome = Outcome.of(snapshot, job, position)
                    outcome.cell_id = snapshot.cell_states.usable[snapshot.reserved_on[position]]
                    return outcome
        return None

    def _continue(self, outcome: Outcome) -> Outcome | None:
        """Carries over the attempts from the job's last failure, and returns that failure."""
        if before := self.waiting.get(outcome.job.key):
            outcome.attempts = before.attempts + 1
            outcome.first_failed_at = before.first_failed_at
        return before
