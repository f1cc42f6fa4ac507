import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from rep.backends.protocol import Capacity
from rep.executor.errors import ExecutorError
from rep.executor.ledger import MB, Ledger, total_resources
from rep.model.auction import Resources
from rep.model.config import Config

TOTAL = Resources(100, 200, 4)


class LedgerMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.ledger = Ledger(TOTAL)
        self.held = {}

    def reserved(self):
        sizes = self.held.values()
        return sum(size[0] for size in sizes), sum(size[1] for size in sizes), len(sizes)

    @rule(guid=st.sampled_from("abcdef"), memory=st.integers(-1, 70), disk=st.integers(-1, 130))
    def reserve(self, guid, memory, disk):
        used_memory, used_disk, slots = self.reserved()
        fits = 0 <= memory <= 100 - used_memory and 0 <= disk <= 200 - used_disk and slots < 4
        if fits and guid not in self.held:
            self.ledger.reserve(guid, memory_mb=memory, disk_mb=disk)
            self.held[guid] = (memory, disk)
        else:
            with pytest.raises(ExecutorError):
                self.ledger.reserve(guid, memory_mb=memory, disk_mb=disk)

    @precondition(lambda self: self.held)
    @rule(data=st.data())
    def release(self, data):
        guid = data.draw(st.sampled_from(sorted(self.held)))
        self.ledger.release(guid)
        del self.held[guid]

    @invariant()
    def free_plus_reserved_is_the_total(self):
        free, (memory, disk, slots) = self.ledger.available, self.reserved()
        total = Resources(free.memory_mb + memory, free.disk_mb + disk, free.containers + slots)
        assert total == TOTAL


TestLedger = LedgerMachine.TestCase
TestLedger.settings = settings(max_examples=50)


def test_auto_capacity_leaves_room_for_the_cache_and_the_overhead():
    config = Config(max_cache_size_in_bytes=1000 * MB, auto_disk_capacity_overhead_mb=24)
    runtime = Capacity(2048 * MB + 1, 5000 * MB)
    assert total_resources(config, runtime) == Resources(2048, 3976, 249)


def test_a_disk_too_small_for_auto_says_what_to_set():
    with pytest.raises(ExecutorError, match=r"must result in a positive number.*set disk_mb"):
        total_resources(Config(), Capacity(MB, 100 * MB))
