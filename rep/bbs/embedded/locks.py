"""Locket's records: locks and presences, each of which expires unless its owner renews it."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from rep.base.clock import monotonic_s
from rep.base.errors import RepError
from rep.model import gojson
from rep.model.presence import LOCK, PRESENCE, CellPresence, Resource

MAX_KEYS = 10_000
MAX_RESOURCE_BYTES = 4096

_TYPES = {LOCK: "lock", PRESENCE: "presence"}


class LockError(RepError):
    """Locket refuses a call. `status` is the name of the gRPC status that it answers with."""

    def __init__(self, status: str, text: str) -> None:
        super().__init__(text)
        self.status = status


class _Held(NamedTuple):
    resource: Resource
    until_s: float


class Locks:
    """Locket's four calls, in memory, with Locket's errors.

    `cells` gives the cluster's own cells, whose presences are listed for as long as they last.
    """

    def __init__(self, cells: Callable[[], Mapping[str, CellPresence]]) -> None:
        self._cells = cells
        self._held: dict[str, _Held] = {}

    def lock(self, resource: Resource, ttl_s: int) -> None:
        """Takes a key for `ttl_s`, or renews it."""
        kind = _type_name(resource.type_code)
        if ttl_s <= 0:
            raise LockError("INVALID_ARGUMENT", "invalid-ttl")
        if not resource.owner:
            raise LockError("INVALID_ARGUMENT", "invalid-owner")
        key, owner, value = resource.key, resource.owner, resource.value
        if len((key + owner + value).encode()) > MAX_RESOURCE_BYTES:
            limit = f"the key, owner and value are over the limit of {MAX_RESOURCE_BYTES} bytes"
            raise LockError("INVALID_ARGUMENT", limit)
        self._require_owner(resource)
        if key not in self._held and len(self._held) >= MAX_KEYS:
            self._forget_expired()
            if len(self._held) >= MAX_KEYS:
                raise LockError("RESOURCE_EXHAUSTED", f"at the limit of {MAX_KEYS} keys")
        kept = Resource(key=key, owner=owner, value=value, type=kind, type_code=resource.type_code)
        self._held[key] = _Held(kept, monotonic_s() + ttl_s)

    def release(self, resource: Resource) -> None:
        self._require_owner(resource)
        self._held.pop(resource.key, None)

    def fetch(self, key: str) -> Resource:
        if (resource := self._find(key)) is None:
            raise LockError("NOT_FOUND", "resource-not-found")
        return resource

    def fetch_all(self, type_code: int) -> list[Resource]:
        kind = _type_name(type_code)
        self._forget_expired()
        found = map(self._find, {**self._cells(), **self._held})
        return [each for each in found if each and each.type == kind]

    def _find(self, key: str) -> Resource | None:
        if cell := self._cells().get(key):
            value = gojson.encode(cell).decode()
            return Resource(key=key, owner=key, value=value, type="presence", type_code=PRESENCE)
        held = self._held.get(key)
        return held.resource if held and held.until_s > monotonic_s() else None

    def _require_owner(self, resource: Resource) -> None:
        if (holder := self._find(resource.key)) and holder.owner != resource.owner:
            raise LockError("ALREADY_EXISTS", "lock-collision")

    def _forget_expired(self) -> None:
        now_s = monotonic_s()
        self._held = {key: held for key, held in self._held.items() if held.until_s > now_s}


def _type_name(type_code: int) -> str:
    if type_code not in _TYPES:
        raise LockError("NOT_FOUND", "invalid-type")
    return _TYPES[type_code]
