"""Switches instance identity on for a cell. Its code is imported only if it is used."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING

from rep.base.clock import Clock
from rep.base.errors import RepError
from rep.executor.container import Container
from rep.executor.extensions.extension import Extension
from rep.lager.logger import Logger
from rep.model.config import Config
from rep.model.identity import NOTE
from rep.output.meter import NO_METER, Meter

if TYPE_CHECKING:
    from rep.executor.identity.protocol import Credentials

OpenCredentials = Callable[[Config], Awaitable["Credentials"]]


async def open_identity(
    config: Config,
    open_credentials: OpenCredentials,
    restored: Sequence[Container],
    *,
    clock: Clock,
    logger: Logger,
    meter: Meter = NO_METER,
) -> tuple[bool, Extension | None]:
    """Whether the feature is on, and the extension that the cell needs for it, if any.

    If the authority's files are missing or bad, that is logged, and the cell starts without it.
    """
    if config.instance_identity_cred_dir:
        try:
            credentials = await open_credentials(config)
            await credentials.sweep({record.guid for record in restored})
        except RepError as error:
            logger.error("failed-to-enable-instance-identity", error)
        else:
            from rep.executor.identity.extension import InstanceIdentity

            logger.info("instance-identity-enabled")
            return True, InstanceIdentity(credentials, clock, meter)
    logger.info("instance-identity-disabled")
    if any(NOTE in record.notes for record in restored):
        from rep.executor.identity.extension import FormerIdentity

        return False, FormerIdentity()
    return False, None


async def real_credentials(uuid: str, config: Config) -> "Credentials":
    """Credentials in files. `uuid` is that of the cell's store."""

    def open_files() -> "Credentials":
        from rep.executor.identity.files import CredentialFiles

        return CredentialFiles.open(config, uuid)

    return await asyncio.to_thread(open_files)


async def simulated_credentials(clock: Clock, config: Config) -> "Credentials":
    from rep.executor.identity.sim import SimCredentials

    return SimCredentials(clock, config.instance_identity_validity_period)
