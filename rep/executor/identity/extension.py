"""The extension that mounts a container's certificate and key."""

import asyncio
import shutil
from collections.abc import Callable
from pathlib import Path

from rep.backends import protocol as backends
from rep.base.clock import Clock
from rep.executor.container import Container
from rep.executor.errors import CreateError
from rep.executor.extensions.extension import Extension, Plan
from rep.executor.identity.protocol import Credentials, IdentityError, Subject
from rep.executor.identity.rotation import RotationStep
from rep.executor.steps.step import Step
from rep.lager.logger import Logger
from rep.model import identity
from rep.model.auction import LRPItem
from rep.model.names import names_of
from rep.output.meter import NO_METER, Meter


class FormerIdentity(Extension):
    """For a cell with the feature off, which has adopted containers that have credentials."""

    def __init__(self, note: str = identity.NOTE) -> None:
        """`note` names the directory to remove with each."""
        self._note = note

    async def release(self, record: Container, logger: Logger) -> None:
        for directory in record.notes.get(self._note, ()):
            await asyncio.to_thread(shutil.rmtree, directory, ignore_errors=True)


class InstanceIdentity(Extension):
    """Gives each container a directory with credentials, and keeps them valid."""

    def __init__(
        self,
        credentials: Credentials,
        clock: Clock,
        meter: Meter = NO_METER,
        *,
        with_names: bool = False,
    ) -> None:
        """`with_names` also certifies the names by which a cluster's containers reach an LRP."""
        self.credentials = credentials
        self.on_renewal: Callable[[Container], None] = lambda _: None
        """Called once a container's pair has been replaced."""
        self._clock = clock
        self._meter = meter
        self._with_names = with_names

    async def prepare(self, plan: Plan) -> None:
        # It stays empty until the container exists, because the certificate names its address.
        try:
            directory = await self.credentials.make_directory(plan.record.guid)
        except IdentityError as error:
            plan.logger.error("failed-to-create-credentials-directory", error)
            raise CreateError(f"failed to create credentials directory: {error}") from error
        plan.mounts.append(backends.Mount(directory, identity.MOUNT, live_for=identity.FEATURE))
        plan.variables |= identity.VARIABLES
        plan.notes[identity.NOTE] = (str(directory),)

    def around(
        self, tree: Step, record: Container, container: backends.Container, logger: Logger
    ) -> Step:
        if identity.NOTE not in record.notes:  # It was created while the feature was off.
            return tree
        return RotationStep(
            tree=tree,
            credentials=self.credentials,
            directory=Path(*record.notes[identity.NOTE]),
            subject=self.subject_of(record, container),
            on_renewal=lambda: self.on_renewal(record),
            clock=self._clock,
            meter=self._meter,
            logger=logger.session("cred-manager-runner"),
        )

    async def release(self, record: Container, logger: Logger) -> None:
        noted = record.notes.get(identity.NOTE, ())
        try:
            await self.credentials.remove(record.guid, *map(Path, noted))
        except IdentityError as error:  # The next start sweeps it up.
            logger.error("failed-to-remove-credentials-directory", error)

    def subject_of(self, record: Container, container: backends.Container) -> Subject:
        """Whom a container's certificate is for."""
        network, item = record.network or container.network, record.item
        properties = record.request and record.request.certificate_properties
        names: tuple[str, ...] = ()
        if self._with_names and isinstance(item, LRPItem):
            names = names_of(item.process_guid, ())  # Any LRP may claim an internal route.
        return Subject(
            record.guid,
            network.container_address or network.host_address,
            properties.organizational_unit if properties else (),
            names,
        )
