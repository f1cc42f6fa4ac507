"""Images are kept while a version pins them, and no longer."""

import asyncio
from types import SimpleNamespace

import pytest

from rep.cluster import pinning
from rep.cluster.versions import Versions
from rep.model.versions import Pins, VersionTag
from tests.bbs.embedded.harness import Stage, lrp
from tests.support.cluster import desired_lrp, running_cluster
from tests.support.waiting import eventually


class Engine:
    def __init__(self, images, kept=()):
        self.images, self.kept, self.in_use = set(images), set(kept), set()

    async def keep(self, image_id):
        self.kept |= self.images & {image_id}
        return image_id in self.images

    async def release(self, image_id):
        self.kept -= {image_id} - self.in_use

    async def ids(self):
        return set(self.kept)


@pytest.fixture
async def start(monkeypatch):
    monkeypatch.setattr(pinning, "_SWEEP_DELAY_S", 0)
    monkeypatch.setattr(pinning, "_RETRY_S", 0.01)
    loops = []

    def start(stage, engine):
        cluster = SimpleNamespace(
            bbs=stage.bbs,
            versions=Versions(stage.bbs, stage.store),
            spawn_loop=lambda loop: loops.append(asyncio.create_task(loop)),
        )
        return pinning.Pinning(cluster, SimpleNamespace(kept_images=engine), None)

    yield start
    for loop in loops:
        loop.cancel()
    await asyncio.wait(loops)


async def test_an_image_is_let_go_with_its_last_version_once_no_container_has_it(start):
    stage, engine = Stage(), Engine(["a", "stale"], kept=["stale"])
    stage.bbs.desire_lrp(lrp(), tag=VersionTag(pins=Pins("a")))
    start(stage, engine)
    await eventually(lambda: engine.kept == {"a"})
    engine.in_use.add("a")
    stage.bbs.remove_lrp("web")
    await stage.idle()
    engine.in_use.clear()
    await eventually(lambda: not engine.kept)


async def test_an_image_that_an_older_release_noted_is_pinned_unless_it_has_gone(start):
    stage, engine = Stage(), Engine(["a"])
    for guid in ("a", "pruned"):
        stage.bbs.desire_lrp(lrp(guid))
        stage.store.table("applied_images", str).put(guid, guid)
    start(stage, engine)
    await eventually(lambda: engine.kept == {"a"} and not stage.bbs.pins("pruned", 0).image_id)
    assert stage.restarted().bbs.pins("a", 0).image_id == "a"


async def test_an_image_is_let_go_at_a_shutdown_that_comes_before_the_sweep(start, monkeypatch):
    monkeypatch.setattr(pinning, "_SWEEP_DELAY_S", 600)
    stage, engine = Stage(), Engine("ab", kept="ab")
    for guid in "ab":
        stage.bbs.desire_lrp(lrp(guid), tag=VersionTag(pins=Pins(guid)))
    pins = start(stage, engine)
    stage.bbs.remove_lrp("a")
    await pins.close()
    assert engine.kept == {"b"}


async def test_an_image_is_not_called_unchanged_while_the_engine_is_silent(monkeypatch):
    answers = ["sha256:a", None]

    async def image_id(self, definition):
        return answers.pop(0)

    monkeypatch.setattr(pinning.Pinning, "image_id", image_id)
    async with running_cluster(cells=1) as api:
        await api.apply(desired_lrp("web"))
        status, reply = await api.request("PUT", "/api/lrps/web", desired_lrp("web"))
    assert (status, "try again" in reply["error"]) == (503, True)
