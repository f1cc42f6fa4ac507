"""The spool, which buffers output so that `rep run | less` loses nothing."""

import threading
from types import SimpleNamespace

import pytest

from rep.cli import spool
from rep.web.client import UnreachableError


def reply_of(chunks, abort=lambda: None):
    return SimpleNamespace(chunks=lambda: chunks, abort=abort)


def test_all_is_read_before_any_is_used_and_an_error_comes_last():
    sent, read, got = [bytes([n]) * 100_000 for n in range(20)], threading.Event(), bytearray()

    def chunks():
        yield from sent
        read.set()
        raise UnreachableError("lost")

    with spool.spooled(reply_of(chunks())) as spooled:
        assert read.wait(60)
        with pytest.raises(UnreachableError):
            any(map(got.extend, spooled))
    assert got == b"".join(sent)


def test_a_full_spool_waits_for_its_reader(monkeypatch):
    monkeypatch.setattr(spool, "MAX_BYTES", 10)
    with spool.spooled(reply_of(b"%04d" % n for n in range(100))) as spooled:
        got = list(spooled)
    assert b"".join(got) == b"".join(b"%04d" % n for n in range(100))
    assert max(map(len, got)) <= 12


def test_leaving_ends_a_read_that_waits():
    aborted = threading.Event()

    def chunks():
        yield b"first"
        aborted.wait()

    with spool.spooled(reply_of(chunks(), aborted.set)) as spooled:
        assert next(spooled) == b"first"
    assert aborted.is_set()
