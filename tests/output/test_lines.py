from hypothesis import given
from hypothesis import strategies as st

from rep.backends.protocol import Stream
from rep.model.gaps import Gap
from rep.output.envelope import Envelope
from rep.output.lines import LONGEST_LINE_BYTES, LineBuffer, last_lines
from rep.output.store import OutputStore
from rep.output.stream import as_written, gap_envelope
from tests.bbs.embedded.harness import FakeClock
from tests.support.memory_store import MemoryStore

WRITES = st.lists(st.tuples(st.text("a\n", min_size=1).map(str.encode), st.integers(1, 700)))


def stored(writes):
    """Writes each piece so many milliseconds after the last, and reads them after a restart."""
    disk, at_ns, written = MemoryStore(), 0, []
    store = OutputStore(FakeClock(), store=disk)
    store.open("t")
    for data, later_ms in writes:
        written.append(Envelope(guid="t", data=data, at_ns=(at_ns := at_ns + later_ms * 10**6)))
        store.write(written[-1])
    kept = OutputStore(FakeClock(), store=disk).find("t").kept()
    return written, [each for each in kept if each.data]


@given(WRITES)
def test_joined_envelopes_keep_the_time_of_each_part(writes):
    written, kept = stored(writes)
    assert [piece for each in kept for piece in as_written(each)] == written


@given(WRITES, st.integers(0, 8))
def test_the_last_lines(writes, count):
    written, kept = stored(writes)
    wanted = b"".join(each.data for each in written).splitlines(keepends=True)[::-1][:count][::-1]
    tail, found = last_lines(kept, count)
    assert (b"".join(each.data for each in tail), found) == (b"".join(wanted), len(wanted))


def test_a_line_waits_for_its_end_but_not_past_a_gap_or_without_bound():
    buffer = LineBuffer()

    def feed(data, stream=Stream.STDOUT):
        return [each.data for each in buffer.feed(Envelope(data=data, stream=stream))]

    assert feed(b"a\nb") == [b"a\n"]
    assert feed(b"x\n", Stream.STDERR) == [b"x\n"]
    assert feed(b"c\nd") == [b"bc\n"]
    cut = buffer.feed(gap_envelope(Gap.LOST_IN_CONTAINER))
    assert [each.data for each in cut] == [b"d", b"[rep: some output was lost here]\n"]
    assert feed(b"y" * LONGEST_LINE_BYTES) == []
    assert feed(b"y") == [b"y" * (LONGEST_LINE_BYTES + 1)]
