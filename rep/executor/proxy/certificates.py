"""Keeps one proxy's certificates in step with its container's identity and internal routes."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from rep.base.clock import monotonic_s
from rep.executor.container import Container
from rep.executor.identity.protocol import Credentials, IdentityError, Subject
from rep.executor.proxy import envoy
from rep.executor.proxy.files import ProxyFiles
from rep.executor.steps.errors import StepError
from rep.executor.steps.stop import Stop
from rep.lager.logger import Logger
from rep.model import identity
from rep.output.meter import Meter

_NOBODY = "stopping.invalid"
"""Takes the guid's place. Diego leaves it empty, but Envoy refuses a certificate with no name."""
_RETRY_S = 5.0


@dataclass(slots=True, kw_only=True)
class Certificates:
    """Writes Envoy's secrets. All have the instance's own key, so none waits for a new one."""

    record: Container
    subject: Subject
    credentials: Credentials
    files: ProxyFiles
    directory: Path
    trust: Mapping[str, bytes]
    """The file that says which clients get in, if any."""
    patience_s: float
    """How long writes may fail, which is as long as a certificate outlives its renewal."""
    meter: Meter
    logger: Logger
    outdated: asyncio.Event = field(default_factory=asyncio.Event)
    """Set it when the instance's pair, or its internal routes, have changed."""

    async def write(self, more: Mapping[str, bytes]) -> None:
        """Writes the instance's certificates, and `more` files. Raises `StepError`."""
        await self._write(self.subject, more)

    async def keep_current(self, stop: Stop) -> None:
        """Writes them again whenever they are `outdated`. Ends only with a `StepError`.

        The stop never interrupts a write, which could then land on top of `retire`'s.
        """
        while True:
            async with stop.interrupts():
                await self.outdated.wait()
            deadline_s = monotonic_s() + self.patience_s
            while True:
                self.outdated.clear()
                try:
                    await self.write({})
                    break
                except StepError:
                    if monotonic_s() >= deadline_s:
                        raise
                async with stop.interrupts():
                    await asyncio.sleep(_RETRY_S)

    async def retire(self) -> None:
        """Writes certificates that lack the guid, so that routers go elsewhere."""
        await self._write(replace(self.subject, guid=_NOBODY), {})

    async def _write(self, subject: Subject, more: Mapping[str, bytes]) -> None:
        hostnames = (*subject.hostnames, *(route.hostname for route in self.record.internal_routes))
        certify = self.credentials.certify
        try:
            own = await self.credentials.read(Path(*self.record.notes[identity.NOTE]))
            for_routers = own if subject == self.subject else await certify(own, subject)
            with self.meter.attempt("C2CCredCreation"):
                for_peers = await certify(own, replace(subject, address="", hostnames=hostnames))
            files = {
                **envoy.certificate_file(envoy.IDENTITY, for_routers),
                **envoy.certificate_file(envoy.C2C, for_peers),
                **self.trust,
                **more,
            }
            await self.files.write(self.directory, files)
        except IdentityError as error:
            self.logger.error("failed-to-write-proxy-config", error)
            raise StepError(f"cred-manager-runner exited: {error}") from error
