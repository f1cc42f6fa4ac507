"""What has yet to be sent. It is bounded in bytes, and its lines outlive the agent.

Lines are staged in the store together with the cursor that says that they have been read from
their container. So after a crash each line is either here or read again.
"""

import asyncio
from collections import deque
from dataclasses import dataclass, field

from msgspec.structs import replace

from rep.backends.protocol import Stream
from rep.output.loggregator.parcel import Parcel
from rep.output.meter import Delivery
from rep.store.protocol import Store, commit_if_possible

MAX_BYTES = 16 * 2**20
MAX_LOAD_BYTES = 64 * 2**10
"""How much is sent between two commits, and so about the most that a crash sends twice."""

_MAX_LOAD_PARCELS = 1000
_MAX_ENVELOPE_BYTES = 2**19
"""With tags beyond this, a batch could be too large for gRPC, and would hold up all the rest."""
_OVERHEAD_BYTES = 400


@dataclass(slots=True)
class _Queue:
    """The parcels of one container, or all the metrics."""

    parcels: deque[Parcel] = field(default_factory=deque)
    size_bytes: int = 0
    missed: int = 0
    """How many lines were dropped before the first parcel."""


class Outbox:
    """One cell's parcels. Containers take turns, and the one with most waiting loses first."""

    def __init__(self, store: Store, cell_id: str) -> None:
        self.delivery = Delivery()
        self.filled = asyncio.Event()
        """Set whenever a parcel is added."""
        self.overflowed = asyncio.Event()
        """Set whenever a parcel is dropped."""
        self._store = store
        self._table = store.table(f"{cell_id}/loggregator", Parcel)
        self._queues: dict[str, _Queue] = {}
        self._load: list[Parcel] = []
        stored = self._table.load()
        self._number = max((parcel.number for parcel in stored.values()), default=0)
        # Rows are used again, or staged deletions would pile up on a full disk.
        self._rows = max(map(int, stored), default=0)
        self._free_rows = [row for row in map(str, range(1, self._rows + 1)) if row not in stored]
        for parcel in sorted(stored.values(), key=lambda parcel: parcel.number):
            self._push(parcel)

    def put(self, parcel: Parcel) -> None:
        """Adds a parcel. If that makes too many bytes, old ones are dropped."""
        if (parcel.tag_bytes if parcel.guid else len(parcel.data)) > _MAX_ENVELOPE_BYTES:
            self._drop(parcel)
            return
        if parcel.guid:
            self._number += 1
            parcel = replace(parcel, number=self._number, row=self._new_row())
            self._table.put(parcel.row, parcel)
        self._push(parcel)
        if self.delivery.queued_bytes > MAX_BYTES:
            self._shed(MAX_BYTES * 15 // 16)

    def load(self) -> list[Parcel]:
        """The parcels to send next, one from each queue in turn. The same ones until `unload`."""
        size_bytes = MAX_LOAD_BYTES if self._load else 0
        while self._queues and size_bytes < MAX_LOAD_BYTES and len(self._load) < _MAX_LOAD_PARCELS:
            guid = next(iter(self._queues))
            queue = self._queues.pop(guid)
            parcel = self._pop(queue)
            if queue.missed:
                self._load.append(_notice(queue.missed, before=parcel))
                queue.missed = 0
            self._load.append(parcel)
            size_bytes += len(parcel.data)
            if queue.parcels:
                self._queues[guid] = queue
        return self._load

    async def unload(self) -> None:
        """Forgets the parcels of `load`, which have arrived, and makes that durable."""
        rows, self._load = [parcel.row for parcel in self._load if parcel.row], []
        for row in rows:
            self._free(row)
        if rows:
            await commit_if_possible(self._store)

    def _push(self, parcel: Parcel) -> None:
        queue = self._queues.get(parcel.guid) or self._queues.setdefault(parcel.guid, _Queue())
        queue.parcels.append(parcel)
        self._resize(queue, _size_bytes(parcel))
        self.filled.set()

    def _pop(self, queue: _Queue) -> Parcel:
        self._resize(queue, -_size_bytes(queue.parcels[0]))
        return queue.parcels.popleft()

    def _resize(self, queue: _Queue, more_bytes: int) -> None:
        queue.size_bytes += more_bytes
        self.delivery.queued_bytes += more_bytes

    def _shed(self, goal_bytes: int) -> None:
        """Drops up to the older half of each queue, largest first, until the rest fits."""
        for guid, queue in sorted(self._queues.items(), key=lambda pair: -pair[1].size_bytes):
            half_bytes = queue.size_bytes // 2
            while queue.size_bytes > half_bytes and self.delivery.queued_bytes > goal_bytes:
                queue.missed += self._drop(self._pop(queue))
            if not queue.parcels:
                del self._queues[guid]

    def _drop(self, parcel: Parcel) -> int:
        """Counts a parcel as lost, and gives the number of its lines."""
        self.overflowed.set()
        if not parcel.guid:
            self.delivery.dropped_metrics += 1
            return 0
        if parcel.row:
            self._free(parcel.row)
        count = len(list(parcel.lines()))
        self.delivery.dropped_lines += count
        return count

    def _new_row(self) -> str:
        if self._free_rows:
            return self._free_rows.pop()
        self._rows += 1
        return str(self._rows)

    def _free(self, row: str) -> None:
        self._table.delete(row)
        self._free_rows.append(row)


def _size_bytes(parcel: Parcel) -> int:
    return len(parcel.data) + parcel.tag_bytes + _OVERHEAD_BYTES


def _notice(missed: int, *, before: Parcel) -> Parcel:
    """The line that tells an app's readers of a loss."""
    text = f"[rep: Loggregator was slow or away. Lines dropped here: {missed}]"
    return replace(before, data=text.encode(), stream=Stream.STDERR, at_ns=before.at_ns - 1, row="")
