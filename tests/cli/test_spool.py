"""The spool, which buffers output so that `rep run | less` loses nothing."""

import itertools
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
