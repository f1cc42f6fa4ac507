"""The desired LRPs and the domains. Every change is stored, and an LRP's is emitted as an event.

A domain is a group of LRPs. A client marks it *fresh* to say that the BBS knows all of them, so
that any other instance in it may be stopped.
"""

from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Callable, Sequence

from msgspec import Struct

from rep.base.clock import Clock
from rep.bbs.embedded.events import DesiredLRPChanged, DesiredLRPCreated, DesiredLRPRemoved, Hub
from rep.bbs.errors import InvalidRequestError, ResourceNotFoundError
from rep.model import retention
from rep.model.definitions import DesiredLRP
from rep.model.placement import stored_rules
from rep.model.versions import FIRST_VERSION, VersionTag
from rep.model.volumes import writes_alone
from rep.store.protocol import Store

MAX_DOMAINS = 10_000


class Fallback(Struct, frozen=True):
    """The last version of an LRP that was healthy, kept when a newer one is applied."""

    lrp: DesiredLRP
    revision: int
    tag: VersionTag
    healthy_at: int
    earlier: "Fallback | None" = None
    """Its own fallback, if it was replaced so soon that it may yet fail."""
    after_failure: tuple[int, str] | None = None
    """The number of a later fallback that has failed after all, and the reason."""


class Failure(Struct, frozen=True):
    """Why a version is not healthy: an instance crashed, or else found no cell."""

    reason: str
    crashed: bool


class Desire(Struct, frozen=True):
    """A desired LRP as it is stored, with what the BBS keeps beside the definition."""

    lrp: DesiredLRP
    revision: int = 0
    """Changes whenever the instances must be replaced. Each instance has that of its start."""
    unplaced: int = 0
    """How many instances had no room before this roll began, and so do not hold it up."""
    posted: bool = False
    """Whether it came with a `/work` item. If so, it expires after its last instance."""
    gaps: tuple[int, ...] = ()
    """The indexes that a global LRP (one instance per cell) skips, as their cells have left."""
    tag: VersionTag = FIRST_VERSION
    healthy_at: int = 0
    """When this version first passed its probation, or 0."""
    failure: Failure | None = None
    fallback: Fallback | None = None
    last_revision: int = 0
    """The highest so far. A return to the fallback takes that one's revision again."""

    @property
    def good(self) -> bool:
        """Whether this version has shown that it works."""
        return bool(self.healthy_at) and self.failure is None

    @property
    def standby(self) -> Fallback | None:
        """The fallback, for as long as it has to stand in."""
        return None if self.fallback is None or self.good else self.fallback

    def standby_at(self, revision: int) -> Fallback | None:
        """The standby, if instances of that revision are its own."""
        standby = self.standby
        return standby if standby and standby.revision == revision else None

    @property
    def exclusive(self) -> bool:
        """Whether each instance must stop before its replacement starts."""
        if (standby := self.standby) and self.lrp.volume_mounts and writes_alone(standby.lrp):
            return True  # The new version may share the volume, but the standby does not.
        return stored_rules(self.lrp).exclusive

    @property
    def halted(self) -> bool:
        """Whether a failed version is tried no more, since each try would stop the good one."""
        return bool(self.standby and self.failure) and self.exclusive

    @property
    def revised(self) -> bool:
        """Whether instances of another revision can exist."""
        return bool(self.revision or self.last_revision)

    @property
    def indexes(self) -> Sequence[int]:
        if not self.gaps:
            return range(self.lrp.instances)
        return sorted(set(range(self.lrp.instances + len(self.gaps))).difference(self.gaps))

    def wanted(self, indexes: set[int]) -> list[int]:
        """Returns those of the indexes that should have an instance, in order."""
        ordered = sorted(indexes.difference(self.gaps))
        end = self.lrp.instances + len(self.gaps)
        return ordered[bisect_left(ordered, 0) : bisect_left(ordered, end)]

    def wants(self, index: int) -> bool:
        """Whether that index should have an instance."""
        return 0 <= index < self.lrp.instances + len(self.gaps) and index not in self.gaps


class DesiredRecords:
    """Holds the desired LRPs, the guids of those removed lately, and the fresh domains."""

    def __init__(self, store: Store, hub: Hub, clock: Clock) -> None:
        self._hub = hub
        self._clock = clock
        self._table = store.table("bbs_desired_lrps", Desire)
        self._removed_table = store.table("bbs_removed_lrps", int)
        self._domain_table = store.table("bbs_domains", int)
        self.desires = self._table.load()
        self.lrps = {guid: desire.lrp for guid, desire in self.desires.items()}
        self._removed = OrderedDict(self._removed_table.load())
        self._fresh_until_ns = self._domain_table.load()
        self._watchers: list[Callable[[str], None]] = []

    def watch(self, watcher: Callable[[str], None]) -> None:
        """Adds a function that gets the guid of a workload whose version or waiting has changed.

        It runs in the middle of the change: it may read the records, but not write them.
        """
        self._watchers.append(watcher)

    def announce(self, guid: str) -> None:
        for watcher in self._watchers:
            watcher(guid)

    def get(self, guid: str) -> Desire:
        if guid not in self.desires:
            raise ResourceNotFoundError
        return self.desires[guid]

    def revision(self, guid: str) -> int:
        return desire.revision if (desire := self.desires.get(guid)) else 0

    def last_good(self, guid: str) -> DesiredLRP | None:
        """The definition of the newest version that works. One that wants no instance does."""
        if (desire := self.desires.get(guid)) is None:
            return None
        if standby := desire.standby:
            return standby.lrp
        return desire.lrp if desire.good or not desire.lrp.instances else None

    def wants(self, guid: str, index: int) -> bool:
        return (desire := self.desires.get(guid)) is not None and desire.wants(index)

    def may_retire(self, guid: str, domain: str) -> bool:
        """Whether an undesired instance may be stopped, or its LRP's record may just be lost."""
        return guid in self.lrps or guid in self._removed or self._is_fresh(domain)

    def put(self, desire: Desire) -> None:
        lrp, guid = desire.lrp, desire.lrp.process_guid
        before = self.lrps.get(guid)
        self.desires[guid], self.lrps[guid] = desire, lrp
        self._table.put(guid, desire)
        if self._removed.pop(guid, None) is not None:
            self._removed_table.delete(guid)
        self.announce(guid)
        self._hub.emit(DesiredLRPChanged(before, lrp) if before else DesiredLRPCreated(lrp))

    def amend(self, desire: Desire) -> None:
        """Stores a change to what is kept beside a definition, for which Diego has no event."""
        guid = desire.lrp.process_guid
        self.desires[guid] = desire
        self._table.put(guid, desire)
        self.announce(guid)

    def remove(self, guid: str) -> None:
        """Deletes an LRP but remembers its guid, so that instances found later are stopped."""
        self._removed[guid] = self._clock()
        self._removed_table.put(guid, self._removed[guid])
        if len(self._removed) > retention.MAX_FINISHED:
            self._removed_table.delete(self._removed.popitem(last=False)[0])
        self.forget(guid)

    def forget(self, guid: str) -> None:
        """Deletes an LRP without remembering its guid."""
        del self.desires[guid]
        self._table.delete(guid)
        lrp = self.lrps.pop(guid)
        self.announce(guid)
        self._hub.emit(DesiredLRPRemoved(lrp))

    def upsert_domain(self, domain: str, ttl_s: int = 0) -> None:
        """Marks a domain as fresh for `ttl_s` or, with 0, for ever."""
        if not domain:
            raise InvalidRequestError("Invalid field: domain")
        if domain not in self._fresh_until_ns and len(self._fresh_until_ns) >= MAX_DOMAINS:
            raise InvalidRequestError(f"there are {MAX_DOMAINS} domains already")
        self._fresh_until_ns[domain] = self._clock() + ttl_s * 10**9 if ttl_s else 0
        self._domain_table.put(domain, self._fresh_until_ns[domain])

    def domains(self) -> list[str]:
        return sorted(filter(self._is_fresh, self._fresh_until_ns))

    def forget_stale_domains(self) -> None:
        for domain in [each for each in self._fresh_until_ns if not self._is_fresh(each)]:
            del self._fresh_until_ns[domain]
            self._domain_table.delete(domain)

    def _is_fresh(self, domain: str) -> bool:
        until_ns = self._fresh_until_ns.get(domain, -1)
        return until_ns == 0 or until_ns > self._clock()
