"""What an auctioneer did during one trial."""

import asyncio
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Self

from rep.base.clock import monotonic_s
from rep.conformance.results import Exchange
from rep.model.auction import Item, LRPItem

MAX_EXCHANGES = 5000
_MAX_OFFERS = 20
_MAX_TEXT = 200
_NAMED = 3


class Job(NamedTuple):
    """One thing to place: an instance of an LRP, or a task, which has no number."""

    guid: str
    number: int | None

    @classmethod
    def of(cls, item: Item) -> Self:
        if isinstance(item, LRPItem):
            return cls(item.process_guid, item.index)
        return cls(item.guid, None)

    def __str__(self) -> str:
        return self.guid if self.number is None else f"{self.guid}/{self.number}"


def named(jobs: Collection[Job]) -> str:
    """The first few jobs' names, and how many more there are."""
    more = f" and {len(jobs) - _NAMED} more" if len(jobs) > _NAMED else ""
    return quoted(", ".join(str(job) for job in list(jobs)[:_NAMED])) + more


def quoted(text: str) -> str:
    """Makes an auctioneer's text short, and safe in a terminal and in XML."""
    return text[:_MAX_TEXT].encode("unicode_escape").decode()


@dataclass(slots=True)
class Offer:
    """One item of a request to a cell's `/work`."""

    cell_id: str
    item: Item
    outcome: Literal["taken", "refused", "failed", "open"] = "open"


@dataclass(slots=True)
class Record:
    """The requests of one trial, and what they did to each of its jobs."""

    started_s: float = field(default_factory=monotonic_s)
    offers: dict[Job, list[Offer]] = field(default_factory=dict)
    """It has a key for each job of this trial. Other work is not judged."""
    reported: set[Job] = field(default_factory=set)
    """The jobs for which the BBS has been given a reason why they have no cell."""
    exchanges: dict[Exchange, set[Job | str]] = field(default_factory=dict)
    """Each with what it is about: jobs, or the id of the cell whose state it reads."""
    offer_count: int = 0
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    def begin(self, sender: Literal["BBS", "auctioneer"], method: str, path: str) -> Exchange:
        at_s = round(monotonic_s() - self.started_s, 3)
        exchange = Exchange(at_s=at_s, sender=sender, method=method, path=quoted(path))
        if len(self.exchanges) < MAX_EXCHANGES:
            self.exchanges[exchange] = set()
        return exchange

    def concerns(self, exchange: Exchange, subjects: Iterable[Job | str]) -> None:
        if exchange in self.exchanges:
            self.exchanges[exchange].update(subjects)

    def offer(self, cell_id: str, item: Item) -> Offer:
        offer, earlier = Offer(cell_id, item), self.offers.get(Job.of(item))
        if earlier is not None:
            if len(earlier) == _MAX_OFFERS:  # Of an endless run, keep what tells the outcome.
                earlier.remove(min(earlier, key=lambda each: each.outcome == "taken"))
            earlier.append(offer)
            self.offer_count += 1
            self.changed.set()
        return offer

    def cells_of(self, job: Job) -> list[str]:
        """The cells that have taken the job."""
        return [each.cell_id for each in self.offers[job] if each.outcome == "taken"]

    def mark(self, subjects: Iterable[Job | str]) -> None:
        """Marks the requests about these jobs and cells as those that show why the trial failed."""
        wanted = set(subjects)
        for exchange, about in self.exchanges.items():
            exchange.shows_why |= not wanted.isdisjoint(about)
