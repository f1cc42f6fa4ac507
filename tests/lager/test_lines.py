"""However a log was kept, the reader gives the lines that the cell wrote."""

import gzip
import io
import json
import tracemalloc
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rep.lager.lines import MAX_LINE_BYTES, Line, LogReadError, read_lines
from rep.lager.logger import Level
from rep.lager.record import Record, parse_record, read_records

EPOCH = (
    '{"timestamp":"1700000000.123456789","source":"rep","message":"rep.a.b","log_level":2,'
    '"data":{"session":"1.2","took":"1.5µs 🐢"}}'
)
RFC3339 = (
    '{"timestamp":"2023-11-14T22:13:20.123456789Z","level":"error","source":"rep",'
    '"message":"rep.a.b","data":{"session":"1.2","took":"1.5µs 🐢"}}'
)
LINES = ["a title", EPOCH, "", RFC3339]
CLEAN = "".join(f"{line}\n" for line in LINES)
NOW = "2024-10-01T10:00:00.123456789Z"


class Trickle(io.RawIOBase):
    """A pipe at its worst: a byte at a time."""

    def __init__(self, data):
        self._data = io.BytesIO(data)

    def read(self, _size):
        return self._data.read(1)


def read(data):
    return list(read_lines(io.BytesIO(data.encode() if isinstance(data, str) else data)))


def expected(origin=""):
    return [Line(n, origin, line.encode()) for n, line in enumerate(LINES, start=1)]


def envelope(text, stream="stdout"):
    return json.dumps({"log": text, "stream": stream, "time": NOW}) + "\n"


ENCODED = {
    "clean": CLEAN.encode(),
    "no last line end": CLEAN.rstrip().encode(),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "bom": CLEAN.encode("utf-8-sig"),
    "powershell": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be with bom": f"\ufeff{CLEAN}".encode("utf-16-be"),
    "utf-16-le": CLEAN.encode("utf-16-le"),
    "utf-16-be": CLEAN.encode("utf-16-be"),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "gzip of utf-16": gzip.compress(CLEAN.encode("utf-16"), mtime=0),
    "gzips, padded": b"\0\0".join(gzip.compress(p.encode(), mtime=0) for p in CLEAN.partition("µ")),
    "gzip with no trailer": gzip.compress(CLEAN.encode(), mtime=0)[:-8],
    "a hole left by copytruncate": bytes(5000) + CLEAN.encode(),
    "docker": "".join(envelope(f"{line}\n") for line in LINES).encode(),
    "docker with a tty": "".join(envelope(f"{line}\r\n") for line in LINES).encode(),
}


@pytest.mark.parametrize("opened", [io.BytesIO, Trickle])
@pytest.mark.parametrize("form", ENCODED)
def test_encodings(form, opened):
    assert list(read_lines(opened(ENCODED[form]))) == expected()


@pytest.mark.parametrize(
    ("prefix", "origin"),
    [
        ("Oct  1 10:00:00 cell-a rep[12]: ", "cell-a"),
        ("<14>Oct 11 10:00:00 cell-a rep: ", "cell-a"),
        ("2024-10-01T10:00:00.1+02:00 cell-a rep[12]: ", "cell-a"),
        (f"<14>1 {NOW} cell-a rep 12 - - \ufeff", "cell-a"),
        (f"<14>1 {NOW} - rep 12 - - ", ""),
        (f'<14>1 {NOW} 10.0.0.5 rep rs2 - [a@1 x="{{\\"data\\":]" y=""][b@1] ', "10.0.0.5"),
        (f"<14>{NOW} 10.0.0.5 vcap.rep [job=cell index=0]  ", "10.0.0.5 cell/0"),
        ("diego-cell/0a1b-2c: stdout | ", "diego-cell/0a1b-2c"),
        ("[2024-10-01 10:00:00+0000] ", ""),
        (f"{NOW} ", ""),
        (f"{NOW} stdout F ", ""),
        (f"[pod/cell-0/rep] {NOW} ", "cell-0/rep"),
        ("rep-1  | ", "rep-1"),
        (f"\x1b[36mrep_1  |\x1b[0m {NOW} ", "rep_1"),
        ("Oct  1 10:00:00 host docker[1]: rep-1 | ", "host rep-1"),
    ],
)
def test_prefixes(prefix, origin):
    assert read("".join(f"{prefix}{line}\n" for line in LINES)) == expected(origin)
    assert read("".join(envelope(f"{prefix}{line}\n") for line in LINES)) == expected(origin)


def test_an_unknown_prefix_goes_but_a_line_cut_at_its_start_stays():
    tail = '"guid":"g","lrp-key":{"process_guid":"p"}}}'
    assert [line.text.decode() for line in read(f"rep.log:7:{EPOCH}\n{tail}")] == [EPOCH, tail]


def test_bare_carriage_returns_end_lines():
    assert [line.text.decode() for line in read(f"{EPOCH}\r{RFC3339}\r")] == [EPOCH, RFC3339]


def test_pieces_are_joined_within_their_stream():
    head, tail = EPOCH[:40], EPOCH[40:]
    docker = envelope(head) + envelope("oops\n", "stderr") + envelope(f"{tail}\n")
    cri = f"{NOW} stdout P {head}\n{NOW} stderr F oops\n{NOW} stdout F {tail}\n"
    assert read(docker) == read(cri) == [Line(2, "", b"oops"), Line(1, "", EPOCH.encode())]


def test_a_piece_with_no_sequel_does_not_spoil_the_next_line():
    lines = read(envelope(EPOCH[:40]) + envelope(RFC3339) + envelope(EPOCH[:30]))
    assert [line.text.decode() for line in lines] == [EPOCH[:40], RFC3339, EPOCH[:30]]


def test_an_endless_line_is_cut_and_costs_no_memory():
    data = gzip.compress(b"x" * 20 * MAX_LINE_BYTES + b"\n" + EPOCH.encode(), compresslevel=1)
    tracemalloc.start()
    try:
        lines = read(data)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert lines == [Line(1, "", b"x" * MAX_LINE_BYTES), Line(2, "", EPOCH.encode())]
    assert peak < 5 * MAX_LINE_BYTES


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"\x1f\x8b\x08" + b"\xff" * 30, "gzip data is damaged"), (b"PK\x03\x04", "zip file")],
)
def test_what_cannot_be_read_is_named(tmp_path, data, cause):
    (tmp_path / "rep.log").write_bytes(data)
    with pytest.raises(LogReadError, match=f"rep.log: .*{cause}"):
        list(read_lines(tmp_path / "rep.log"))


@given(st.sampled_from(list(ENCODED.values())), st.integers(0, 400), st.integers(0, 9), st.binary())
def test_any_damage_gives_records_or_a_read_error(data, at, lost, noise):
    with suppress(LogReadError):
        for record in read_records(io.BytesIO(data[:at] + noise + data[at + lost :])):
            assert record.line > 0


@pytest.mark.parametrize(
    "text",
    [
        EPOCH,
        RFC3339,
        EPOCH[:-1],
        EPOCH.replace(":2,", ":2.0,"),
        RFC3339.replace("22:13:20.123456789Z", "23:13:20.123456789+01:00"),
    ],
)
def test_a_record(text):
    data = {"session": "1.2", "took": "1.5µs 🐢"}
    record = parse_record(text.encode(), 7)
    assert record == Record(7, 1_700_000_000_123_456_789, "rep", "rep.a.b", Level.ERROR, data)
    assert record.session == "1.2"


def test_a_record_survives_bytes_that_are_not_utf8():
    assert parse_record(EPOCH.encode().replace(b"\xc2", b"")).data["took"] == "1.5\ufffds 🐢"


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        EPOCH[:60],
        EPOCH.replace("1700000000", "9" * 30),
        RFC3339.replace("11-14", "13-45"),
        EPOCH.replace('"1.2"', "[" * 100_000),
    ],
    ids=range(6),
)
def test_no_record(text):
    assert parse_record(text.encode()) is None
