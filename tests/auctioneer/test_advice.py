"""Each piece of advice is followed, word for word, and then every instance must run."""

import asyncio
import itertools
import random
import re
from contextlib import asynccontextmanager

import pytest

from rep.workloads.notations import megabytes
from tests.support.placing import lrp, placing, task, virtual

_WAYS = re.compile(r",? or (?=[a-z]+ )|, (?=give |take )")
_SETTLE_S = 40


class Follower:
    """Desires the LRP `web`, and changes it or the cluster as a piece of advice says."""

    def __init__(self, cluster, web, new_cell):
        self.cluster, self.web, self._new_cell = cluster, dict(web), new_cell
        self._names = (f"new-{n}" for n in itertools.count())

    async def apply(self):
        bbs, definition = self.cluster.bbs, lrp("web", **self.web)
        (bbs.redefine_lrp if "web" in bbs.desired else bbs.desire_lrp)(definition)
        await asyncio.sleep(_SETTLE_S)

    @property
    def all_run(self):
        bbs = self.cluster.bbs
        wanted, records = bbs.desired["web"].instances, bbs.actual_lrps(process_guid="web")
        whole = 0 < wanted == len(self.cluster.running("web")) == len(records)
        return whole and not bbs.outdated("web")

    async def follow(self, way):
        cluster, web = self.cluster, self.web
        rules = web["rules"] = dict(web.get("rules") or {})
        sizes = {f"{k}_mb": megabytes(v) for k, v in re.findall(r"(\w+) of web to (\d+M)", way)}
        if way.startswith("remove web"):
            cluster.bbs.remove_lrp("web")
            await asyncio.sleep(_SETTLE_S)
            web |= sizes
        elif way.startswith("lower"):
            web |= sizes
        elif found := re.fullmatch(r"scale web down to (\d+)", way):
            web["instances"] = int(found[1])
        elif found := re.match(r"add (a|\d+) cells?(.*)", way):
            return await self._add_cells(1 if found[1] == "a" else int(found[1]), found[2])
        elif found := re.fullmatch(r"free (.*) on (\w+)", way):
            return await self._free(found[1], found[2])
        elif found := re.fullmatch(r"remove (.*)", way):
            for guid in found[1].split(" and "):
                cluster.bbs.remove_lrp(guid)
            return await asyncio.sleep(_SETTLE_S)
        elif way.startswith("give web a host port other than 80/"):
            rules["host_ports"] = "81"
        elif way == "take the host port 80/tcp off web":
            del rules["host_ports"]
        elif re.fullmatch(r"have web prefer \S+ and not require it", way):
            web["rules"] = {re.sub("(_ne)?$", r"_soft\1", k, count=1): v for k, v in rules.items()}
        elif found := re.fullmatch(r"first start the work that container=(\w+) looks for", way):
            return await cluster.desire(lrp(found[1]), wait_s=_SETTLE_S)
        elif found := re.fullmatch(r"give web a stack that \w+ offers \((\w+).*\)", way):
            web["rootfs"] = f"preloaded:{found[1]}"
        elif way.startswith("match the placement tags of") and "required: none" in way:
            web["placement_tags"] = []
        else:
            pytest.fail(f"no one could follow: {way}")
        return await self.apply()

    async def _add_cells(self, number, what):
        settings = self._new_cell | {
            f"{name}_mb": int(mb) for mb, name in re.findall(r"(\d+) MB of (\w+)", what)
        }
        labels = re.findall(r"with the label (\S+)", what)
        for _ in range(number):
            await self.cluster.add_cell(next(self._names), *labels, **settings)
        await asyncio.sleep(_SETTLE_S)

    async def _free(self, what, cell_id):
        """Cancels tasks on the cell until they add up to what was asked for."""
        owed = {name: int(n) for n, name in re.findall(r"(\d+) (?:MB of )?(mem|disk|cont)", what)}
        for each in list(self.cluster.bbs.tasks.values()):
            if each.cell_id == cell_id and max(owed.values()) > 0:
                self.cluster.bbs.cancel_task(each.task_guid)
                freed = {"mem": each.memory_mb, "disk": each.disk_mb, "cont": 1}
                owed = {name: left - freed[name] for name, left in owed.items()}
        await asyncio.sleep(_SETTLE_S)


@asynccontextmanager
async def stuck(web, *, cells="ab", others=(), was=None, cell=None, **settings):
    """A cluster in which `web`, changed from `was` if that is given, does not run in full."""
    async with placing(**settings) as cluster:
        for cell_id in cells:
            await cluster.add_cell(cell_id, **(cell or {}))
        await cluster.desire(*others)
        follower = Follower(cluster, was or web, cell or {})
        await follower.apply()
        if was:
            follower.web = dict(web)
            await follower.apply()
        yield follower


async def follow_every_way(web, **scene):
    """Follows each alternative in a cluster of its own. Returns the advice, if any was needed."""
    async with stuck(web, **scene) as follower:
        if follower.all_run:
            return ""
        remedy = (await follower.cluster.explain("web")).remedy
    for way in _WAYS.split(remedy.partition(": every cell")[0]):
        async with stuck(web, **scene) as follower:
            await follower.follow(way)
            assert follower.all_run, (way, web, scene)
    return remedy


def filler(number, **sizes):
    return [task(f"t{n}", **sizes) for n in range(number)]


@pytest.mark.parametrize(
    ("web", "scene", "advice"),
    [
        (
            {"instances": 5, "memory_mb": 2000},
            {},
            "lower memory of web to 341M, or add 5 cells with 2000 MB of memory each",
        ),
        (
            {"instances": 3, "memory_mb": 700},
            {},
            "lower memory of web to 324M, or scale web down to 2, or add a cell like a",
        ),
        (
            {"instances": 5, "memory_mb": 500},
            {},
            "remove web, lower memory of web to 341M and apply it again, "
            "or scale web down to 4, or add a cell like a",
        ),
        (
            {"instances": 2, "memory_mb": 400},
            {"cells": "a", "others": filler(4, memory_mb=200)},
            "lower memory of web to 112M, or free 576 MB of memory on a, or add a cell like a",
        ),
        (
            {"instances": 3, "memory_mb": 2000, "disk_mb": 3000},
            {},
            "lower memory of web to 512M and disk of web to 512M, "
            "or add 3 cells with 2000 MB of memory and 3000 MB of disk each",
        ),
        (
            {"instances": 4},
            {"cells": "a", "others": filler(8)},
            "scale web down to 2, or free 2 containers on a, or add a cell like a",
        ),
        (
            {"instances": 4, "memory_mb": 2000},
            {"was": {"instances": 4, "memory_mb": 128}},
            "lower memory of web to 384M, or add 4 cells with 2000 MB of memory each",
        ),
        (
            {"memory_mb": 600, "rules": {"global": "true"}},
            {"others": filler(1, memory_mb=500)},
            "lower memory of web to 524M, or free 76 MB of memory on a",
        ),
        (
            {"instances": 4, "rules": {"host_ports": "80"}},
            {},
            "scale web down to 2, take the host port 80/tcp off web, or add 2 cells",
        ),
        (
            {"instances": 2, "rules": {"host_ports": "80"}},
            {"others": [lrp(guid, 1, {"host_ports": "80"}) for guid in ("p", "q")]},
            "remove p and q, give web a host port other than 80/tcp, or add 2 cells",
        ),
        (
            {"instances": 2, "rules": {"host_ports": "80"}},
            {"address_of": lambda _: "127.0.0.1"},
            "scale web down to 1, or take the host port 80/tcp off web: "
            "every cell on 127.0.0.1 shares its ports",
        ),
        (
            {"instances": 4, "rules": {"affinity:container_ne": "web"}},
            {},
            "add 2 cells, or have web prefer container!=web and not require it",
        ),
        (
            {"instances": 2, "rules": {"affinity:container": "db"}},
            {},
            "first start the work that container=db looks for, "
            "or have web prefer container=db and not require it",
        ),
        (
            {"instances": 2, "rules": {"affinity:host_label": "disk=ssd"}},
            {},
            "add a cell with the label disk=ssd, "
            "or have web prefer host.disk=ssd and not require it",
        ),
        ({"rootfs": "preloaded:other"}, {}, "give web a stack that a offers"),
        ({"placement_tags": ["gpu"]}, {}, "match the placement tags of a"),
    ],
)
@virtual
async def test_every_way_that_is_advised_works(web, scene, advice):
    assert (await follow_every_way(web, **scene)).startswith(advice)


@virtual
async def test_advice_on_room_works_whatever_the_sizes():
    rng, advised = random.Random(1), 0
    for _ in range(12):
        web = {"instances": rng.randint(2, 7), "memory_mb": rng.randint(200, 1200)}
        web["disk_mb"] = rng.choice([64, 400, 1500])
        others = filler(rng.randrange(4), memory_mb=rng.randint(50, 300))
        if await follow_every_way(web, cells="abc"[: rng.randint(1, 3)], others=others):
            advised += 1
    assert advised >= 8


@virtual
async def test_a_plan_advises_for_all_its_instances_and_later_work_is_counted():
    async with placing("a", "b") as cluster:
        [planned] = await cluster.auctioneer.plan([lrp("web", 5, memory_mb=500)])
        assert planned.remedy.startswith("lower memory of web to 341M, or scale web down to 4")
        await cluster.desire(lrp("web", 2, memory_mb=2000))
        await cluster.desire(lrp("later", 2, memory_mb=500))
        assert (await cluster.explain("web")).remedy.startswith("lower memory of web to 524M")
