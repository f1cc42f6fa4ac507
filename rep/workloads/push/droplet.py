"""Reads what the builder reported: a droplet's process types, or which script failed."""

import base64
import gzip
import json
import re
import tarfile
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import msgspec
import yaml
from msgspec import Struct

from rep.base.errors import RepError
from rep.model.apps import Release
from rep.workloads.push.app import WEB, Sidecar
from rep.workloads.push.manifest import PROCESS_TYPE
from rep.workloads.push.staging import Buildpack

T = TypeVar("T")

DETECTION_FAILED = 222
"""The builder's exit status if no buildpack claims the app."""

# Cloud Foundry's YAML parser takes a tab after a key or at a line's end, and ours does not.
_TABS = re.compile(rb"(^[\w-]+:)[ \t]+|(?<![ \t])[ \t]+(?=\r?$)", re.MULTILINE)
_STATUS_HINTS = {
    "126": "; it must be executable",
    "127": "; it, or a command in it, was not found. Are its line ends those of Windows?",
}


class StagingError(RepError):
    """Staging has failed. The message says which part of it."""


class Droplet(Struct, frozen=True, kw_only=True):
    """What staging found out about an app."""

    blob: str = ""
    inputs: str = ""
    """A digest of all that went into staging. While it stays the same, so does the droplet."""
    buildpacks: tuple[str, ...] = ()
    """The name and the version of each, as it tells them."""
    detected_buildpack: str = ""
    commands: dict[str, str] = {}
    """By process type."""
    sidecars: tuple[Sidecar, ...] = ()
    config: dict[str, str] | None = None
    """What `staging_info.yml` keeps of the last buildpack's `config`, if that has one."""

    @property
    def entrypoint_prefix(self) -> str:
        """What runs a start command, in place of `bash -c`."""
        return (self.config or {}).get("entrypoint_prefix", "")


class StagedRelease(Release, frozen=True, kw_only=True):
    """A release, with what the next push needs to know of it."""

    droplet: Droplet | None = None
    stack: str = ""
    stack_image: str = ""
    """What `--stack-image` gave for `stack`."""
    flags: dict[str, tuple[str, ...]] = msgspec.field(default_factory=dict)
    """The app's `flags`."""


class _Entrypoint(Struct, omit_defaults=True):
    entrypoint_prefix: str = ""


class _Config(Struct):
    name: str = ""
    version: str = ""
    config: _Entrypoint | None = None


class _Release(Struct):
    default_process_types: dict[str, str] = {}


class _Platform(Struct):
    sidecar_for: tuple[str, ...] = ()


class _Limits(Struct):
    memory: int = 0


class _Launched(Struct):
    type: str
    command: str = ""
    platforms: dict[str, _Platform] = {}
    limits: _Limits = msgspec.field(default_factory=_Limits)

    @property
    def sidecar_for(self) -> tuple[str, ...]:
        return self.platforms.get("cloudfoundry", _Platform()).sidecar_for


class _Launch(Struct):
    processes: tuple[_Launched, ...] = ()


class Report:
    """The result of a staging task, as `lifecycle/builder.sh` writes it."""

    def __init__(self, result: str, buildpacks: Sequence[Buildpack]) -> None:
        lines = (line.partition(" ") for line in result.splitlines())
        try:
            self._files = {name: base64.b64decode(value) for name, _, value in lines}
        except ValueError:
            raise StagingError("a buildpack has overwritten /tmp/result") from None
        if procfile := self._files.get("procfile"):
            self._files["procfile"] = _TABS.sub(rb"\1 ", procfile)
        self._names = {each.key: each.name for each in buildpacks}
        self._used = [self._names.get(key, key) for key in self._text("keys").split()]

    @property
    def failure(self) -> str:
        """Which script of which buildpack failed, or "" if none did."""
        if len(words := self._text("failed").split()) != 3:
            return ""
        key, script, status = words
        name = self._names.get(key, key)
        if status != "missing":
            hint = _STATUS_HINTS.get(status, "")
            return f"bin/{script} of {name} exited with status {status}{hint}"
        if script == "supply":
            return f"{name} has no bin/supply, so it can only be the last buildpack"
        return f"{name} has no bin/{script}" + (", nor bin/finalize" if script == "compile" else "")

    def droplet(self) -> Droplet:
        """Raises `StagingError` if a buildpack, or the Procfile, wrote something invalid."""
        configs = [self._config(i) for i in range(len(self._used))]
        if not configs:
            raise StagingError("the builder reported nothing")
        configs[-1].name = configs[-1].name or self._text("detect").strip()
        processes = {each.type: each for each in self._processes()}.values()
        commands = {each.type: each.command for each in processes if not each.sidecar_for}
        if bad := [name for name in commands if not PROCESS_TYPE.fullmatch(name)]:
            why = 'must be up to 63 letters, digits, "-" or "_"'
            raise StagingError(f'the process type "{bad[0][:100]}" {why}')
        return Droplet(
            buildpacks=tuple(
                f"{config.name or name} {config.version}".strip()[:200]
                for name, config in zip(self._used, configs, strict=True)
            ),
            detected_buildpack=configs[-1].name,
            commands=commands,
            sidecars=tuple(
                Sidecar(
                    name=each.type,
                    command=each.command,
                    process_types=each.sidecar_for,
                    memory_mb=max(0, each.limits.memory),
                )
                for each in processes
                if each.sidecar_for
            ),
            config=msgspec.to_builtins(configs[-1].config),
        )

    def _processes(self) -> Iterator[_Launched]:
        """Every process that was declared. A later one replaces its namesake."""
        for i, name in enumerate(self._used):
            yield from self._read(f"launch.{i}", _Launch, f"launch.yml of {name}").processes
        release = self._read("release", _Release, f"the output of bin/release of {self._used[-1]}")
        procfile = self._read("procfile", dict[str, str], "Procfile")
        for process_type, command in (release.default_process_types | procfile).items():
            yield _Launched(process_type, command)

    def _config(self, index: int) -> _Config:
        try:
            return self._read(f"config.{index}", _Config, "")
        except StagingError:  # Cloud Foundry ignores a bad one too.
            return _Config()

    def _read(self, name: str, into: type[T], shown: str) -> T:
        try:
            # This loader keeps every value as text, so a version 1.10 keeps its zero.
            document = yaml.load(self._files.get(name, b""), _TextLoader)
            return msgspec.convert(document or {}, into, strict=False)
        except yaml.MarkedYAMLError as error:
            where = f", at line {error.problem_mark.line + 1}" if error.problem_mark else ""
            why = f'is not valid YAML{where}; quote a command that holds ": " or starts with a sign'
        except (yaml.YAMLError, RecursionError):
            why = "is not valid YAML"
        except msgspec.ValidationError as error:
            why = f"is wrong: {error}"
            if name == "procfile":
                why = 'must have lines such as "web: ./start"'
        raise StagingError(f"{shown} {why}")

    def _text(self, name: str) -> str:
        return self._files.get(name, b"").decode(errors="replace")


class _TextLoader(yaml.BaseLoader):
    """Leaves out a key whose value is null."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        found = super().construct_mapping(node, deep)
        return {key: value for key, value in found.items() if value not in ("", "~", "null")}


def staging_info(droplet: Droplet) -> bytes:
    """The start of a .tgz that holds `staging_info.yml`, to put in front of the builder's droplet.

    Only now is the file's content known. gzip and tar both allow this, so nothing is packed again.
    """
    info: dict[str, Any] = {
        "detected_buildpack": droplet.detected_buildpack,
        "start_command": droplet.commands.get(WEB, ""),
    }
    if droplet.config is not None:
        info["config"] = droplet.config
    content = json.dumps(info, separators=(",", ":")).encode() + b"\n"
    header = tarfile.TarInfo("./staging_info.yml")
    header.size = len(content)
    padding = bytes(-len(content) % tarfile.BLOCKSIZE)
    return gzip.compress(header.tobuf() + content + padding, mtime=0)
