"""Opens a machine's credentials, real or simulated. Their code is imported only then."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from rep.base.clock import Clock
from rep.model.config import Config

if TYPE_CHECKING:
    from rep.executor.identity.protocol import Credentials

OpenCredentials = Callable[[Config], Awaitable["Credentials"]]


async def real_credentials(uuid: str, config: Config) -> "Credentials":
    """Credentials in files. `uuid` is that of the cell's store."""

    def open_files() -> "Credentials":
        from rep.executor.identity.files import CredentialFiles

        return CredentialFiles.open(config, uuid)

    return await asyncio.to_thread(open_files)


async def simulated_credentials(clock: Clock, config: Config) -> "Credentials":
    from rep.executor.identity.sim import SimCredentials

    return SimCredentials(clock, config.instance_identity_validity_period)
