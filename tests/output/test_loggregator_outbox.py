"""From envelopes of output to batches: lines, the bound on what waits, and restarts."""

import random
import re
import subprocess
import sys

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorSet

from rep.backends.protocol import Stream
from rep.output.envelope import Envelope, Origin
from rep.output.loggregator import outbox, wire
from rep.output.loggregator.lines import Lines
from rep.output.loggregator.parcel import MAX_LINE_BYTES
from tests.support.loggregator import Envelopes
from tests.support.memory_store import MemoryStore
from tests.support.reference import ROOT


class Agent:
    """The parts that one run of the agent has over a store."""

    def __init__(self, store=None):
        self.store = store or MemoryStore()
        self.outbox = outbox.Outbox(self.store, "cell")
        self.lines = Lines(self.outbox, self.store, cell_id="cell", origin="rep")

    def write(self, data, guid="a", **fields):
        usual = {"log_guid": guid, "source_type": "APP", "at_ns": 10**18}
        self.lines.write(Envelope(guid=guid, data=data, **usual | fields))

    async def drain(self):
        got = Envelopes()
        while parcels := self.outbox.load():
            for batch in wire.batches(parcels, 100):
                assert len(batch.batch) <= 100
                assert batch.ByteSize() < 4 * 2**20
                got.envelopes += map(wire.Envelope.FromString, batch.batch)
            await self.outbox.unload()
        assert self.outbox.delivery.queued_bytes == 0
        return got


@pytest.mark.parametrize("seed", range(5))
async def test_lines_are_the_same_however_the_writes_and_the_restarts_fall(seed):
    rng = random.Random(seed)
    ends = ("\n", "\r\n", "\r", "\n\n")
    lines = [f"{n}é\v" * rng.choice([1, 1, 1, 5, 900]) for n in range(300)]
    data = "".join(line + rng.choice(ends) for line in lines).encode().rstrip(b"\r\n")
    agent, got = Agent(), Envelopes()
    while data:
        size = rng.choice([1, 7, 3000, 40_000])
        agent.write(data[:size])
        data = data[size:]
        if rng.random() < 0.3:
            got.envelopes += (await agent.drain()).envelopes
        if rng.random() < 0.3:
            agent = Agent(agent.store)
    agent.lines.end_all_but(())
    got.envelopes += (await agent.drain()).envelopes
    assert got.lines("a") == lines
    assert not any(agent.store.tables.values())


@pytest.mark.parametrize("size", [1000, 10**6])
async def test_a_long_line_is_cut_between_characters_and_times_rise(size):
    agent, line = Agent(), "x" + "😀" * 40_000
    data = f"{line}\nshort\nlast\n".encode()
    for start in range(0, len(data), size):
        agent.write(data[start : start + size])
    got = await agent.drain()
    *parts, _, last = got.lines("a")
    assert ("".join(parts), last) == (line, "last")
    assert [len(part.encode()) for part in parts[:2]] == [MAX_LINE_BYTES - 3, MAX_LINE_BYTES]
    times = [each.timestamp for each in got.envelopes]
    assert times == sorted(set(times))


async def test_streams_and_sources_keep_their_own_lines_and_an_exit_ends_one():
    agent = Agent()
    agent.write(b"half")
    agent.write(b"error\n", stream=Stream.STDERR)
    agent.write(b"sidecar\n", source_type="SIDE")
    agent.write(b" whole\nno end")
    agent.write(b"Exit status 0\n", origin=Origin.CELL, source_type="CELL", log_source="APP")
    assert (await agent.drain()).logs("a") == [
        ("APP", "ERR", "error"),
        ("SIDE", "OUT", "sidecar"),
        ("APP", "OUT", "half whole"),
        ("APP", "OUT", "no end"),
        ("APP", "OUT", "Exit status 0"),
    ]


async def test_the_noisy_lose_their_oldest_and_every_line_is_sent_or_counted():
    agent, delivery = Agent(), None
    agent.write(b"first\n", "quiet")
    for n in range(4000):
        agent.write(b"%05d" % n + b"x" * 9994 + b"\n", "noisy")
        delivery = agent.outbox.delivery
        assert delivery.queued_bytes <= outbox.MAX_BYTES == 16 * 2**20
    agent.write(b"second\n", "quiet")
    assert len(agent.store.tables["cell/loggregator"]) < 1700
    got = await agent.drain()
    assert got.lines("quiet") == ["first", "second"]
    assert [each.source_id for each in got.envelopes].index("noisy", 4) == 4  # They took turns.
    notice, *kept = got.lines("noisy")
    assert [int(line[:5]) for line in kept] == list(range(delivery.dropped_lines, 4000))
    assert re.findall(r"\d+", notice) == [str(delivery.dropped_lines)]


async def test_large_tags_never_make_a_batch_that_grpc_would_refuse():
    agent = Agent()
    agent.write(b"y\n" * 20, "large", tags={"a": "x" * 500_000})
    agent.write(b"y\n" * 20, "too-large", tags={"a": "x" * 2**19})
    got = await agent.drain()
    assert (len(got.lines("large")), got.lines("too-large")) == (20, [])
    assert agent.outbox.delivery.dropped_lines == 20


async def test_what_was_on_its_way_at_a_crash_is_sent_again_and_is_little():
    agent = Agent()
    agent.write(b"".join(b"%099d\n" % n for n in range(5000)))
    first = sum(len(list(parcel.lines())) for parcel in agent.outbox.load())
    await agent.outbox.unload()
    assert sum(len(parcel.data) for parcel in agent.outbox.load()) < 73 * 2**10
    got = await Agent(agent.store).drain()
    assert list(map(int, got.lines("a"))) == list(range(first, 5000))


def test_the_descriptors_are_those_of_the_proto_file(tmp_path):
    package, fresh = ROOT / "rep/output/loggregator", tmp_path / "fresh"
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "--proto_path=."]
    subprocess.run(
        [*protoc, f"--descriptor_set_out={fresh}", "ingress.proto"], cwd=package, check=True
    )
    ours, theirs = (
        FileDescriptorSet.FromString(path.read_bytes()).file[0].message_type
        for path in (package / "ingress.binpb", fresh)
    )
    assert list(ours) == list(theirs), "run `make proto`"
