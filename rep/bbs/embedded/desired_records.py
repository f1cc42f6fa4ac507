"""The desired LRPs and the domains. Every change is stored, and an LRP's is emitted as an event.

A domain is a group of LRPs. A client marks it *fresh* to say that the BBS knows all of them, so
that any other instance in it may be stopped.
"""

from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Sequence

from msgspec import Struct

from rep.base.clock import Clock
from rep.bbs.embedded.events import DesiredLRPChanged, DesiredLRPCreated, DesiredLRPRemoved, Hub
from rep.bbs.errors import InvalidRequestError, ResourceNotFoundError
from rep.model import retention
from rep.model.definitions import DesiredLRP
from rep.store.protocol import Store

MAX_DOMAINS = 10_000


class Desire(Struct, frozen=True):
    """A desired LRP as it is stored, with what the BBS keeps beside the definition."""

    lrp: DesiredLRP
    revision: int = 0
    """The definition's version, which rises whenever the instances must be replaced."""
    unplaced: int = 0
    """How many instances had no room before this roll began, and so do not hold it up."""
    posted: bool = False
    """Whether it came with a `/work` item. If so, it expires after its last instance."""
    gaps: tuple[int, ...] = ()
    """The indexes that a global LRP (one instance per cell) skips, as their cells have left."""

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

    def get(self, guid: str) -> Desire:
        if guid not in self.desires:
            raise ResourceNotFoundError
        return self.desires[guid]

    def revision(self, guid: str) -> int:
        return desire.revision if (desire := self.desires.get(guid)) else 0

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
        self._hub.emit(DesiredLRPChanged(before, lrp) if before else DesiredLRPCreated(lrp))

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
        self._hub.emit(DesiredLRPRemoved(self.lrps.pop(guid)))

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
