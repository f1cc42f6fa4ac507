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
    pass


class Table(Protocol[T]):
    def load(self) -> dict[str, T]:
        """What an earlier run left, oldest key first. Called once, before any change."""

    def put(self, key: str, value: T) -> None:
        """`value` is encoded later, in another thread, so it must never change."""

    def delete(self, key: str) -> None: ...


class Store(Protocol):
    @property
    def problem(self) -> str:
        """Why new work must be refused just now, if there is a reason."""

    def table(self, name: str, kind: type[T]) -> Table[T]:
        """`name` and the JSON of `kind` are stored, so fields may be added but never renamed."""

    async def commit(self) -> None:
        """Returns once all that is staged is durable. After a `StoreError` it stays staged."""

    async def settle(self) -> None:
        """Like `commit`, but waits out a full disk: for work that is accepted already."""


async def commit_if_possible(store: Store) -> None:
    """Before what must go ahead even on a full disk, such as stopping or removing a container."""
    with suppress(StoreError):
        await store.commit()
