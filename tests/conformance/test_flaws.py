"""Each trial is failed, for the right reason, by the example auctioneer with one flaw put in."""

import asyncio
from contextlib import suppress

import aiohttp
import pytest
from aiohttp import web

from rep.conformance.trials import TRIALS
from rep.testing import RepConformance
from tests.support.auctioneers import Example, example, serving

FLAWS = {}
BRIEF_S = 0.4
"""The patience for a flaw that shows as nothing happening, where no wait is too short."""


class Sound(Example):
    """The example, but it answers only after the auction. So no load can hide a wrong offer."""

    timeout = aiohttp.ClientTimeout(total=30)

    def __init__(self, api, http):
        super().__init__(api, http)
        self.lock, self.seen = asyncio.Lock(), set()

    async def handle(self, request):
        reply = await super().handle(request)
        items, self.pending = list(self.pending.values()), {}
        with suppress(*example.FAILURES):
            await self.hold(items)
        return reply

    async def hold(self, items):
        async with self.lock:
            await self.auction(items)

    async def run(self):
        await asyncio.Future()


def fails(trial, reason, patience_s=20):
    def register(kind):
        FLAWS[trial] = kind, reason, patience_s
        return kind

    return register


@fails("accepts-requests", "POST /v1/lrps got 200, not 202")
class Answers200(Sound):
    async def handle(self, request):
        await super().handle(request)
        return web.json_response({})


@fails("places-all", "no cell took web", BRIEF_S)
class ForgetsTasks(Sound):
    def to_place(self, items, states):
        return [item for item in items if "index" in item]


@fails("passes-items-on", "with 0 for MaxPids, and not 77")
class DropsMaxPids(Sound):
    async def post_work(self, state, items):
        return await super().post_work(state, [item | {"MaxPids": 0} for item in items])


@fails("placed-once", "was placed 2 times")
class Hedges(Sound):
    def to_place(self, items, states):
        return items + [item for item in items if "index" in item]


@fails("exact-fit", "of the 8 that fit", BRIEF_S)
class OffByOne(Sound):
    def fits(self, state, item):
        return all(state["AvailableResources"][k] > n for k, n in example.needs(item).items())


for trial, resource in (("memory", "MemoryMB"), ("disk", "DiskMB"), ("container", "Containers")):

    @fails(f"{trial}-limit", "which had no room for it")
    class IgnoresResource(Sound):
        def fits(self, state, item, resource=resource):
            free = state["AvailableResources"] | {resource: 10**9}
            return super().fits({"AvailableResources": free}, item)


@fails("stacks", "does not have its rootfs")
class IgnoresStackNames(Sound):
    def suits(self, state, item):
        providers = state["RootFSProviders"] | {"preloaded": {"type": "arbitrary"}}
        return super().suits(state | {"RootFSProviders": providers}, item)


@fails("placement-tags", "does not match its tags")
class TakesRequiredTagsForOptional(Sound):
    def suits(self, state, item):
        tags = [*(state["PlacementTags"] or ()), *(state["OptionalPlacementTags"] or ())]
        return super().suits(state | {"PlacementTags": [], "OptionalPlacementTags": tags}, item)


@fails("volume-drivers", "lacks one of its drivers")
class ChecksOnlyTheFirstDriver(Sound):
    def suits(self, state, item):
        return super().suits(state, item | {"VolumeDrivers": item["VolumeDrivers"][:1]})


@fails("burst", "which had no room for it")
class HoldsAuctionsAtOnce(Sound):
    async def hold(self, items):
        await self.auction(items)


@fails("lost-reply", "was placed 2 times")
class TakesSilenceForRefusal(Sound):
    async def post_work(self, state, items):
        try:
            return await super().post_work(state, items)
        except aiohttp.ClientConnectionError:
            return {"LRPs": items, "Tasks": None}


@fails("failed-work", "no cell took web", BRIEF_S)
class NeverTriesTwice(Sound):
    def to_place(self, items, states):
        new = [item for item in items if example.key(item) not in self.seen]
        self.seen.update(map(example.key, new))
        return new


@fails("refused-work", "no cell took web", BRIEF_S)
class GivesUpOnRefusedWork(Sound):
    def to_place(self, items, states):
        return [item for item in items if example.key(item) not in self.seen]

    async def offer(self, state, items):
        self.seen.update(map(example.key, await super().offer(state, items)))
        return []


@fails("unhealthy-cell", "which is unhealthy")
class IgnoresTheStatus(Sound):
    async def call(self, method, url, **options):
        async with self.http.request(method, url, **options) as reply:
            return await reply.json(content_type=None)


@fails("evacuating-cell", "which is evacuating")
class IgnoresEvacuation(Sound):
    def usable(self, cell, state):
        return super().usable(cell, state | {"Evacuating": False})


@fails("wrong-cell-id", "which answered under another id")
class IgnoresTheId(Sound):
    def usable(self, cell, state):
        return not state["Evacuating"]


for trial, error in (("failing-state", aiohttp.ClientError), ("garbage-state", ValueError)):

    @fails(trial, "placed 0 of the 4", BRIEF_S)
    class DropsTheAuction(Sound):
        async def state(self, cell, error=error):
            try:
                return await self.call("GET", f"{cell['rep_url']}/state")
            except example.FAILURES as failure:
                if isinstance(failure, error):
                    raise


for trial in ("silent-state", "silent-work"):

    @fails(trial, "placed 0 of the 2", BRIEF_S)
    class HasNoTimeOut(Example):
        timeout = aiohttp.ClientTimeout()


@fails("spreads-zones", "4 in z1, 1 in z2, 1 in z3")
class IgnoresZones(Sound):
    def choose(self, candidates, states, item):
        return min(candidates, key=lambda state: len(state["LRPs"]))


@fails("spreads-cells", "3 in spreads-cells-0")
class TakesTheEmptiest(Sound):
    def choose(self, candidates, states, item):
        return max(candidates, key=lambda state: state["AvailableResources"]["MemoryMB"])


@fails("first-instances-first", "got no instance")
class GoesInOrder(Sound):
    def to_place(self, items, states):
        return items


@fails("reports-failures", "the BBS was not told", BRIEF_S)
class ReportsNoReason(Sound):
    async def report(self, item, why):
        await super().report(item, "")


@fails("refusal-handled", "neither placed nor reported", BRIEF_S)
class IgnoresRefusals(Sound):
    async def offer(self, state, items):
        await super().offer(state, items)
        return []


@fails("stale-state", "the BBS asked 3 times")
class OnlyReportsRefusals(Sound):
    async def offer(self, state, items):
        for item in await super().offer(state, items):
            await self.report(item, "refused")
        return []


@fails("repeated-request", "was placed 2 times")
class IgnoresWhatCellsHave(Sound):
    def to_place(self, items, states):
        return super().to_place(items, [])


@fails("bad-request", "got 500, not 400")
class ChokesOnBadJSON(Sound):
    async def handle(self, request):
        await request.json()
        return await super().handle(request)


@pytest.fixture(scope="module")
def bench():
    with RepConformance() as bench:
        yield bench


def test_one_flaw_fails_its_trial(bench, rep_trial):
    kind, reason, patience_s = FLAWS[rep_trial]
    with serving(kind, bench.url) as server:
        bench.auctioneer = server.url
        with pytest.raises(AssertionError) as failure:
            bench.check(rep_trial, strict=True, patience_s=patience_s)
    heading, why, *requests = str(failure.value).splitlines()
    assert heading.startswith(f"{rep_trial} ({TRIALS[rep_trial].level})")
    assert reason in why, failure.value
    assert any("POST /v1/" in line for line in requests)


def test_a_trial_that_is_only_good_warns_and_can_be_played_again(bench):
    with serving(TakesTheEmptiest, bench.url) as server:
        bench.auctioneer = server.url
        for _ in range(2):
            with pytest.warns(UserWarning, match="not spread evenly"):
                bench.check("spreads-cells", patience_s=20)
