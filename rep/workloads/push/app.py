"""An app as its manifest and flags describe it, with Cloud Foundry's defaults filled in."""

import re
import uuid
from dataclasses import dataclass, field
from pathlib import Path

WEB = "web"
DEFAULT_STACK = "cflinuxfs4"
STACK_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}")

_NAMESPACE = uuid.UUID("5d1b7a0e-6a52-4f0c-9a3e-1c6f0b8d2e47")


@dataclass(frozen=True, slots=True, kw_only=True)
class Check:
    """A health check or a readiness check. A time of 0 leaves it to the cell."""

    type: str = "process"
    """`port`, `http`, or `process` for no check."""
    endpoint: str = "/"
    timeout_s: int = 0
    interval_s: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class Process:
    """How one process type is run."""

    type: str
    command: str = ""
    """Empty for the one that staging finds."""
    instances: int | None = None
    """None keeps the number that is running."""
    memory_mb: int = 1024
    disk_mb: int = 1024
    log_bytes_per_second: int = -1
    start_timeout_s: int = 60
    health: Check = Check()
    readiness: Check = Check()
    user: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Sidecar:
    """A command that runs beside those of some process types, in their containers."""

    name: str
    command: str
    process_types: tuple[str, ...]
    memory_mb: int = 0


@dataclass(frozen=True, slots=True)
class Binding:
    """Names a service whose credentials the app gets."""

    name: str
    binding_name: str = ""


@dataclass(frozen=True, slots=True)
class Docker:
    """The image of a Docker app, as a rootfs URL, and the login for its registry."""

    rootfs: str
    username: str = ""
    password: str = field(default="", repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class App:
    title: str
    """The name as it was written, which is what the app itself is told."""
    name: str
    """The same in the alphabet of guids. It is the `web` LRP's, and what commands take."""
    origin: str
    """What errors call the manifest. Empty if there is none."""
    path: Path
    buildpacks: tuple[str | Path, ...] = ()
    """Names, URLs and local paths. With none, staging detects one."""
    stack: str = DEFAULT_STACK
    docker: Docker | None = None
    env: dict[str, str] = field(default_factory=dict)
    routes: tuple[str, ...] = ()
    """Each is `host` or `host/path`."""
    services: tuple[Binding, ...] = ()
    processes: dict[str, Process] = field(default_factory=dict)
    """Those that the manifest describes, by type. It always has `web`."""
    sidecars: tuple[Sidecar, ...] = ()
    given: frozenset[str] = frozenset()
    """Of the attributes in `kept_flags.LETTERS`, those that the manifest or a flag has given."""
    flags: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The values of those that only a flag has given, to keep for the next push."""

    @property
    def guid(self) -> str:
        return guid_for("app", self.name)

    def workload_name(self, process_type: str) -> str:
        """The guid of the LRP that runs a process type."""
        return self.name if process_type == WEB else f"{self.name}--{process_type}"


def guid_for(*names: str) -> str:
    """A UUID that is always the same for these names, so that nothing has to store it."""
    return str(uuid.uuid5(_NAMESPACE, "\0".join(names)))
