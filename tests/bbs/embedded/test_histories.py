"""Whatever clients, cells and restarts do, in whatever order, the BBS ends where it should."""

import random
from contextlib import suppress

import pytest

from rep.bbs.embedded import events
from rep.bbs.errors import RefusedError
from rep.model.definitions import DesiredLRPUpdate
from tests.bbs.embedded.harness import START, Stage, key, lrp, presence
from tests.support.work import sh


class History:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.stage = Stage()
        self.containers = {}
        self.mirror = {}

    @property
    def bbs(self):
        return self.stage.bbs

    async def step(self):
        rng, bbs = self.rng, self.bbs
        count, cell_id = rng.randrange(5), rng.choice("ab")
        match rng.randrange(20):
            case 0 | 1:
                bbs.desire_lrp(lrp(instances=count))
            case 2:
                bbs.update_lrp("web", DesiredLRPUpdate(instances=count))
            case 3:
                bbs.redefine_lrp(lrp(instances=count, action=sh(str(rng.random()))))
            case 4:
                bbs.remove_lrp("web") if count == 0 else bbs.retire_actual_lrp(key(count - 1))
            case 5:
                bbs.remove_cell(cell_id) if count < 2 else bbs.add_cell(presence(cell_id))
            case 6 | 7:
                await self.stage.after(rng.choice([0.5, 2, 31]))
            case 8 | 9 | 10 | 11 if self.stage.auctions:
                await self.place(self.stage.auctions.pop(0)[1], cell_id)
            case 12 | 13:
                await self.obey_stops()
            case _ if self.containers:
                await self.report(rng.choice(list(self.containers)))

    async def place(self, index, cell_id):
        self.containers[await self.stage.claim(index, cell_id)] = index

    async def report(self, instance):
        where = (key(self.containers[instance]), instance)
        match self.rng.randrange(6):
            case 0:
                del self.containers[instance]
                await self.bbs.crash_actual_lrp(*where, "boom")
            case 1:
                if not await self.bbs.evacuate_running_actual_lrp(*where, START):
                    await self.end(instance)
            case _:
                await self.start(instance)

    async def start(self, instance):
        try:
            await self.bbs.start_actual_lrp(key(self.containers[instance]), instance, START)
        except RefusedError:
            await self.end(instance)

    async def end(self, instance):
        with suppress(RefusedError):
            await self.bbs.remove_actual_lrp(key(self.containers.pop(instance)), instance)

    async def obey_stops(self):
        for instance in self.stage.take("stopped"):
            if instance in self.containers:
                await self.end(instance)

    async def calm_round(self):
        await self.stage.after(1000)
        await self.obey_stops()
        for _, index in self.stage.take("auctions"):
            with suppress(RefusedError):
                await self.place(index, "a")
        for instance in list(self.containers):
            await self.start(instance)

    def follow_events(self):
        for event in self.stage.take("events"):
            if isinstance(event, events.InstanceEvent):
                before = getattr(event, "before", None)
                if isinstance(event, events.ActualLRPInstanceRemoved):
                    del self.mirror[identity(event.actual_lrp)]
                elif before:
                    del self.mirror[identity(before)]
                    self.mirror[identity(event.after)] = event.after
                else:
                    self.mirror[identity(event.actual_lrp)] = event.actual_lrp
        assert self.mirror == by_identity(self.bbs)


def identity(actual):
    return actual.index, actual.presence, actual.modification_tag


def by_identity(bbs):
    return {identity(actual): actual for actual in bbs.actual_lrps()}


@pytest.mark.parametrize("seed", range(40))
async def test_events_and_the_store_follow_every_change_and_calm_brings_what_is_desired(seed):
    history = History(seed)
    for _ in range(3):
        async with history.stage.running():
            for _ in range(60):
                with suppress(RefusedError):
                    await history.step()
                history.follow_events()
        history.follow_events()
        assert not history.stage.log.find("failed-outgoing-call")
        before, history.stage = history.bbs, history.stage.restarted()
        assert history.bbs.desired == before.desired

    async with history.stage.running():
        for _ in range(15):
            await history.calm_round()
            history.follow_events()
    wanted = history.bbs.desired["web"].instances if history.bbs.desired else 0
    assert sorted(history.containers.values()) == list(range(wanted))
    serving = [actual.index for actual in history.bbs.actual_lrps() if actual.serving]
    assert sorted(serving) == list(range(wanted))
    assert (len(history.mirror), history.bbs.outdated("web")) == (wanted, [])
