"""The spool, which buffers output so that `rep run | less` loses nothing."""

import itertools
import random
import sys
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


def interrupt_call(number):
    """A profiler that raises where a signal's handler can: as a call begins, or a built-in ends."""
    events = itertools.count()

    def profile(_frame, event, _argument):
        if event in ("call", "c_return") and next(events) == number:
            raise KeyboardInterrupt

    return profile


@pytest.mark.parametrize("number", range(12))
def test_a_signal_anywhere_in_a_read_comes_out_as_it_is(number):
    aborted = threading.Event()

    def chunks():
        while not aborted.wait(0.002):
            yield b"line"

    def read():
        with spool.spooled(reply_of(chunks(), aborted.set)) as spooled:
            sys.setprofile(interrupt_call(number))
            all(spooled)

    with pytest.raises(KeyboardInterrupt):
        read()


def test_a_signal_as_the_thread_starts_ends_its_read(monkeypatch):
    aborted, start = threading.Event(), threading.Thread.start

    def chunks():
        aborted.wait(60)
        yield b"late"

    def interrupted(thread):
        start(thread)
        raise KeyboardInterrupt

    monkeypatch.setattr(threading.Thread, "start", interrupted)
    with pytest.raises(KeyboardInterrupt), spool.spooled(reply_of(chunks(), aborted.set)):
        pytest.fail("the signal was lost")
    assert aborted.is_set()


def test_bytes_keep_their_order_while_both_threads_work(monkeypatch):
    monkeypatch.setattr(spool, "MAX_BYTES", 5000)
    monkeypatch.setattr(spool, "_BLOCK_BYTES", 700)
    rng = random.Random(1)
    sent = [rng.randbytes(rng.randint(1, 1000)) for _ in range(2000)]
    with spool.spooled(reply_of(sent)) as spooled:
        assert b"".join(spooled) == b"".join(sent)
