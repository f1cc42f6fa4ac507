"""Gets the engine the images that workloads need: builds them, and for `--pull` refreshes them.

The `docker` command builds, in the caller's process. Only it speaks all of BuildKit, and so the
agent, which any local user can reach, never reads a context or a registry login for a caller.
"""

import dataclasses
import hashlib
import os
import subprocess
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

from msgspec.structs import replace

from rep.base.errors import RepError
from rep.cli.cluster_resolver import ClusterResolver
from rep.cli.status import Status
from rep.cli.terminal import hint
from rep.model.api import ImageRequest
from rep.model.rootfs import BUILT_IMAGES, DockerImage, parse_platform, parse_rootfs
from rep.web.client import Client
from rep.workloads.builds import Recipe, recipe_of
from rep.workloads.definition import definition_of
from rep.workloads.errors import BadKeyError, blaming
from rep.workloads.notations import image_url
from rep.workloads.resolver import OfflineResolver
from rep.workloads.workload import Workload, located

_STDERR = 2
_ANSWER_S = 60


class Builder:
    """Builds images on a cluster's engine. It does not repeat a build that is in `done`."""

    def __init__(self, client: Client, status: Status) -> None:
        self._client = client
        self._resolver = ClusterResolver(client, status)
        self.done: dict[Recipe, set[str]] = {}
        """Each recipe that has been built, with the names that its image was given."""

    def prepare(self, workloads: list[Workload], *, pull: bool = False) -> list[Workload]:
        """Builds what checked workloads ask for, and returns them with their `image` set."""
        named = [self._with_image(each) for each in workloads]
        builds: dict[Recipe, list[Workload]] = {}
        for workload in named:
            if recipe := recipe_of(workload):
                builds.setdefault(recipe, []).append(workload)
        built = _names_built(builds)
        if pull:
            self._refresh(named, but=built)
        for recipe, users in builds.items():
            with located(users[0].origin), blaming("build"):
                self._build(recipe, users, pull=pull)
        return named

    def _with_image(self, workload: Workload) -> Workload:
        """Names the image that a workload builds. No other cluster on the engine has that name."""
        if workload.short.build is None or workload.short.image:
            return workload
        owner = f"{self._resolver.info.state_dir}\0{workload.name}"
        digest = hashlib.sha256(owner.encode()).hexdigest()
        image = f"{BUILT_IMAGES}:{workload.name.lstrip('-')[:100] or '_'}-{digest[:8]}"
        return dataclasses.replace(workload, short=replace(workload.short, image=image))

    def _refresh(self, workloads: list[Workload], *, but: set[str]) -> None:
        """Pulls each image again, unless it is built here or named by its digest."""
        seen = set()
        for workload in workloads:
            definition = definition_of(workload, OfflineResolver())
            image = parse_rootfs(definition.rootfs, default_stack="")
            if not isinstance(image, DockerImage) or image in seen:
                continue
            seen.add(image)
            if image.reference not in but and "@" not in image.reference:
                with located(workload.origin), blaming("image"):
                    login = definition.image_username, definition.image_password
                    self._resolver.image(definition.rootfs, *login, refresh=True)

    def _build(self, recipe: Recipe, users: list[Workload], *, pull: bool) -> None:
        tags = set(map(_reference, users))
        if tags <= self.done.get(recipe, set()):
            return
        *others, last = (each.name for each in users)
        names = f"{', '.join(others)} and {last}" if others else last
        match self._resolver.info.backend:
            case "process":
                raise ValueError(
                    "this cluster runs host processes, and builds no images; "
                    "start Docker and then `rep up --backend docker`"
                )
            case "sim":
                hint(f"{names}: not built, as the sim backend runs no image.")
                return
        command, environ = self._command
        options = [
            f"--file={recipe.dockerfile}",
            *(f"--tag={tag}" for tag in sorted(tags)),
            *(f"--build-arg={arg}" for arg in recipe.args),
            *([f"--target={recipe.target}"] if recipe.target else []),
            *([f"--platform={parse_platform(recipe.platform)}"] if recipe.platform else []),
            *(["--pull"] if pull else []),
        ]
        hint(f"Building {names} in {recipe.context}")
        # The builder draws its own progress, and quotes the step that fails.
        ended = subprocess.run(
            [*command, *options, recipe.context],
            env=environ,
            stdin=subprocess.DEVNULL,
            stdout=_STDERR,
        )
        if ended.returncode:
            raise ValueError(f"failed for {names}, as shown above. Nothing was applied.")
        self._check_arrival(users[0], environ)
        self.done[recipe] = tags

    def _check_arrival(self, workload: Workload, environ: dict[str, str]) -> None:
        """Makes sure that the cluster sees what was built, and not an older image of that name."""
        tag = _reference(workload)
        made = _docker(environ, "image", "inspect", "--format={{.Id}}", tag).stdout.strip()
        rootfs = definition_of(workload, OfflineResolver()).rootfs
        try:
            seen = self._resolver.pull(ImageRequest(rootfs=rootfs)).id
        except ValueError:
            seen = None
        if not seen or seen.removeprefix("sha256:") != made.removeprefix("sha256:"):
            raise ValueError(
                f"the cluster does not use the {tag} that was built. DOCKER_HOST must lead to its "
                f"engine, {self._resolver.info.engine}, and its image_pull_policy cannot be always."
            )

    @cached_property
    def _command(self) -> tuple[list[str], dict[str, str]]:
        """How to build with the best builder that the `docker` command has, and its environment."""
        # An attestation holds the time, so it would give an unchanged image a new id.
        defaults = {"DOCKER_BUILDKIT": "1", "BUILDX_NO_DEFAULT_ATTESTATIONS": "1"}
        environ = defaults | {"DOCKER_CLI_HINTS": "false", **os.environ}
        if engine := self._local_engine():
            environ["DOCKER_HOST"] = engine
            environ.pop("DOCKER_CONTEXT", None)
        if "Podman" in _docker(environ, "version").stdout:
            # It has no BuildKit, but reads that syntax in an ordinary build.
            environ["DOCKER_BUILDKIT"] = os.environ.get("DOCKER_BUILDKIT", "0")
        usage = _docker(environ, "build", "--help")
        if usage.returncode:
            hint("docker lacks its buildx plug-in, so a Dockerfile cannot use BuildKit's syntax.")
            environ["DOCKER_BUILDKIT"] = "0"
        # A builder in a container of its own keeps the image unless it is told to hand it over.
        return ["docker", "build", *(["--load"] if "--load" in usage.stdout else [])], environ

    def _local_engine(self) -> str:
        """The cluster's engine, if it is a socket on this machine. Else the caller's must be it."""
        engine = self._resolver.info.engine
        is_here = urlsplit(self._client.url).hostname in ("127.0.0.1", "::1", "localhost")
        socket = engine.removeprefix("unix://")
        return engine if is_here and socket != engine and Path(socket).is_socket() else ""


def _names_built(builds: dict[Recipe, list[Workload]]) -> set[str]:
    """The names of the images to build. Refuses one that two builds would fight over."""
    recipes: dict[str, Recipe] = {}
    for recipe, users in builds.items():
        for workload in users:
            with located(workload.origin):
                if "@" in (name := _reference(workload)):
                    raise BadKeyError("image", "names what is built, so it cannot have a digest")
                if recipes.setdefault(name, recipe) != recipe:
                    raise BadKeyError("image", f"{name} names another build too; rename one")
    return set(recipes)


def _reference(workload: Workload) -> str:
    image = parse_rootfs(image_url(workload.short.image), default_stack="")
    assert isinstance(image, DockerImage)
    return image.reference


def _docker(environ: dict[str, str], *args: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            ["docker", *args], env=environ, capture_output=True, text=True, timeout=_ANSWER_S
        )
    except FileNotFoundError:
        raise ValueError("needs the `docker` command, which is not on your PATH") from None
    except subprocess.TimeoutExpired:
        raise RepError(f"`docker {args[0]}` gave no answer in {_ANSWER_S} s") from None
