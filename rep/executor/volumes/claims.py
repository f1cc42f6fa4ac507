"""Keeps each named volume to one writer at a time, unless all its writers agree to share it.

This is the one rule that protects the data. It holds however a second writer comes about: by a
rollout, a crash, an evacuation or another workload.
"""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from rep.base.clock import monotonic_s
from rep.base.errors import RepError
from rep.executor.container import Container, State
from rep.model.attachments import VolumeMount
from rep.model.auction import LRPItem
from rep.model.volumes import NAMED, Access, access_of, source_of

GRACE_S = 2.0
"""How long a running instance may be in the way. A request to stop it may be about to arrive."""

_EXCLUDES = {
    Access.READ: (),
    Access.WRITE_SHARED: (Access.WRITE_ALONE,),
    Access.WRITE_ALONE: (Access.WRITE_ALONE, Access.WRITE_SHARED),
}

_Key = tuple[str, str]


class VolumeBusyError(RepError):
    """Another container writes the volume."""


@dataclass(frozen=True, slots=True)
class Claim:
    """The named volumes that one container mounts, each with its access."""

    cell_id: str
    record: Container
    volumes: tuple[tuple[str, Access], ...]

    @classmethod
    def of(cls, cell_id: str, record: Container, mounts: Iterable[VolumeMount]) -> "Claim":
        named = ((source_of(each), access_of(each)) for each in mounts if each.driver == NAMED)
        return cls(cell_id, record, tuple(dict.fromkeys(named)))

    @property
    def key(self) -> _Key:
        return self.cell_id, self.record.guid

    @property
    def workload(self) -> str:
        item = self.record.item
        return item.process_guid if isinstance(item, LRPItem) else item.guid

    @property
    def name(self) -> str:
        """`db/0` for an instance, as for every one that takes its place, and a task's guid."""
        item = self.record.item
        return f"{item.process_guid}/{item.index}" if isinstance(item, LRPItem) else item.guid

    @property
    def is_ending(self) -> bool:
        record = self.record
        return record.stopped or record.deleting or record.state is State.COMPLETED

    @property
    def is_lasting(self) -> bool:
        """Whether there is no point in waiting for it to end."""
        return isinstance(self.record.item, LRPItem) and not self.is_ending


class VolumeClaims:
    """Which containers have which named volumes, on all of a cluster's cells."""

    def __init__(self, stop: Callable[[str, str], None]) -> None:
        """`stop` takes a cell's id and a container's guid."""
        self.complete = asyncio.Event()
        """Set once every cell has restored its containers. Until then a claim may be missing."""
        self._stop = stop
        self._claims: dict[_Key, Claim] = {}
        self._holders: dict[tuple[str, Access], dict[_Key, Claim]] = {}
        self._released = asyncio.Event()

    async def wait_and_take(self, claim: Claim, remark: Callable[[str], None]) -> None:
        """Stops the instance that this one replaces, and waits for the writers that will end.

        It gives up if one will not, and leaves it to `take` to say so.
        """
        await self.complete.wait()
        for _, other in list(self._in_the_way(claim)):
            if other.name == claim.name and other.is_lasting:
                self._stop(*other.key)
        give_up_at_s, told = None, set()
        while blockers := list(self._in_the_way(claim)):
            if not any(other.is_lasting for _, other in blockers):
                give_up_at_s = None
            elif give_up_at_s is None:
                give_up_at_s = monotonic_s() + GRACE_S
            volume, other = blockers[0]
            if volume not in told:
                told.add(volume)
                remark(f"Waiting for volume {volume}, which {other.name} is writing")
            try:
                async with asyncio.timeout(give_up_at_s and give_up_at_s - monotonic_s()):
                    await self._released.wait()
            except TimeoutError:
                if any(other.is_lasting for _, other in self._in_the_way(claim)):
                    return
        self.restore(claim)

    def take(self, claim: Claim) -> None:
        """Gives a container its volumes, or raises `VolumeBusyError`. It may have them already."""
        if blocker := next(self._in_the_way(claim), None):
            volume, other = blocker
            raise VolumeBusyError(
                f"volume {volume} is being written by {other.name}. "
                "Add :ro to only read it, or :shared on every writer to write it together"
            )
        self.restore(claim)

    def restore(self, claim: Claim) -> None:
        """Notes that a container has its volumes, whoever else does."""
        self._claims[claim.key] = claim
        for volume in claim.volumes:
            self._holders.setdefault(volume, {})[claim.key] = claim

    def release(self, cell_id: str, guid: str) -> None:
        if claim := self._claims.pop((cell_id, guid), None):
            for volume in claim.volumes:
                self._holders[volume].pop(claim.key)
                if not self._holders[volume]:
                    del self._holders[volume]
            self._released.set()
            self._released = asyncio.Event()

    def release_cell(self, cell_id: str) -> None:
        """Releases the claims of a cell whose containers are all gone."""
        for key in [key for key in self._claims if key[0] == cell_id]:
            self.release(*key)

    def holders(self, volume: str) -> list[Claim]:
        return [
            each for access in Access for each in self._holders.get((volume, access), {}).values()
        ]

    async def wait_until_free(self, volume: str, *, timeout_s: float) -> None:
        """Waits a while for the containers that have a volume to go."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                while self.holders(volume):
                    await self._released.wait()

    def _in_the_way(self, claim: Claim) -> Iterator[tuple[str, Claim]]:
        for volume, access in claim.volumes:
            for excluded in _EXCLUDES[access]:
                for other in self._holders.get((volume, excluded), {}).values():
                    if other.key != claim.key:
                        yield volume, other
