"""Checks the container proxy's keys and directories, and runs Envoy as the cell would."""

from collections.abc import Callable, Iterator

from rep.backends.docker.engine import Engine
from rep.backends.docker.inventory import Inventory
from rep.backends.docker.libraries import find_libraries
from rep.backends.docker.threads import Threads
from rep.backends.protocol import Capability
from rep.doctor.finding import Finding
from rep.doctor.trials import try_directory, try_image
from rep.executor.identity.authority import Authority
from rep.executor.identity.protocol import IdentityError
from rep.executor.proxy import settings
from rep.model import proxy
from rep.model.config import Config


def check_proxy(config: Config) -> Iterator[Finding]:
    """Names every problem at once, as a stock cell's `rep.json` brings several."""
    if not config.enable_container_proxy:
        yield Finding("skip", "enable_container_proxy is off, so instances get no TLS ports")
        return
    until_then = f"Until then the cell starts, but {settings.loss_without(config)}."
    problems = [
        Finding("fail", problem, f"Correct that. {until_then}") for problem in _key_problems(config)
    ]
    key, directory = settings.files_directory(config)
    if directory and (
        found := try_directory(config, key, feature=settings.FEATURE, until_then=until_then)
    ):
        problems.append(found)
    yield from problems or [_try_envoy(config, until_then)]


def _key_problems(config: Config) -> Iterator[str]:
    checks: tuple[Callable[[Config], object], ...] = (
        settings.check_keys,
        settings.program_directory,
        settings.trusted_authorities,
        settings.glibc_image,
    )
    for check in checks:
        try:
            check(config)
        except settings.ProxyError as error:
            yield str(error)
    try:
        if config.instance_identity_cred_dir:
            Authority.load(config)
    except IdentityError:
        yield "enable_container_proxy needs instance identity, whose check fails"


def _try_envoy(config: Config, until_then: str) -> Finding:
    program = settings.program_directory(config) / proxy.PROGRAM
    image = settings.glibc_image(config)

    async def trial(engine: Engine, threads: Threads, inventory: Inventory, image_id: str) -> None:
        await find_libraries(engine, threads, inventory, program=program, image_id=image_id)

    fix = f"Set sidecar_root_fs_path to an image or a tar with glibc. {until_then}"
    return try_image(config, Capability.PROXY, image, trial, fix) or Finding(
        "ok", f"{program} runs with the libraries of {image}"
    )
