"""A store with no disk, for simulations."""

from typing import Generic, TypeVar

T = TypeVar("T")


class NoStore:
    """A `Store` that keeps nothing, for a process whose state no later run will need."""

    problem = ""

    def table(self, name: str, kind: type[T]) -> "_NoTable[T]":
        return _NoTable()

    async def commit(self) -> None:
        pass

    async def settle(self) -> None:
        pass


class _NoTable(Generic[T]):
    def load(self) -> dict[str, T]:
        return {}

    def put(self, key: str, value: T) -> None:
        pass

    def delete(self, key: str) -> None:
        pass
