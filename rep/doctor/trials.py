"""Tries a feature in a container, as the cell would, and removes all that it made for that."""

import secrets
import uuid
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path

from rep.backends.docker.engine import Engine, Json
from rep.backends.docker.images import Images
from rep.backends.docker.inventory import Inventory
from rep.backends.docker.script import tar_of
from rep.backends.docker.sharing import Sharing
from rep.backends.docker.stacks import is_tar, tag_of
from rep.backends.docker.threads import Threads
from rep.backends.protocol import BackendError, BackendUnavailableError, Capability, Owner
from rep.doctor.engine import NO_ENGINE, with_engine
from rep.doctor.finding import Finding
from rep.doctor.machine import can_write, nearest_existing
from rep.lager.render import silent_logger
from rep.model.config import Config
from rep.model.rootfs import BUILTIN_STACK

Trial = Callable[[Engine, Threads, Inventory, str], Awaitable[object]]
"""Tries something in the image whose id it is given."""


def try_image(
    config: Config, needed: Capability, image: str, trial: Trial, fix: str
) -> Finding | None:
    """Runs a trial in an image of the operator's, and gives what keeps it from passing."""
    if config.backend == "sim":
        return Finding("skip", "only simulated by the sim backend")
    if config.backend == "process":
        return Finding("fail", f"the process backend has no {needed}", "Use the docker backend.")
    if image == BUILTIN_STACK:
        return Finding("fail", "the builtin stack has nothing but busybox", fix)
    return _try(image, trial, subject=image, fix=fix)


def try_directory(config: Config, key: str, *, feature: str, until_then: str) -> Finding | None:
    """What keeps the directory `key` from holding files that change while containers run."""
    nearest = nearest_existing(getattr(config, key))
    if not can_write(nearest):
        fix = f"Name a directory that the cell's user owns. {until_then}"
        return Finding("fail", f"{key}: cannot write in {nearest}", fix)
    if config.backend != "docker":
        return None
    resolved = nearest.resolve()

    async def trial(engine: Engine, threads: Threads, inventory: Inventory, image_id: str) -> None:
        await Sharing(engine, threads, inventory).require(resolved, image_id, feature=feature)

    fix = f"Name a directory that the engine has at the same path. {until_then}"
    found = _try(None, trial, subject=key, fix=fix)
    return None if found is NO_ENGINE else found  # The engine's own check fails then.


def _try(source: str | None, trial: Trial, *, subject: str, fix: str) -> Finding | None:
    try:
        with_engine(lambda engine, threads: _in_image(engine, threads, source, trial))
    except BackendUnavailableError:
        return NO_ENGINE
    except BackendError as error:
        return Finding("fail", f"{subject}: {error}", fix)
    return None


async def _in_image(engine: Engine, threads: Threads, source: str | None, trial: Trial) -> None:
    """Pulls nothing. A tar that no cell has imported, or an empty image for None, is borrowed."""
    images = Images(engine, threads, silent_logger())
    async with AsyncExitStack() as stack:

        async def borrow(tar: AsyncIterable[bytes]) -> Json:
            tag = f"rep-stack:trial-{secrets.token_hex(6)}"
            stack.push_async_callback(images.remove, tag)
            await images.import_tar(tag, tar)
            return await images.get(tag)

        if source is None:
            image = await borrow(_empty_tar())
        elif not is_tar(source):
            if not (found := await images.find(source)):
                raise BackendError(f"it is not in the engine: run `docker pull {source}`")
            image = found
        elif found := await images.find(await threads.disk(lambda: tag_of(Path(source)))):
            image = found
        else:
            async with threads.open(Path(source), "rb") as file:
                image = await borrow(threads.chunks(file))
        inventory = Inventory(engine, Owner("doctor", str(uuid.uuid4())), silent_logger())
        stack.push_async_callback(inventory.close)
        await trial(engine, threads, inventory, image["Id"])


async def _empty_tar() -> AsyncIterator[bytes]:
    # Its own layer, so that a trial beside it cannot remove this one's.
    yield tar_of({f"/{secrets.token_hex(6)}": b""})
