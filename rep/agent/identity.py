"""Switches instance identity on for a cell. Its code is imported only if it is used."""

from collections.abc import Sequence

from rep.agent.worlds import World
from rep.backends.protocol import BackendUnavailableError
from rep.base.errors import RepError
from rep.executor.container import Container
from rep.executor.extensions.extension import Extension
from rep.lager.logger import Logger
from rep.model.config import Config
from rep.model.identity import FEATURE, NOTE
from rep.output.meter import NO_METER, Meter


async def open_identity(
    config: Config,
    world: World,
    restored: Sequence[Container],
    *,
    logger: Logger,
    meter: Meter = NO_METER,
) -> tuple[bool, Extension | None]:
    """Whether the feature is on, and the extension that the cell needs for it, if any.

    If the authority's files are missing or bad, or the engine cannot see the credentials, that is
    logged, and the cell starts without it.
    """
    if config.instance_identity_cred_dir:
        try:
            credentials = await world.open_credentials(config)
            await credentials.sweep({record.guid for record in restored})
            await world.backend.check_live_mounts(credentials.root, FEATURE)
        except BackendUnavailableError:
            raise
        except RepError as error:
            logger.error("failed-to-enable-instance-identity", error)
        else:
            from rep.executor.identity.extension import InstanceIdentity

            logger.info("instance-identity-enabled")
            return True, InstanceIdentity(
                credentials, world.clock, meter, with_names=world.wants_names
            )
    logger.info("instance-identity-disabled")
    if any(NOTE in record.notes for record in restored):
        from rep.executor.identity.extension import FormerIdentity

        return False, FormerIdentity()
    return False, None
