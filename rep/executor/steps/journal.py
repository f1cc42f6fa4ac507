"""What a container's steps have done, written down before it is acted on.

After a restart the tree of steps runs again, and each step finds its mark under its address.
"""

import asyncio
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from rep.base.clock import Clock
from rep.executor.steps.stop import Stop
from rep.model.cause import Cause
from rep.store.protocol import Store, Table, commit_if_possible

Ending = Literal["", "succeeded", "failed", "failed-aloud", "stopped", "lost"]
"""How a step ended, if it has. `failed-aloud` stands for an `EmittableError`."""


class Mark(Struct, frozen=True, omit_defaults=True, gc=False):
    """How far one step has got. It is stored."""

    begun: bool = False
    ready: bool = False
    since_ns: int = 0
    """When its time limit began to run."""
    expired: bool = False
    """Whether its time limit has run out."""
    kill_at_ns: int = 0
    """When its process's grace period ends. 0 until the process is to be stopped."""
    terminated: bool = False
    """Whether its process has been sent TERM."""
    cursor: tuple[int, ...] = ()
    """How much of its process's output has been stored."""
    ending: Ending = ""
    error: str = ""
    cause: Cause | None = None


_BLANK = Mark()
_SHARED = {
    mark: mark
    for mark in (Mark(begun=True, ready=True), Mark(begun=True, ready=True, ending="succeeded"))
}
"""The marks that most steps keep for long."""


class Journal:
    """The marks of one container's steps, by address."""

    __slots__ = ("_awaited", "_begun", "_guid", "_marks", "_table", "clock", "store", "writable")

    def __init__(
        self, guid: str, marks: dict[str, Mark], *, store: Store, table: Table[Mark], clock: Clock
    ) -> None:
        """`marks` is the registry's copy of the rows in `table`. `write` changes both."""
        self.store = store
        self.clock = clock
        self.writable = True
        """False once the container's rows are erased, or kept as they are for the next run."""
        self._guid = guid
        self._table = table
        self._marks = marks
        self._begun: frozenset[str] | None = None
        self._awaited: tuple[asyncio.Event, Stop] | None = None

    def restore(self, stop: Stop) -> None:
        """Treats the marks as an earlier run's. No new step starts until `confirm` or `stop`."""
        paths = [address.split(".") for address in self._marks]
        self._begun = frozenset(".".join(p[:n]) for p in paths for n in range(1, len(p) + 1))
        self._awaited = (asyncio.Event(), stop)

    @property
    def restored(self) -> bool:
        return self._begun is not None

    @property
    def unconfirmed(self) -> bool:
        return self._awaited is not None

    def confirm(self) -> None:
        """Lets new steps start: the BBS says that the work is still this cell's."""
        if self._awaited:
            self._awaited[0].set()
            self._awaited = None

    async def confirmation(self) -> None:
        """Waits for `confirm`. Raises `StoppedError` if the container is stopped first."""
        if self._awaited:
            confirmed, stop = self._awaited
            async with stop.interrupts():
                await confirmed.wait()

    def had_begun(self, address: str) -> bool:
        """Whether an earlier run got as far as this step."""
        return self._begun is not None and address in self._begun

    @property
    def lost_container(self) -> bool:
        """Whether any step found the container gone, even one whose failure `try` swallowed."""
        return any(mark.ending == "lost" for mark in self._marks.values())

    def entry(self, address: str) -> "Entry":
        return Entry(self, address, self._marks.get(address, _BLANK))

    def scratch(self) -> "Entry":
        """An entry that is never stored, for a step that may run any number of times."""
        return Entry(self, "", _BLANK)

    def write(self, address: str, mark: Mark) -> None:
        if self.writable:
            self._marks[address] = mark
            self._table.put(f"{self._guid} {address}", mark)


class Entry:
    """One step's place in the journal."""

    __slots__ = ("_address", "_journal", "mark")

    def __init__(self, journal: Journal, address: str, mark: Mark) -> None:
        self.mark = mark
        self._journal = journal
        self._address = address

    def note(self, **changes: Any) -> None:
        """Changes fields of the mark. `commit` makes that durable."""
        mark = replace(self.mark, **changes)
        self.mark = _SHARED.get(mark, mark)
        if self._address:
            self._journal.write(self._address, self.mark)

    async def begin(self, stop: Stop) -> None:
        """Stores that the step has begun, before its first effect. Raises `StoppedError`."""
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
        """Waits until a begun step may attach, which starts its process if no earlier run did."""
        if not self.mark.ready:
            await self._journal.confirmation()

    async def commit(self) -> None:
        if self._address:
            await commit_if_possible(self._journal.store)

    def elapsed_s(self) -> float:
        """The time since the first call, in whichever run that was."""
        now_ns = self._journal.clock()
        if not self.mark.since_ns:
            self.note(since_ns=now_ns)
        return max(0, now_ns - self.mark.since_ns) / 1e9

    def grace_left_s(self, grace_s: float) -> float:
        """What is left of the grace period, which the first call begins."""
        if not self.mark.kill_at_ns:
            self.note(kill_at_ns=self._journal.clock() + round(grace_s * 1e9))
            return grace_s
        return max(0, self.mark.kill_at_ns - self._journal.clock()) / 1e9
