"""Finds what the proxy needs when a cell starts."""

import asyncio
from collections.abc import Collection
from pathlib import Path

from rep.backends.protocol import Backend, BackendError, BackendUnavailableError, Capability
from rep.executor.identity.directories import ContainerDirectories, make_root
from rep.executor.proxy import envoy, settings
from rep.executor.proxy.extension import Installation
from rep.executor.proxy.files import ProxyFiles, SimProxyFiles
from rep.model import proxy
from rep.model.config import Config


async def open_files(config: Config, uuid: str | None, keep: Collection[str]) -> ProxyFiles:
    """The cell's directory, with only the containers to `keep`. No `uuid` means a simulation."""
    if uuid is None:
        return SimProxyFiles()
    place = *settings.files_directory(config), f"rep-proxy-{uuid}", config.cell_id
    files = ContainerDirectories(await asyncio.to_thread(make_root, *place))
    await files.sweep(keep)
    return files


async def find_installation(config: Config, backend: Backend, *, simulated: bool) -> Installation:
    """Checks the keys, and that Envoy runs. Raises `ProxyError`, or the runtime's outage."""
    settings.check_keys(config)
    image = settings.glibc_image(config)
    if simulated:  # It has no threads, and no files.
        directory, authorities = Path(config.container_proxy_path), ""
    else:
        directory = await asyncio.to_thread(settings.program_directory, config)
        authorities = await asyncio.to_thread(settings.trusted_authorities, config)
    libraries = None
    if Capability.PROXY in backend.capabilities:  # Or else each instance is refused by name.
        try:
            libraries = await backend.libraries(directory / proxy.PROGRAM, image)
        except BackendUnavailableError:
            raise
        except BackendError as error:
            raise settings.ProxyError(f"Envoy does not run in {image}: {error}") from error
    names = config.container_proxy_verify_subject_alt_name
    trust = envoy.trust_file(authorities, names) if authorities else {}
    return Installation(directory=directory, libraries=libraries, trust=trust)
