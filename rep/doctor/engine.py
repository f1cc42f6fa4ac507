"""Checks the Docker engine, and the images and archives that containers are made from."""

import asyncio
import tarfile
import uuid
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import TypeVar

from rep.backends.docker.builtin import BuiltinStack, Candidate, UnusableToolboxError
from rep.backends.docker.engine import Engine, Json
from rep.backends.docker.images import Images
from rep.backends.docker.inventory import Inventory
from rep.backends.docker.stacks import default_platform, is_tar
from rep.backends.docker.threads import Threads
from rep.backends.protocol import BackendError, BackendUnavailableError, Owner
from rep.doctor.finding import EMBEDDED, CheckFailedError, Finding
from rep.lager.render import silent_logger
from rep.model.config import Config
from rep.model.rootfs import BUILTIN_STACK

T = TypeVar("T")

_PING_TIMEOUT_S = 5
_CONTROLLERS = {"MemoryLimit": "memory", "PidsLimit": "pids", "CPUShares": "cpu"}
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
NO_ENGINE = Finding("skip", "needs the engine")


def check_engine(config: Config) -> Iterator[Finding]:
    if config.backend != "docker":
        yield _unused(config)
        return
    try:
        name, info = with_engine(_describe)
    except BackendUnavailableError as error:
        fix = "Start Docker 20.10 or newer, or point DOCKER_HOST at it."
        raise CheckFailedError(str(error), fix) from error
    yield Finding("ok", f"{name} {info['ServerVersion']} on {info['Architecture']}")
    for key, controller in _CONTROLLERS.items():
        if not info.get(key):
            yield Finding(
                "warn" if controller == "cpu" else "fail",
                f"the {controller} cgroup controller is missing, so its limits would be ignored",
                "Enable it in the kernel or, for a rootless engine, delegate it to the user.",
            )


def check_toolbox(config: Config) -> Iterator[Finding]:
    """Tests the toolbox, the busybox that the cell puts into each container."""
    if config.backend != "docker":
        yield _unused(config)
        return
    image = config.toolbox_image
    must_pull = f"{image} is not in the engine, and the cell cannot start unless it can pull it"
    try:
        tested = with_engine(lambda engine, threads: _self_test(engine, threads, image))
    except BackendUnavailableError:
        yield NO_ENGINE
        return
    except UnusableToolboxError as error:
        if not error.candidate.stands_in:
            raise CheckFailedError(error.problem, f"{error.remedy}.") from error
        yield Finding("warn", f"{must_pull}: {error.problem}", f"Run `docker pull {image}`.")
        return
    except BackendError as error:
        fix = "Correct toolbox_image if that is the cause; else see that `docker run --init` works."
        raise CheckFailedError(f"the self-test could not run: {error}", fix) from error
    if tested:
        standing_in = f", and stands in if {image} cannot be pulled" if tested.stands_in else ""
        yield Finding("ok", f"{tested.origin} passes the self-test{standing_in}")
    else:
        yield Finding(
            "warn",
            must_pull,
            f"Run `docker pull {image}`, or install a static busybox (busybox-static).",
        )


def check_pull_policy(config: Config) -> Iterator[Finding]:
    if config.backend != "docker":
        yield _unused(config)
    elif not config.bbs_address:
        yield EMBEDDED
    elif config.image_pull_policy == "always" or "docker" not in config.providers:
        yield Finding("ok", "each container's image is asked of its registry, with its own login")
    else:
        yield Finding(
            "warn",
            'image_pull_policy is "missing": any app may run a private image that this engine '
            "has, and a restage may run a tag's old code",
            'Set image_pull_policy to "always".',
        )


def check_stacks(config: Config) -> Iterator[Finding]:
    """Checks that each stack, a named root file system, has its archive or its image."""
    if config.backend != "docker":
        yield _unused(config)
        return
    for stack, source in config.stacks.items():
        if source == BUILTIN_STACK:
            yield Finding("ok", f"{stack} is built from the toolbox")
        elif is_tar(source):
            yield _tar_stack(stack, Path(source))
        else:
            yield _image_stack(stack, source)


def _tar_stack(stack: str, path: Path) -> Finding:
    try:
        with path.open("rb") as file:
            # The engine reads zstd, and tarfile does so only from Python 3.14.
            if file.peek().startswith(_ZSTD_MAGIC) or tarfile.is_tarfile(file):
                return Finding("ok", f"{stack} is the archive {path}")
        problem = f"{path} is not a tar archive"
    except OSError as error:
        problem = f"cannot read {path}: {error.strerror}"
    fix = f'In preloaded_root_fs, write "{stack}:PATH" of a rootfs tar, or "{stack}:IMAGE".'
    return Finding("fail", f"{stack}: {problem}", fix)


def _image_stack(stack: str, image: str) -> Finding:
    try:
        if _has_image(image):
            return Finding("ok", f"{stack} is the image {image}")
    except BackendUnavailableError:
        return Finding("skip", f"{stack} {NO_ENGINE.detail}")
    except BackendError as error:
        return Finding("fail", f"{stack}: {error}", "Correct it in preloaded_root_fs.")
    return Finding(
        "warn",
        f"{stack}: {image} is not in the engine, and the cell cannot start unless it can pull it",
        f"Run `docker pull {image}`.",
    )


def _unused(config: Config) -> Finding:
    return Finding("skip", f"not used by the {config.backend} backend")


async def _describe(engine: Engine, _threads: Threads) -> tuple[str, Json]:
    return "Podman" if engine.is_podman else "Docker", await engine.get("/info")


async def _self_test(engine: Engine, threads: Threads, image: str) -> Candidate | None:
    inventory = Inventory(engine, Owner("doctor", str(uuid.uuid4())), silent_logger())
    try:
        images = _images(engine, threads)
        return await BuiltinStack(engine, threads, images, inventory, image).examine()
    finally:
        await inventory.close()


def _has_image(reference: str) -> bool:
    platform = default_platform()
    return bool(
        with_engine(lambda engine, threads: _images(engine, threads).find(reference, platform))
    )


def _images(engine: Engine, threads: Threads) -> Images:
    return Images(engine, threads, silent_logger())


def with_engine(call: Callable[[Engine, Threads], Awaitable[T]]) -> T:
    """Connects to the engine and runs `call`, in an event loop of its own."""

    async def run() -> T:
        threads = Threads()
        engine = Engine(None, threads)
        try:
            await engine.ping(_PING_TIMEOUT_S)
            return await call(engine, threads)
        finally:
            await threads.close()

    return asyncio.run(run())
