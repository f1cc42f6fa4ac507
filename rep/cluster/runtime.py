"""Builds the backend and the transfers that a configuration names."""

import random
import ssl
from contextlib import AbstractAsyncContextManager, nullcontext

from rep.backends.protocol import Backend, Owner
from rep.base.errors import RepError
from rep.cluster.state_dir import StateDir
from rep.executor.transfers.protocol import Transfers
from rep.lager.logger import Logger
from rep.model.config import Config


def new_backend(config: Config, state: StateDir | None, logger: Logger) -> Backend:
    """Blocks, since it imports only the backend that is used. Only `sim` needs no `state`."""
    if state is None or config.backend == "sim":
        from rep.backends.sim import SimBackend

        return SimBackend(owner=Owner(config.cell_id, ""), stacks=config.stacks)
    if config.backend == "process":
        from rep.backends.process import ProcessBackend

        root = state.path / "containers"
        return ProcessBackend(owner=state.owner, root=root, stacks=config.stacks)
    from rep.backends.docker import DockerBackend

    return DockerBackend(
        owner=state.owner,
        stacks=config.stacks,
        toolbox_image=config.toolbox_image,
        work_dir=state.work_dir,
        # A logger of its own, so that it takes none of the root's session numbers.
        logger=logger.with_data({}),
    )


def new_transfers(
    config: Config, state: StateDir | None, *, rng: random.Random, uploader_log: Logger
) -> AbstractAsyncContextManager[Transfers]:
    """Blocks, to load certificates."""
    if state is None or config.backend == "sim":
        from rep.executor.transfers.sim import SimTransfers

        return nullcontext(SimTransfers(uploader_log))
    from rep.executor.transfers.http import HTTPTransfers

    return HTTPTransfers(
        cache_path=state.cache_dir,
        work_dir=state.work_dir,
        max_cache_size_bytes=config.max_cache_size_in_bytes,
        ssl=_client_context(config),
        uploader_log=uploader_log,
        rng=rng,
    )


def _client_context(config: Config) -> ssl.SSLContext:
    context = ssl.create_default_context()
    if path := config.path_to_ca_certs_for_downloads:
        try:
            context.load_verify_locations(path)
        except OSError as error:
            raise RepError(
                f"path_to_ca_certs_for_downloads: cannot load {path}: {error}"
            ) from error
    if config.skip_cert_verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context
