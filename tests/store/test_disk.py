import asyncio
import random
import shutil
import sqlite3
from contextlib import asynccontextmanager, closing
from types import SimpleNamespace

import pytest

from rep.store.disk import open_store
from rep.store.file import StoreFile, create
from rep.store.protocol import StoreError
from tests.support.logs import CapturedLog
from tests.support.waiting import eventually


@pytest.fixture
def path(tmp_path):
    create(tmp_path / "rep.db", backend="sim", cell_id="c")
    return tmp_path / "rep.db"


@asynccontextmanager
async def opened(path, log=None):
    async with open_store(StoreFile(path), (log or CapturedLog()).logger) as store:
        yield store


def on_disk(path):
    return StoreFile(path).rows.get("t", {})


async def test_a_commit_is_on_disk_when_it_returns(path):
    async with opened(path) as store:
        table = store.table("t", int)
        table.put("a", 1)
        table.put("gone", 2)
        table.delete("gone")
        await store.commit()
        assert on_disk(path) == {"a": b"1"}


async def test_what_is_staged_reaches_the_disk_by_itself_and_at_the_close(path):
    async with opened(path) as store:
        store.table("t", int).put("a", 1)
        await eventually(lambda: on_disk(path))
        store.table("t", int).put("b", 2)
    assert list(on_disk(path)) == ["a", "b"]


async def test_records_come_back_oldest_first_whatever_their_keys(path):
    keys = ["z", "a b", "'; DROP TABLE records; --", "é\n", "", *map(str, range(12_000))]
    async with opened(path) as store:
        table = store.table("t", str)
        for key in keys:
            table.put(key, key)
        await store.commit()
        table.put("z", "changed")
    async with opened(path) as store:
        rows = store.table("t", str).load()
    assert (list(rows), rows["z"]) == (keys, "changed")


async def test_text_that_is_not_unicode_keeps_no_other_record_from_the_disk(path):
    async with opened(path) as store:
        store.table("t", str).put("bad", "a\udc80")
        store.table("t", str).put("good", "b")
        await store.commit()
    assert list(on_disk(path)) == ["bad", "good"]


async def test_a_cancelled_commit_fails_no_other(path):
    async with opened(path) as store:
        store.table("t", int).put("a", 1)
        first, second = asyncio.create_task(store.commit()), asyncio.create_task(store.commit())
        await asyncio.sleep(0)
        first.cancel()
        await second
        assert on_disk(path) == {"a": b"1"}


async def test_what_a_full_disk_refused_is_written_once_there_is_room(path):
    log = CapturedLog()
    async with opened(path, log) as store:
        table = store.table("t", str)
        table.put("small", "x")
        await store.commit()
        store._file._db.execute("PRAGMA max_page_count = 1")
        table.put("big", "x" * 100_000)
        with pytest.raises(StoreError, match="full"):
            await store.commit()
        assert "full" in store.problem
        table.delete("small")
        waiting = asyncio.create_task(store.settle())
        store._file._db.execute("PRAGMA max_page_count = 1000000")
        await waiting
        assert list(on_disk(path)) == ["big"]
        await eventually(lambda: not store.problem)
    assert log.messages == ["rep.store-unwritable", "rep.store-writable"]


async def test_what_is_still_unwritten_at_the_close_is_an_error(path):
    async def close_when_full():
        async with opened(path) as store:
            store.table("t", str).put("small", "x")
            await store.commit()
            store._file._db.execute("PRAGMA max_page_count = 1")
            store.table("t", str).put("big", "x" * 100_000)

    with pytest.raises(StoreError, match=r"the latest changes are lost: .* full"):
        await close_when_full()


async def test_the_reserve_makes_the_room_that_opening_takes(path, monkeypatch):
    async with opened(path) as store:
        store.table("t", int).put("a", 1)
    reserve = path.with_name("reserve")
    assert reserve.exists()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    async with opened(path) as store:
        assert not reserve.exists()
        assert "full" in store.problem


def test_a_full_disk_is_not_taken_for_damage(path, monkeypatch):
    def connect(*_args, **_options):
        raise sqlite3.OperationalError("disk I/O error")

    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    monkeypatch.setattr(sqlite3, "connect", connect)
    with pytest.raises(StoreError, match="Its disk is full"):
        StoreFile(path)


async def test_damage_is_refused_or_harmless_and_the_file_is_left_alone(path):
    async with opened(path) as store:
        for n in range(300):
            store.table("t", str).put(str(n), f"value {n} " * 5)
    whole, expected, rng = path.read_bytes(), on_disk(path), random.Random(0)
    refusals = 0
    for _ in range(150):
        at = rng.randrange(len(whole))
        damaged = rng.choice([whole[:at], whole[:at] + rng.randbytes(8) + whole[at + 8 :]])
        path.write_bytes(damaged)
        try:
            assert on_disk(path) == expected
        except StoreError:
            refusals += 1
        assert path.read_bytes() == damaged
    assert refusals > 100


async def test_a_record_of_another_shape_is_named(path):
    async with opened(path) as store:
        store.table("t", str).put("a", "text")
    async with opened(path) as store:
        with pytest.raises(StoreError, match=r"cannot read the t in .*rep\.db"):
            store.table("t", int).load()


def test_a_new_store_has_its_format_version_and_is_private(path):
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (2,)
    assert path.stat().st_mode & 0o077 == 0
