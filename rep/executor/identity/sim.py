"""Credentials on a simulated machine: they have a validity, but no keys and no files."""

from collections.abc import Collection
from pathlib import Path

from rep.base.clock import Clock
from rep.executor.identity.protocol import Credential, IdentityError, Subject, Validity


class SimCredentials:
    """The `Credentials` protocol, in memory. It outlives a simulated agent, as files would."""

    root = Path("/simulated")

    def __init__(self, clock: Clock, validity_s: float) -> None:
        self.validities: dict[str, Validity] = {}
        """Of each container's certificate, by guid."""
        self.problem = ""
        """While this is set, every change fails with it."""
        self._clock = clock
        self.validity_s = validity_s

    async def make_directory(self, guid: str) -> Path:
        await self.remove(guid)
        return self.root / guid

    async def held(self, directory: Path) -> Validity | None:
        return self.validities.get(directory.name)

    async def issue(self, directory: Path, subject: Subject) -> Validity:
        self._check()
        now_s = self._clock() / 1e9
        self.validities[directory.name] = validity = Validity(now_s, now_s + self.validity_s)
        return validity

    async def read(self, directory: Path) -> Credential:
        self._check()
        return Credential(directory.name.encode(), b"", self.validities[directory.name])

    async def certify(self, pair: Credential, subject: Subject) -> Credential:
        """Its chain is only a list of the subject's names."""
        return Credential(" ".join((subject.guid, *subject.hostnames)).encode(), b"", pair.validity)

    async def remove(self, guid: str, directory: Path | None = None) -> None:
        self._check()
        self.validities.pop(guid, None)

    async def sweep(self, keep: Collection[str]) -> None:
        self._check()
        self.validities = {guid: each for guid, each in self.validities.items() if guid in keep}

    def _check(self) -> None:
        if self.problem:
            raise IdentityError(self.problem)
