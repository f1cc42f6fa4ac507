"""Checks the container proxy and egress rules, by running each one's image as the cell would."""

import os
import secrets
import uuid
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path

from rep.backends.docker.engine import Engine
from rep.backends.docker.firewall import Firewall
from rep.backends.docker.images import Images
from rep.backends.docker.inventory import Inventory
from rep.backends.docker.libraries import find_libraries
from rep.backends.docker.stacks import is_tar, tag_of
from rep.backends.docker.threads import Threads
from rep.backends.protocol import BackendError, BackendUnavailableError, Capability, Owner
from rep.doctor.engine import with_engine
from rep.doctor.finding import CheckFailedError, Finding
from rep.executor.identity.authority import Authority
from rep.executor.identity.protocol import IdentityError
from rep.executor.proxy import settings
from rep.lager.render import silent_logger
from rep.model import proxy
from rep.model.config import Config
from rep.model.rootfs import BUILTIN_STACK

_Trial = Callable[[Engine, Threads, Inventory, str], Awaitable[object]]
"""Tries something in the image whose id it is given."""

_NO_PROXY = "Until then the cell starts, but its instances get no TLS ports."
_NO_WORK = "Until then the cell starts, but refuses to create any container."


def check_proxy(config: Config) -> Iterator[Finding]:
    if not config.enable_container_proxy:
        yield Finding("skip", "enable_container_proxy is off, so instances get no TLS ports")
        return
    try:
        settings.check_keys(config)
        Authority.load(config)
        program = settings.program_directory(config) / proxy.PROGRAM
        settings.trusted_authorities(config)
        image = settings.glibc_image(config)
    except (settings.ProxyError, IdentityError) as error:
        raise CheckFailedError(str(error), f"Correct that. {_NO_PROXY}") from error
    key, value = settings.files_directory(config)
    directory = Path(value).expanduser().absolute()
    nearest = next(each for each in (directory, *directory.parents) if os.access(each, os.F_OK))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        fix = f"Name a directory that the cell's user owns. {_NO_PROXY}"
        raise CheckFailedError(f"{key}: cannot write in {nearest}", fix)

    async def trial(engine: Engine, threads: Threads, inventory: Inventory, image_id: str) -> None:
        await find_libraries(engine, threads, inventory, program=program, image_id=image_id)

    fix = f"Set sidecar_root_fs_path to an image or a tar with glibc. {_NO_PROXY}"
    yield _try(config, Capability.PROXY, image, trial, fix) or Finding(
        "ok", f"{program} runs with the libraries of {image}"
    )


def check_egress(config: Config) -> Iterator[Finding]:
    if config.egress_default == "allow":
        detail = 'egress_default is "allow", so containers reach whatever the engine lets them'
        if config.bbs_address:
            fix = 'Set it to "deny" to enforce the security groups of the foundation.'
            yield Finding("warn", detail, fix)
        else:
            yield Finding("skip", detail)
        return

    async def trial(engine: Engine, threads: Threads, inventory: Inventory, image_id: str) -> None:
        await Firewall(engine, threads, inventory).check(image_id)

    image = config.egress_helper
    fix = f"Set egress_helper_image to an image or a tar with iptables. {_NO_WORK}"
    yield _try(config, Capability.EGRESS_RULES, image, trial, fix) or Finding(
        "ok", f"{image} can set a container's egress rules"
    )


def _try(config: Config, needed: Capability, image: str, trial: _Trial, fix: str) -> Finding | None:
    """Runs a trial in an image, and gives what keeps it from passing."""
    if config.backend == "sim":
        return Finding("skip", "only simulated by the sim backend")
    if config.backend == "process":
        return Finding("fail", f"the process backend has no {needed}", "Use the docker backend.")
    if image == BUILTIN_STACK:
        return Finding("fail", "the builtin stack has nothing but busybox", fix)
    try:
        with_engine(lambda engine, threads: _in_image(engine, threads, image, trial))
    except BackendUnavailableError:
        return Finding("skip", "needs the engine")
    except BackendError as error:
        return Finding("fail", f"{image}: {error}", fix)
    return None


async def _in_image(engine: Engine, threads: Threads, source: str, trial: _Trial) -> None:
    """Pulls nothing. A tar that no cell has imported yet is imported only for the trial."""
    images = Images(engine, threads, silent_logger())
    inventory = Inventory(engine, Owner("doctor", str(uuid.uuid4())), silent_logger())
    reference = await threads.disk(lambda: tag_of(Path(source))) if is_tar(source) else source
    borrowed = ""
    try:
        if not (image := await images.find(reference)):
            if not is_tar(source):
                raise BackendError(f"it is not in the engine: run `docker pull {source}`")
            borrowed = f"rep-stack:trial-{secrets.token_hex(6)}"
            async with threads.open(Path(source), "rb") as file:
                await images.import_tar(borrowed, threads.chunks(file))
            image = await images.get(borrowed)
        await trial(engine, threads, inventory, image["Id"])
    finally:
        await inventory.close()
        if borrowed:
            await images.remove(borrowed)
