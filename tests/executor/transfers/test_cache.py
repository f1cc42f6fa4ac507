import asyncio
import hashlib
import os
import shutil
from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest
from aiohttp import web

from rep.executor.transfers.protocol import Source, TransferError
from tests.support.blobstore import make_tgz

MONDAY, TUESDAY = "Mon, 01 Jan 2024 00:00:00 GMT", "Tue, 02 Jan 2024 00:00:00 GMT"


def version(text):
    """Takes 100 bytes of the cache."""
    return make_tgz({"file": text.encode().ljust(100)})


def dependency(transfers, url, key="key", **fields):
    return transfers.fetch_directory(Source(url=url, cache_key=key, **fields))


def read(fetched):
    return (fetched.path / "file").read_text().strip()


async def use(transfers, url, key="key", **fields):
    async with dependency(transfers, url, key, **fields) as fetched:
        return read(fetched), "miss" if fetched.size_bytes else "hit"


def on_disk(cache_path):
    entries = cache_path.glob("rep-cache-*")
    return sorted((entry / "content/file").read_text().strip() for entry in entries)


@pytest.fixture
def urls(blobs):
    return {name: blobs.put(name, version(name), etag="1") for name in "abc"}


@pytest.mark.parametrize("validator", [{"etag": 'W/"1"'}, {"last_modified": MONDAY}])
async def test_every_use_is_revalidated_also_with_a_new_signature(validator, transfers, blobs):
    url = blobs.put("dep", version("1"), **validator)
    assert await use(transfers, f"{url}?signature=1") == ("1", "miss")
    assert await use(transfers, f"{url}?signature=2") == ("1", "hit")
    assert [request.status for request in blobs.requests] == [200, 304]


async def test_a_tar_and_a_directory_may_share_a_key(transfers, urls):
    for expected in ("miss", "hit"):
        assert await use(transfers, urls["a"]) == ("a", expected)
        async with transfers.fetch(Source(url=urls["a"], cache_key="key")) as fetched:
            assert fetched.path.is_file()
            assert (fetched.size_bytes == 0) == (expected == "hit")


async def test_a_failing_server_gets_no_stale_answer_and_costs_no_entry(transfers, blobs, urls):
    await use(transfers, urls["a"])
    with pytest.raises(TransferError, match="503"):
        await use(transfers, blobs.intercept("a", *[503] * 4))
    assert await use(transfers, urls["a"]) == ("a", "hit")


async def test_nothing_is_kept_without_a_key_or_a_validator(transfers, blobs, urls, cache_path):
    assert await use(transfers, urls["a"], key="") == ("a", "miss")
    assert on_disk(cache_path) == []
    await use(transfers, urls["a"])
    assert await use(transfers, blobs.put("a", version("2"))) == ("2", "miss")
    assert on_disk(cache_path) == []


async def test_a_replaced_entry_lives_until_its_last_user_lets_go(start, blobs, urls, cache_path):
    async with start(max_cache_size_bytes=200) as transfers:
        async with dependency(transfers, urls["a"]) as first:
            async with dependency(transfers, urls["a"]):
                blobs.put("a", version("a2"), etag="2")
                assert await use(transfers, urls["a"]) == ("a2", "miss")
            assert read(first) == "a"
        assert on_disk(cache_path) == ["a2"]
        await use(transfers, urls["b"], "b")
        assert on_disk(cache_path) == ["a2", "b"]


async def test_a_version_replaced_while_mounted_is_read_to_the_end_and_then_gives_up_its_room(
    start, blobs, urls, cache_path
):
    """As in cloudfoundry/diego-release#773, where it was forgotten and never released."""
    async with start(max_cache_size_bytes=300) as transfers, AsyncExitStack() as b:
        async with dependency(transfers, urls["a"]) as first:
            blobs.put("a", version("a2"), etag="2")
            second = await b.enter_async_context(dependency(transfers, urls["a"]))
            for name in "bc":
                await use(transfers, urls[name], name)
            assert (read(first), read(second)) == ("a", "a2")
            assert on_disk(cache_path) == ["a", "a2", "c"]  # Both versions take room.
        assert not first.path.parent.exists()
        await use(transfers, urls["b"], "b")
        assert on_disk(cache_path) == ["a2", "b", "c"]


async def test_the_least_recently_used_goes_first(start, urls, cache_path):
    async with start(max_cache_size_bytes=200) as transfers:
        for name in "abac":
            await use(transfers, urls[name], name)
    assert on_disk(cache_path) == ["a", "c"]


async def test_entries_in_use_may_exceed_the_bound_for_as_long(start, urls, cache_path):
    async with start(max_cache_size_bytes=100) as transfers, dependency(transfers, urls["a"], "a"):
        async with dependency(transfers, urls["b"], "b"):
            assert on_disk(cache_path) == ["a", "b"]
        assert on_disk(cache_path) == ["a"]


async def test_an_entry_larger_than_the_cache_evicts_nothing(start, blobs, urls, cache_path):
    async with start(max_cache_size_bytes=200) as transfers:
        await use(transfers, urls["a"], "a")
        url = blobs.put("big", version("b" * 201), etag="1")
        assert await use(transfers, url) == ("b" * 201, "miss")
    assert on_disk(cache_path) == ["a"]


async def test_one_key_is_fetched_once_and_holds_up_no_other(transfers, blobs, urls):
    release = asyncio.Event()

    async def held(request):
        await release.wait()
        return web.Response(body=version("a"), headers={"ETag": '"1"'})

    blobs.intercept("a", held)
    waiting = asyncio.gather(*(use(transfers, urls["a"]) for _ in range(3)))
    await use(transfers, urls["b"], "other")
    release.set()
    assert await waiting == [("a", "miss"), ("a", "hit"), ("a", "hit")]


async def test_an_entry_satisfies_only_its_own_checksum(transfers, blobs, urls):
    def checksum(name):
        return {
            "checksum_algorithm": "md5",
            "checksum_value": hashlib.md5(version(name)).hexdigest(),
        }

    await use(transfers, urls["a"], **checksum("a"))
    with pytest.raises(TransferError, match="checksum mismatch"):
        await use(transfers, urls["a"], **checksum("b"))
    mirror = blobs.put("mirror", version("a"), etag="1")
    assert await use(transfers, mirror, **checksum("a")) == ("a", "hit")


async def test_another_url_with_the_same_validator_is_another_file(transfers, urls):
    await use(transfers, urls["a"])
    assert await use(transfers, urls["b"]) == ("b", "miss")


async def test_a_file_replaced_by_an_older_one_is_downloaded(transfers, blobs):
    async def not_modified_since(request):
        return web.Response(status=304, headers={"Last-Modified": MONDAY})

    await use(transfers, blobs.put("dep", version("new"), last_modified=TUESDAY))
    blobs.put("dep", version("old"), last_modified=MONDAY)
    assert await use(transfers, blobs.intercept("dep", not_modified_since)) == ("old", "miss")


@pytest.mark.parametrize("victim", ["file", "cache"])
async def test_deleted_files_mean_a_fresh_download(victim, transfers, urls, cache_path):
    await use(transfers, urls["a"])
    if victim == "file":
        next(cache_path.rglob("file")).unlink()
    else:
        shutil.rmtree(cache_path)
    assert await use(transfers, urls["a"]) == ("a", "miss")
    assert on_disk(cache_path) == ["a"]


async def test_a_restart_keeps_entries_and_their_order(start, urls, cache_path):
    async with start() as transfers:
        for name in "abc":
            await use(transfers, urls[name], name)
        for record in cache_path.glob("*/record.json"):
            os.utime(record, (0, 0))  # File times are too coarse to tell quick uses apart.
        await use(transfers, urls["a"], "a")
    async with start(max_cache_size_bytes=100) as transfers:
        await transfers.sweep()
        assert on_disk(cache_path) == ["a"]
        assert await use(transfers, urls["a"], "a") == ("a", "hit")


async def test_a_kill_leaves_only_the_current_version(start, blobs, urls, cache_path, tmp_path):
    async with start() as transfers, dependency(transfers, urls["a"]):
        await use(transfers, blobs.put("a", version("a2"), etag="2"))
        shutil.copytree(cache_path, tmp_path / "at-the-kill")
    shutil.rmtree(cache_path)
    (tmp_path / "at-the-kill").rename(cache_path)
    assert on_disk(cache_path) == ["a", "a2"]
    async with start() as transfers:
        await transfers.sweep()
        assert on_disk(cache_path) == ["a2"]
        assert await use(transfers, urls["a"]) == ("a2", "hit")


@pytest.mark.parametrize("kind", ["current", "superseded", "keyless", "unvalidated"])
async def test_a_directory_mounted_at_a_kill_lasts_until_its_new_holder_lets_go(
    kind, start, blobs, urls, cache_path, tmp_path
):
    url = blobs.put("a", version("a")) if kind == "unvalidated" else urls["a"]
    key = "" if kind == "keyless" else "key"
    async with start() as transfers, dependency(transfers, url, key) as mounted:
        if kind == "superseded":
            await use(transfers, blobs.put("a", version("a2"), etag="2"))
        shutil.copytree(cache_path, tmp_path / "at-the-kill")
    shutil.rmtree(cache_path)
    (tmp_path / "at-the-kill").rename(cache_path)

    async with start(max_cache_size_bytes=100) as transfers:
        await use(transfers, urls["b"], "key")  # New work may come before the old is held.
        async with transfers.hold_directory(mounted.path):
            await transfers.sweep()
            await use(transfers, urls["c"], "c")
            assert read(mounted) == "a"
        assert not mounted.path.exists()


async def test_holding_what_is_gone_or_foreign_does_nothing(transfers, cache_path, tmp_path):
    for path in (cache_path / f"rep-cache-{'0' * 32}/content", tmp_path):
        async with transfers.hold_directory(path):
            await transfers.sweep()
    assert list(cache_path.iterdir()) == []


async def test_a_directory_still_in_use_at_the_close_is_left_for_the_next_start(start, urls):
    async with AsyncExitStack() as container, start() as transfers:
        mounted = await container.enter_async_context(dependency(transfers, urls["a"], ""))
    assert read(mounted) == "a"
    async with start() as transfers:
        await transfers.sweep()
    assert not mounted.path.exists()


@pytest.mark.parametrize(
    "damage", [(b"}", b""), (b'"format":1', b'"format":2'), (b"ETag", b"\xff")]
)
async def test_a_start_drops_what_it_cannot_read_and_nothing_foreign(
    damage, start, urls, cache_path
):
    async with start() as transfers:
        await use(transfers, urls["a"])
    (record,) = cache_path.glob("*/record.json")
    record.write_bytes(record.read_bytes().replace(*damage))
    foreign = {cache_path / name for name in ("notes.txt", "rep-cache-mine", "0" * 32)}
    for path in foreign:
        path.touch()
    async with start() as transfers:
        await transfers.sweep()
        assert set(cache_path.iterdir()) == foreign


async def test_a_record_holds_no_secret(transfers, urls, cache_path):
    url = urls["a"].replace("://", "://user:hunter2@") + "?signature=hunter2"
    await use(transfers, url, key=url)
    assert "hunter2" not in next(cache_path.glob("*/record.json")).read_text()


async def test_two_cells_cannot_share_a_cache(transfers, start):
    with pytest.raises(TransferError, match="in use by another cell"):
        await start().__aenter__()


async def test_the_oldest_go_until_the_disk_has_enough_free(start, blobs, cache_path, monkeypatch):
    def disk_usage(_path):
        return SimpleNamespace(free=1000 - 100 * len(list(cache_path.glob("rep-cache-*"))))

    monkeypatch.setattr(shutil, "disk_usage", disk_usage)
    async with start(min_free_bytes=800) as transfers:
        for name in "abc":
            await use(transfers, blobs.put(name, version(name), etag=name), key=name)
    assert on_disk(cache_path) == ["b", "c"]
