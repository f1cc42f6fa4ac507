import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rep.backends.protocol import Stream
from rep.output import store as outputs
from rep.output import stream as output_stream
from rep.output.envelope import Envelope, Origin
from tests.bbs.embedded.harness import MINUTE_NS, FakeClock
from tests.support.memory_store import MemoryStore

GAP = b"[earlier output was dropped]\n"


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def disk():
    return MemoryStore()


def rows(disk):
    return sum(map(len, disk.tables.values()))


def write(store, guid, data, *, own, stderr=False, **fields):
    origin = Origin.WORKLOAD if own else Origin.CELL
    stream = Stream.STDERR if stderr else Stream.STDOUT
    store.write(Envelope(guid=guid, data=data, origin=origin, stream=stream, **fields))


async def read(store, guid, *, follow=False):
    chunks = store.find(guid).read(verbose=False, follow=follow)
    return b"".join([chunk async for chunk in chunks])


async def test_output_keeps_its_tail_and_marks_the_gap(clock, disk):
    store = outputs.OutputStore(clock, store=disk)
    store.open("t")
    for n in range(30):
        write(store, "t", b"%d" % (n % 10) * 100_000, own=True)
    kept = await read(store, "t")
    assert kept.startswith(GAP)
    assert kept.endswith(b"".join(b"%d" % n * 100_000 for n in range(10)))
    assert len(kept) < outputs.MAX_BYTES_EACH


async def test_a_follower_gets_everything_and_ends_with_the_container(clock, disk):
    store = outputs.OutputStore(clock, store=disk)
    store.open("t")
    follower = asyncio.create_task(read(store, "t", follow=True))
    for data, own in ((b"a", True), (b"remark", False), (b"b", True)):
        await asyncio.sleep(0)
        write(store, "t", data, own=own)
    store.end("t")
    assert await follower == b"ab"


async def test_finished_output_is_bounded_in_size_and_age(clock, disk, monkeypatch):
    monkeypatch.setattr(outputs, "MAX_BYTES_FINISHED", 2500)
    store = outputs.OutputStore(clock, store=disk)
    for guid in "abc":
        store.open(guid, alias="p")
        write(store, guid, guid.encode() * 1000, own=True)
        store.end(guid)
    assert await read(store, "a") == GAP
    assert await read(store, "p") == b"c" * 1000
    clock.now_ns += 61 * MINUTE_NS
    store.expire()
    assert [store.find(guid) for guid in "abcp"] == [None] * 4
    assert rows(disk) == 0


async def pieces(store, guid):
    return [piece async for piece in store.find(guid).envelopes(verbose=True, follow=False)]


async def test_stdout_and_stderr_stay_apart_and_in_order(clock, disk):
    store = outputs.OutputStore(clock, store=disk)
    store.open("t")
    for data, stderr in ((b"a", False), (b"b", False), (b"c", True), (b"d", False)):
        write(store, "t", data, own=True, stderr=stderr)
    found = [(piece.data, piece.stream is Stream.STDERR) for piece in await pieces(store, "t")]
    assert found == [(b"ab", False), (b"c", True), (b"d", False)]


@pytest.mark.parametrize(("mebibytes", "whole"), [(8, True), (20, False)])
async def test_a_follower_may_lag_by_more_than_is_kept_but_not_without_bound(
    clock, disk, mebibytes, whole
):
    store = outputs.OutputStore(clock, store=disk)
    store.open("t")
    follower = asyncio.create_task(read(store, "t", follow=True))
    await asyncio.sleep(0)
    written = b"".join(b"%16d" % n * 2**16 for n in range(mebibytes))
    write(store, "t", written, own=True)
    store.end("t")
    heard = await follower
    assert (heard == written, heard.startswith(GAP)) == (whole, not whole)
    assert written.endswith(heard.removeprefix(GAP))
    assert len(heard) <= output_stream.MAX_BYTES_BEHIND
    assert store.find("t").followers == ()


WRITE = st.tuples(st.sampled_from([1, 50, 4000, 70_000, 600_000]), st.booleans(), st.booleans())


@given(st.lists(WRITE | st.none(), max_size=12))
def test_restarts_change_nothing_that_a_reader_sees(script):
    clock, disk = FakeClock(), MemoryStore()
    steady, restarted = outputs.OutputStore(clock), outputs.OutputStore(clock, store=disk)
    for store in (steady, restarted):
        store.open("i", alias="p")
    for n, step in enumerate([*script, None]):
        if step is None:
            restarted = outputs.OutputStore(clock, store=disk)
            continue
        size, own, stderr = step
        for store in (steady, restarted):
            write(store, "i", bytes([n]) * size, own=own, stderr=stderr)
    assert asyncio.run(pieces(restarted, "p")) == asyncio.run(pieces(steady, "p"))
    restarted.forget("i")
    assert rows(disk) == 0


async def test_endless_output_takes_the_same_room_in_the_store(clock, disk):
    store = outputs.OutputStore(clock, store=disk)
    store.open("t")
    for n in range(40_000):
        write(store, "t", b"%5d" % n, own=True, stderr=n % 2 == 1)
    assert rows(disk) == outputs.MAX_BYTES_EACH // 105
    assert await read(outputs.OutputStore(clock, store=disk), "t") == await read(store, "t")


async def test_a_restart_ends_the_output_of_containers_that_are_gone(clock, disk):
    store = outputs.OutputStore(clock, store=disk)
    for guid in ("alive", "vanished", "finished"):
        store.open(guid)
        write(store, guid, b"so far\n", own=True)
    store.end("finished")
    assert rows(disk) == 3

    store = outputs.OutputStore(clock, store=disk)
    store.end_all_but(["alive"])
    write(store, "alive", b"and more\n", own=True)
    assert await read(store, "alive") == b"so far\nand more\n"
    assert await read(store, "finished", follow=True) == b"so far\n"
    lost = b"so far\n[any later output was lost with the container]\n"
    assert await read(store, "vanished", follow=True) == lost
    clock.now_ns += 61 * MINUTE_NS
    store.expire()
    assert rows(disk) == 1


async def test_envelopes_are_joined_only_within_a_second_and_a_source(clock, disk):
    store = outputs.OutputStore(clock, store=disk)
    store.open("t")
    for data, at_s, source in ((b"a", 5, "A"), (b"b", 5.9, "A"), (b"c", 6, "A"), (b"d", 6, "B")):
        write(store, "t", data, own=True, at_ns=round(at_s * 1e9), source_type=source)
    kept = await pieces(outputs.OutputStore(clock, store=disk), "t")
    found = [(each.data, each.at_ns / 1e9, each.source_type) for each in kept]
    assert found == [(b"ab", 5, "A"), (b"c", 6, "A"), (b"d", 6, "B")]


async def test_the_output_of_format_1_becomes_envelopes_once(clock, disk):
    lost = b"[any later output was lost with the container]\n"
    disk.tables = {
        "output": {"i": {"alias": "p", "sealed": 2, "last": {"data": lost, "own": True}}},
        "output_pieces": {
            "i 0": {"data": b"created\n"},
            "i 1": {"data": b"\xff\n", "own": True, "stderr": True},
        },
    }
    for _start in range(2):
        kept = await pieces(outputs.OutputStore(clock, store=disk), "p")
        assert kept == [
            Envelope(guid="i", data=b"created\n", origin=Origin.CELL),
            Envelope(guid="i", data=b"\xff\n", stream=Stream.STDERR),
            Envelope(guid="i", data=lost, gap=True),
        ]
        assert disk.tables["output"] == disk.tables["output_pieces"] == {}


async def test_the_last_output_of_an_index_does_not_age_while_it_is_down(clock, disk):
    down = {0}
    store = outputs.OutputStore(clock, store=disk, is_down=lambda _, index: index in down)
    for guid, index in (("first", 0), ("second", 0), ("other", 1)):
        store.open(guid, alias="web", index=index)
        clock.now_ns += 1
        store.end(guid)
    assert outputs.OutputStore(clock, store=disk).last_ended("web") == {0: "second", 1: "other"}
    for kept in ({0: "second"}, {}):
        clock.now_ns += 61 * MINUTE_NS
        store.expire()
        assert (store.last_ended("web"), store.find("first")) == (kept, None)
        down.clear()


def test_an_instance_that_was_stored_without_its_index_learns_it(clock, disk):
    outputs.OutputStore(clock, store=disk).open("i", alias="web")
    store = outputs.OutputStore(clock, store=disk)
    write(store, "i", b"hello", own=True, index=2)
    assert (store.newest_open("web"), store.last_ended("web")) == ({2: "i"}, {})
    store.end("i")
    assert (store.newest_open("web"), store.last_ended("web")) == ({}, {2: "i"})
