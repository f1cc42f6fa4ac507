"""Switches the container proxy on for a cell. Its code is imported only if it is used."""

from collections.abc import Sequence

from rep.agent.worlds import World
from rep.backends.protocol import BackendUnavailableError
from rep.base.errors import RepError
from rep.executor.container import Container
from rep.executor.extensions.extension import Extension
from rep.lager.logger import Logger
from rep.model.config import Config
from rep.model.proxy import DIRECTORY_NOTE


async def open_proxy(
    config: Config,
    world: World,
    identity: Extension | None,
    restored: Sequence[Container],
    logger: Logger,
) -> tuple[bool, Extension | None]:
    """Whether the feature is on, and the extension that the cell needs for it, if any.

    If Envoy, its libraries or instance identity are missing, that is logged, and the cell starts
    without it. The proxies of adopted containers are looked after all the same.
    """
    adopted = {record.guid for record in restored if DIRECTORY_NOTE in record.notes}
    if not (config.enable_container_proxy or adopted):
        return False, None
    from rep.executor.identity.extension import FormerIdentity, InstanceIdentity
    from rep.executor.proxy.extension import ContainerProxy
    from rep.executor.proxy.opening import find_installation, open_files
    from rep.executor.proxy.settings import FEATURE, loss_without

    def complain(error: RepError) -> None:
        if isinstance(error, BackendUnavailableError):
            raise error
        logger.error("failed-to-enable-container-proxy", error, {"effect": loss_without(config)})

    installation = None
    try:
        if config.enable_container_proxy:
            simulated = world.uuid is None
            installation = await find_installation(config, world.backend, simulated=simulated)
    except RepError as error:
        complain(error)
    if isinstance(identity, InstanceIdentity) and (installation or adopted):
        try:
            files = await open_files(config, world.uuid, adopted)
            if installation:
                await world.backend.check_live_mounts(files.root, FEATURE)
        except RepError as error:
            complain(error)
        else:
            return installation is not None, ContainerProxy(config, identity, files, installation)
    return False, FormerIdentity(DIRECTORY_NOTE) if adopted else None
