"""One container's output, and its readers."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from itertools import groupby
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from rep.model.output_gaps import DROPPED

MAX_BYTES_BEHIND = 16 * 2**20
"""What a follower may have left to read. Those of one container share the bytes."""
MAX_PIECE_BYTES = 64 * 2**10
_PIECE_OVERHEAD_BYTES = 100


class Piece(Struct, frozen=True, omit_defaults=True, gc=False):
    data: bytes = b""
    own: bool = False
    stderr: bool = False

    @property
    def kind(self) -> tuple[bool, bool]:
        return self.own, self.stderr

    @property
    def size_bytes(self) -> int:
        return len(self.data) + _PIECE_OVERHEAD_BYTES


_GAP = Piece(DROPPED, own=True, stderr=True)


class Head(Struct, frozen=True, omit_defaults=True, gc=False):
    """Stored. It holds the newest piece, so a container that says little takes one row."""

    alias: str = ""
    last: Piece = Piece()
    sealed: int = 0
    """How many pieces came before the last, kept or not."""
    ended_at_ns: int = 0


class _Reader:
    """A slow one holds nothing back: it finds a marked gap."""

    def __init__(self, *, verbose: bool, missed: bool) -> None:
        self.changed = asyncio.Event()
        self._verbose = verbose
        self._missed = missed
        self._unread: deque[Piece] = deque()
        self._size_bytes = 0

    def offer(self, piece: Piece) -> None:
        if piece.data and (piece.own or self._verbose):
            self._unread.append(piece)
            self._size_bytes += piece.size_bytes
            while self._size_bytes > MAX_BYTES_BEHIND:
                self._size_bytes -= self._unread.popleft().size_bytes
                self._missed = True
            self.changed.set()

    def take(self) -> list[Piece]:
        taken = [_GAP] if self._missed else []
        self._missed = False
        until_bytes = self._size_bytes - MAX_PIECE_BYTES
        while self._unread and self._size_bytes > until_bytes:
            taken.append(self._unread.popleft())
            self._size_bytes -= taken[-1].size_bytes
        return [
            Piece(b"".join(piece.data for piece in alike), *kind)
            for kind, alike in groupby(taken, attrgetter("kind"))
        ]


class Output:
    """One container's. A fleet has 250,000 of these, most with a single piece."""

    __slots__ = ("followers", "head", "sealed", "sealed_bytes")

    def __init__(self, head: Head) -> None:
        self.head = head
        self.sealed: list[Piece] | None = None
        self.sealed_bytes = 0
        self.followers: tuple[_Reader, ...] = ()

    @property
    def ended(self) -> bool:
        return self.head.ended_at_ns > 0

    @property
    def size_bytes(self) -> int:
        return self.sealed_bytes + self.head.last.size_bytes

    @property
    def dropped(self) -> int:
        """How many pieces are gone, and so the number of the oldest that is kept."""
        return self.head.sealed - len(self.sealed or ())

    async def pieces(self, *, verbose: bool, follow: bool) -> AsyncGenerator[Piece, None]:
        reader = _Reader(verbose=verbose, missed=self.dropped > 0)
        for piece in (*(self.sealed or ()), self.head.last):
            reader.offer(piece)
        if follow:
            self.followers += (reader,)
        try:
            while True:
                reader.changed.clear()
                while taken := reader.take():
                    for piece in taken:
                        yield piece
                if not follow or self.ended:
                    return
                await reader.changed.wait()
        finally:
            self.followers = tuple(each for each in self.followers if each is not reader)

    async def read(self, *, verbose: bool, follow: bool) -> AsyncIterator[bytes]:
        async with aclosing(self.pieces(verbose=verbose, follow=follow)) as pieces:
            async for piece in pieces:
                yield piece.data

    def keep(self, piece: Piece) -> None:
        self.sealed = self.sealed or []
        self.sealed.append(piece)
        self.sealed_bytes += piece.size_bytes

    def end(self, now_ns: int) -> None:
        self.head = replace(self.head, ended_at_ns=max(now_ns, 1))
        for follower in self.followers:
            follower.changed.set()
