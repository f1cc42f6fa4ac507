"""The store, as the cells and the embedded BBS see it.

Memory is the authority, and changes are staged without waiting. All that is staged between two
awaits is committed together, and never ahead of anything staged earlier. So whatever a crash
leaves on disk is a state that the whole process was once in.
"""

from contextlib import suppress
from typing import Protocol, TypeVar

from rep.base.errors import RepError

T = TypeVar("T")


class StoreError(RepError):
    """The store cannot be created, read or written."""


class Table(Protocol[T]):
    """Records of one type, by key. A change is staged at once and written later."""

    def load(self) -> dict[str, T]:
        """Returns what an earlier run left, oldest key first. Call it once, before any change."""

    def put(self, key: str, value: T) -> None:
        """Stages a record. It is encoded later, in another thread, so it must never change."""

    def delete(self, key: str) -> None: ...


class Store(Protocol):
    """Named tables whose changes are committed together."""

    @property
    def problem(self) -> str:
        """Why the store cannot take new work just now, such as a full disk; empty if it can."""

    def table(self, name: str, kind: type[T]) -> Table[T]:
        """Opens a table. `name` and the fields of `kind` are stored: add fields, never rename."""

    async def commit(self) -> None:
        """Returns once all that is staged is durable. After a `StoreError` it stays staged."""

    async def settle(self) -> None:
        """Like `commit`, but retries until the disk has room. For work that is accepted already."""


async def commit_if_possible(store: Store) -> None:
    """Commits and ignores a failure. For what must go ahead on a full disk, such as a stop."""
    with suppress(StoreError):
        await store.commit()
