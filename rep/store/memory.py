"""Stores with no disk, for simulations."""

from typing import Any, Generic, TypeVar

import msgspec

T = TypeVar("T")


class NoStore:
    """Keeps nothing, for a process that nothing will follow."""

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


class MemoryStore(NoStore):
    """Outlives the parts that write to it, so that a simulated restart finds their records."""

    def __init__(self) -> None:
        self.tables: dict[str, dict[str, Any]] = {}

    def table(self, name: str, kind: type[T]) -> "_MemoryTable[T]":
        return _MemoryTable(self.tables.setdefault(name, {}), kind)


class _MemoryTable(_NoTable[T]):
    def __init__(self, rows: dict[str, T], kind: type[T]) -> None:
        self._rows = rows
        self._decode = msgspec.json.Decoder(kind).decode

    def load(self) -> dict[str, T]:
        # Through JSON, as from disk.
        return {key: self._decode(msgspec.json.encode(row)) for key, row in self._rows.items()}

    def put(self, key: str, value: T) -> None:
        self._rows[key] = value

    def delete(self, key: str) -> None:
        self._rows.pop(key, None)
