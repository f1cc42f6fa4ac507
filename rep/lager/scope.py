"""The part of a log that a user asks about: a period, some cells, or one request's trace."""

from collections import OrderedDict, deque
from collections.abc import Collection
from dataclasses import dataclass, field

from rep.lager.cells import LoggedCell
from rep.lager.record import Record

_MAX_QUEUES = 1000
_PATIENCE_NS = 30 * 10**9
_REQUEST = "-allocate-instances.requesting-container-allocation"
_REFUSAL = "-allocate-instances.container-allocation-failure"


@dataclass(frozen=True, slots=True, kw_only=True)
class Scope:
    """What to show. By default, everything."""

    since_ns: int | None = None
    until_ns: int | None = None
    cells: tuple[str, ...] = ()
    trace_id: str | None = None
    """As `plain_trace_id` gives it."""

    def overlaps(self, start_ns: int, end_ns: int) -> bool:
        return (self.since_ns is None or end_ns >= self.since_ns) and (
            self.until_ns is None or start_ns <= self.until_ns
        )

    def has_cell(self, cell: LoggedCell, cell_id: str = "") -> bool:
        """`cell_id` is the id on the line itself, for a log that mixes cells with no prefix."""
        return not self.cells or any(name == cell_id or cell.is_called(name) for name in self.cells)

    def has_trace(self, trace_ids: Collection[str]) -> bool:
        return self.trace_id is None or self.trace_id in map(plain_trace_id, trace_ids)


def plain_trace_id(text: str) -> str:
    """Spells a trace id one way. Diego logs a request's id without its hyphens, and pads it."""
    return text.replace("-", "").lower().lstrip("0")


def trace_of(record: Record) -> str:
    trace_id = record.data.get("trace-id")
    return trace_id[:64] if isinstance(trace_id, str) else ""


@dataclass(slots=True)
class _Request:
    """A request for work, with the operations that have been put down to it."""

    trace_id: str
    session: int
    time_ns: int
    containers: int
    operations: set[int] = field(default_factory=set)


class Traces:
    """Works out which request reserved a container.

    Diego logs the trace id only on the request's lines, and the guid only on the operation's. But
    a request says how many containers it reserves, and their first operations follow it in order.
    """

    def __init__(self) -> None:
        self._queues: OrderedDict[tuple[LoggedCell, bool], deque[_Request]] = OrderedDict()

    @staticmethod
    def needs(message: str) -> bool:
        return message.endswith((_REQUEST, _REFUSAL))

    def observe(self, record: Record, cell: LoggedCell) -> None:
        """Takes note of a line that it `needs`."""
        key = cell, ".task-allocate-instances." in record.message
        queue = self._queues.setdefault(key, deque(maxlen=32))
        self._queues.move_to_end(key)
        if len(self._queues) > _MAX_QUEUES:
            self._queues.popitem(last=False)
        while queue and record.time_ns - queue[0].time_ns > _PATIENCE_NS:
            queue.popleft()
        session, asked = _root(record), record.data.get("num-requesting-allocation")
        if record.message.endswith(_REFUSAL):
            for request in queue:
                if request.session == session:
                    request.containers -= 1
        elif isinstance(asked, int) and asked > 0:
            queue.append(_Request(trace_of(record), session, record.time_ns, asked))

    def of_reservation(self, record: Record, cell: LoggedCell) -> str:
        """Returns the trace id behind the first operation on a container, or an empty string."""
        operation = _root(record)
        for request in self._queues.get((cell, ".task-processor." in record.message), ()):
            if (
                request.session < operation
                and 0 <= record.time_ns - request.time_ns < _PATIENCE_NS
                and (
                    operation in request.operations or len(request.operations) < request.containers
                )
            ):
                request.operations.add(operation)
                return request.trace_id
        return ""


def _root(record: Record) -> int:
    """Returns the number of a line's outermost session, or 0."""
    number = record.session.partition(".")[0]
    return int(number) if number.isdecimal() and len(number) < 20 else 0
