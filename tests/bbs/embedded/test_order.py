"""Work gets no auction until what it depends on is ready."""

from tests.bbs.embedded.harness import START, key, lrp, task
from tests.support.work import sh


def needing(*names):
    return {"network": {"properties": {"rep.depends_on": ",".join(names)}}}


async def finish(stage, guid="migrate", failure=""):
    await stage.bbs.start_task(guid, "a")
    await stage.bbs.complete_task(guid, "a", failure_reason=failure)
    await stage.idle()


def run_again(bbs, guid="migrate"):
    bbs.resolving_task(guid)
    bbs.delete_task(guid)
    bbs.desire_task(task(guid, **needing("db")))


async def project(stage):
    """Starts a database, a migration and a web app, and checks the order."""
    bbs = stage.bbs
    bbs.desire_lrp(lrp("db"))
    bbs.desire_task(task("migrate", **needing("db")))
    bbs.desire_lrp(lrp("web", **needing("db", "migrate")))
    await stage.after(3600)
    assert set(stage.take("auctions")) == {("db", 0)}
    assert bbs.awaited("web", is_task=False) == ("db", "migrate")
    db = await stage.start(guid="db")
    await stage.after(1)
    await stage.after(0.01)
    assert set(stage.take("auctions")) == {"migrate"}
    assert bbs.awaited("web", is_task=False) == ("migrate",)
    await finish(stage)
    assert stage.take("auctions") == [("web", 0)]
    web = await stage.start()
    await stage.after(1)
    return db, web


async def test_after_down_and_up_an_old_record_does_not_count_as_ready(stage):
    db, web = await project(stage)
    async with stage.restarted().running() as stage:
        await stage.bbs.remove_actual_lrp(key(), web)
        await stage.after(5)
        assert (stage.auctions, stage.bbs.awaited("web", is_task=False)) == ([], ("db",))
        await stage.bbs.remove_actual_lrp(key(guid="db"), db)
        await stage.start(guid="db")
        stage.auctions.clear()
        await stage.after(0.01)
        assert set(stage.auctions) == {("web", 0)}


async def test_what_outlives_the_agent_waits_for_nothing(stage):
    _, web = await project(stage)
    async with stage.restarted().running() as stage:
        await stage.bbs.start_actual_lrp(key(), web, START)
        await stage.bbs.crash_actual_lrp(key(), web, "boom")
        assert stage.auctions == [("web", 0)]


async def test_a_task_is_kept_for_as_long_as_something_depends_on_it(stage, bbs):
    await project(stage)
    await stage.after(2 * 3600)
    bbs.redefine_lrp(lrp(action=sh("new"), **needing("db", "migrate")))
    assert stage.take("auctions") == [("web", 0)]
    bbs.remove_lrp("web")
    await stage.after(30)
    assert not bbs.tasks


async def test_a_new_version_waits_for_the_new_migration_while_the_old_one_serves(stage, bbs):
    _, web = await project(stage)
    run_again(bbs)
    bbs.redefine_lrp(lrp(action=sh("new"), **needing("db", "migrate")))
    await finish(stage, failure="bad SQL")
    await stage.after(30)
    assert (stage.take("auctions"), stage.states()) == (["migrate"], ["0 RUNNING a"])

    await bbs.crash_actual_lrp(key(), web, "killed")
    assert stage.take("auctions") == [("web", 0)]
    assert bbs.fallback_lrp("web", 0).action.run.args[-1] == "serve"
    await stage.start()

    run_again(bbs)
    await finish(stage)
    assert stage.states() == ["0 RUNNING a EVACUATING", "0 UNCLAIMED"]
    assert bbs.fallback_lrp("web", 0) is None


async def test_a_new_version_waits_until_its_lrp_has_no_old_instance_left(stage, bbs):
    await stage.deploy(2)
    bbs.redefine_lrp(lrp(instances=2, action=sh("new")))
    bbs.desire_task(task(**needing("web")))
    for index in range(2):
        assert "t" not in stage.auctions
        await stage.start(index, "b")
        await stage.after(1)
        await stage.after(0.01)
    assert "t" in stage.auctions


async def test_dropping_a_dependency_ends_the_wait_and_replaces_nothing(stage, bbs):
    bbs.desire_lrp(lrp(**needing("gone")))
    assert not stage.auctions
    assert not bbs.redefine_lrp(lrp())
    await stage.idle()
    assert stage.auctions == [("web", 0)]


async def behind_a_migration(stage):
    """Starts a web app that names only its migration, as is usual in Compose."""
    bbs = stage.bbs
    bbs.desire_lrp(lrp("db"))
    bbs.desire_task(task("migrate", **needing("db")))
    bbs.desire_lrp(lrp("web", **needing("migrate")))
    db = await db_starts(stage)
    await finish(stage)
    web = await stage.start()
    await stage.after(1)
    stage.auctions.clear()
    return db, web


async def db_starts(stage):
    db = await stage.start(guid="db")
    stage.auctions.clear()
    await stage.after(1)
    await stage.after(0.01)
    return db


async def test_after_down_and_up_an_lrp_waits_for_what_its_task_needed(stage):
    db, web = await behind_a_migration(stage)
    await stage.bbs.remove_actual_lrp(key(), web)
    await stage.bbs.remove_actual_lrp(key(guid="db"), db)
    async with stage.restarted().running() as stage:
        await stage.after(5)
        assert set(stage.auctions) == {("db", 0)}
        assert stage.bbs.awaited("web", is_task=False) == ("db",)
        await db_starts(stage)
        assert set(stage.auctions) == {("web", 0)}


async def test_an_outage_of_a_dependency_fails_no_version_and_brings_no_back_off(stage, bbs):
    db, _ = await behind_a_migration(stage)
    bbs.redefine_lrp(lrp(action=sh("new"), **needing("migrate")))
    web = await stage.start()
    await stage.after(2)
    for _ in range(4):
        await bbs.remove_actual_lrp(key(guid="db"), db)
        stage.auctions.clear()
        await bbs.crash_actual_lrp(key(), web, "connection refused")
        await stage.after(5)
        assert set(stage.auctions) == {("db", 0)}
        assert bbs.awaited("web", is_task=False) == ("db",)
        db = await db_starts(stage)
        assert set(stage.auctions) == {("web", 0)}
        assert bbs.desires["web"].good
        web = await stage.start()

    await bbs.crash_actual_lrp(key(), web, "a bug of its own")
    assert not bbs.desires["web"].good
