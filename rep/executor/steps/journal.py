"""What a container's steps have done, written down before it is acted on.

After a restart the tree of steps runs again, and each step finds its mark under its address.
"""

import asyncio
from collections.abc import Iterable
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from rep.base.clock import Clock
from rep.executor.steps.stop import Stop
from rep.store.protocol import Store, Table, commit_if_possible

Ending = Literal["", "succeeded", "failed", "failed-aloud", "stopped"]


class Mark(Struct, frozen=True, omit_defaults=True, gc=False):
    """Stored."""

    begun: bool = False
    ready: bool = False
    since_ns: int = 0
    """When its time limit began to run."""
    expired: bool = False
    kill_at_ns: int = 0
    """Set once its process is to be stopped."""
    terminated: bool = False
    cursor: tuple[int, ...] = ()
    ending: Ending = ""
    error: str = ""


_BLANK = Mark()


class Journal:
    __slots__ = ("_begun", "_guid", "_marks", "_table", "_verdict", "clock", "store", "writable")

    def __init__(self, guid: str, *, store: Store, table: Table[Mark], clock: Clock) -> None:
        self.store = store
        self.clock = clock
        self.writable = True
        self._guid = guid
        self._table = table
        self._marks: dict[str, Mark] = {}
        self._begun: frozenset[str] | None = None
        self._verdict: tuple[asyncio.Event, Stop] | None = None

    def restore(self, marks: dict[str, Mark], stop: Stop) -> None:
        """No new step starts until `confirm`. `stop` is the whole container's."""
        self._marks = marks
        paths = [address.split(".") for address in marks]
        self._begun = frozenset(".".join(p[:n]) for p in paths for n in range(1, len(p) + 1))
        self._verdict = (asyncio.Event(), stop)

    @property
    def marks(self) -> dict[str, Mark]:
        return dict(self._marks)

    @property
    def restored(self) -> bool:
        return self._begun is not None

    @property
    def unconfirmed(self) -> bool:
        return self._verdict is not None

    def confirm(self) -> None:
        """The BBS says that the work is still this cell's."""
        if self._verdict:
            self._verdict[0].set()
            self._verdict = None

    async def confirmation(self) -> None:
        """Raises `StoppedError` if the container is stopped first."""
        if self._verdict:
            confirmed, stop = self._verdict
            async with stop.interrupts():
                await confirmed.wait()

    def had_begun(self, address: str) -> bool:
        """Whether an earlier run got as far as this step."""
        return self._begun is not None and address in self._begun

    def has_error(self, text: str) -> bool:
        """Whether any step ended with it, even one whose failure a `try` has swallowed."""
        return any(mark.error == text for mark in self._marks.values())

    def entry(self, address: str) -> "Entry":
        return Entry(self, address, self._marks.get(address, _BLANK))

    def scratch(self) -> "Entry":
        """For a step that may run any number of times, as a health check does."""
        return Entry(self, "", _BLANK)

    def write(self, address: str, mark: Mark) -> None:
        if self.writable:
            self._marks[address] = mark
            self._table.put(f"{self._guid} {address}", mark)

    @property
    def addresses(self) -> Iterable[str]:
        return self._marks


class Entry:
    """One step's place in the journal."""

    __slots__ = ("_address", "_journal", "mark")

    def __init__(self, journal: Journal, address: str, mark: Mark) -> None:
        self.mark = mark
        self._journal = journal
        self._address = address

    def note(self, **changes: Any) -> None:
        self.mark = replace(self.mark, **changes)
        if self._address:
            self._journal.write(self._address, self.mark)

    async def begin(self, stop: Stop) -> None:
        """Comes before a step's first effect. Raises `StoppedError` if it must have none."""
        stop.check()
        if not self._address:
            return
        journal = self._journal
        async with stop.interrupts():
            await journal.confirmation()
            self.note(begun=True)
            await journal.store.settle()
        stop.check()

    async def resume(self) -> None:
        """Comes before attaching, which starts the process if the last run never got to."""
        if not self.mark.ready:
            await self._journal.confirmation()

    async def commit(self) -> None:
        if self._address:
            await commit_if_possible(self._journal.store)

    def elapsed_s(self) -> float:
        """Since the first call, in whichever run that was."""
        now_ns = self._journal.clock()
        if not self.mark.since_ns:
            self.note(since_ns=now_ns)
        return max(0, now_ns - self.mark.since_ns) / 1e9

    def grace_left_s(self, grace_s: float) -> float:
        """Of the grace period that the first call began."""
        if not self.mark.kill_at_ns:
            self.note(kill_at_ns=self._journal.clock() + round(grace_s * 1e9))
            return grace_s
        return max(0, self.mark.kill_at_ns - self._journal.clock()) / 1e9
