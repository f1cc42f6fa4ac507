"""What a route of `/v1` is, apart from HTTP and protobuf. Messages are in cfdot's JSON."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rep.bbs.errors import InvalidRequestError
from rep.bbs.wire.routes import Route
from rep.store.protocol import Store, StoreError

Json = dict[str, Any]

UNREADABLE = "the request received is invalid"

# What must be set within each part of a request, in the order that Diego names it.
_PARTS = {
    "actual_lrp_key": ("process_guid", "index", "domain"),
    "actual_lrp_instance_key": ("cell_id", "instance_guid"),
    "actual_lrp_net_info": ("address",),
}


class CallRequest(NamedTuple):
    """A decoded request, as a handler gets it."""

    body: Json
    trace_id: str


class Listing(NamedTuple):
    """A reply whose records, each a message of that name, are encoded a few at a time."""

    name: str
    records: Iterable[object]


class Created(NamedTuple):
    """The reply of a handler that added work, which is undone if it cannot be stored."""

    undo: Callable[[], None]


Outcome = Json | Listing | Created | None


@dataclass(frozen=True, slots=True)
class Call:
    """One route of `/v1`, with its handler."""

    route: Route
    perform: Callable[[CallRequest], Awaitable[Outcome]]
    """The handler. It must never yield to the loop."""
    needs: tuple[str, ...] = ()
    """The keys that a request must set."""
    writes: bool = False
    """Whether the reply waits for the store's commit."""
    lrp_of: Callable[[Json], str] | None = None
    """Finds the guid of the LRP that a request changes. The reply waits for all its instances."""
    on_error: Mapping[str, object] = field(default_factory=dict)
    """What the reply holds beside an error."""

    def validate(self, body: Json) -> None:
        if missing := [f"Invalid field: {name}" for name in _missing(body, self.needs)]:
            raise InvalidRequestError(", ".join(missing))


def require_room(store: Store) -> None:
    """Raises `StoreError` if the store cannot take new work, as on a full disk."""
    if store.problem:
        raise StoreError(f"no new work is taken: {store.problem}")


def _missing(body: Json, names: Iterable[str]) -> Iterator[str]:
    for name in names:
        is_set = body[name] >= 0 if name == "index" else bool(body.get(name))
        if not is_set:
            yield name
        elif name in _PARTS:
            yield from _missing(body[name], _PARTS[name])
