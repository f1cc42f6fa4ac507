"""The actions that a definition is built from, in cfdot's JSON."""

from __future__ import annotations

from msgspec import Struct, field
from msgspec.structs import astuple

from rep.model.gojson import Int64, OmitEmpty


class EnvironmentVariable(Struct, frozen=True):
    name: str = ""
    value: str = ""


class File(Struct, frozen=True):
    """A file that a definition brings with it, such as a service's credentials."""

    path: str = ""
    content: str = ""


class DownloadAction(Struct, frozen=True, kw_only=True):
    """Fetches an archive from a URL, and unpacks it in the container."""

    artifact: OmitEmpty[str] = ""
    from_: str = field(name="from", default="")
    to: str = ""
    cache_key: str = ""
    log_source: OmitEmpty[str] = ""
    user: str = ""
    checksum_algorithm: OmitEmpty[str] = ""
    checksum_value: OmitEmpty[str] = ""


class UploadAction(Struct, frozen=True, kw_only=True):
    """Sends a file of the container to a URL."""

    artifact: OmitEmpty[str] = ""
    from_: str = field(name="from", default="")
    to: str = ""
    log_source: OmitEmpty[str] = ""
    user: str = ""


class ResourceLimits(Struct, frozen=True, kw_only=True):
    """Limits on a run action: `nofile` is its most open files, and `nproc` is ignored."""

    nofile: OmitEmpty[Int64 | None] = None
    nproc: OmitEmpty[Int64 | None] = None


class RunAction(Struct, frozen=True, kw_only=True):
    """Runs a program in the container."""

    path: str = ""
    args: OmitEmpty[tuple[str, ...]] = ()
    dir: OmitEmpty[str] = ""
    env: OmitEmpty[tuple[EnvironmentVariable, ...]] = ()
    resource_limits: OmitEmpty[ResourceLimits | None] = None
    user: str = ""
    log_source: OmitEmpty[str] = ""
    suppress_log_output: bool = False
    volume_mounted_files: OmitEmpty[tuple[File, ...]] = ()
    """Has no effect, in Diego either."""


class TimeoutAction(Struct, frozen=True, kw_only=True):
    """Runs an action, and fails if it takes longer than `timeout_ms`."""

    action: OmitEmpty[Action | None] = None
    deprecated_timeout_ns: OmitEmpty[Int64] = field(name="timeout", default=0)
    log_source: OmitEmpty[str] = ""
    timeout_ms: Int64 = 0


class EmitProgressAction(Struct, frozen=True, kw_only=True):
    """Runs an action, and writes a message to the output when it starts and when it ends."""

    action: OmitEmpty[Action | None] = None
    start_message: str = ""
    success_message: str = ""
    failure_message_prefix: str = ""
    log_source: OmitEmpty[str] = ""


class TryAction(Struct, frozen=True, kw_only=True):
    """Runs an action, and ignores its failure."""

    action: OmitEmpty[Action | None] = None
    log_source: OmitEmpty[str] = ""


class ActionList(Struct, frozen=True, kw_only=True):
    """The fields of the actions that hold several others."""

    actions: OmitEmpty[tuple[Action, ...]] = ()
    log_source: OmitEmpty[str] = ""


class ParallelAction(ActionList, frozen=True):
    """Runs actions at the same time, and waits for all of them."""


class SerialAction(ActionList, frozen=True):
    """Runs actions one after another, until one fails."""


class CodependentAction(ActionList, frozen=True):
    """Runs actions at the same time, and stops the others as soon as one ends."""


WrapperAction = TimeoutAction | EmitProgressAction | TryAction
AnyAction = (
    DownloadAction
    | UploadAction
    | RunAction
    | WrapperAction
    | ParallelAction
    | SerialAction
    | CodependentAction
)


class Action(Struct, frozen=True, kw_only=True):
    """One step of a definition. Set exactly one key, which says what kind of step it is."""

    download: OmitEmpty[DownloadAction | None] = None
    upload: OmitEmpty[UploadAction | None] = None
    run: OmitEmpty[RunAction | None] = None
    timeout: OmitEmpty[TimeoutAction | None] = None
    emit_progress: OmitEmpty[EmitProgressAction | None] = None
    try_: OmitEmpty[TryAction | None] = field(name="try", default=None)
    parallel: OmitEmpty[ParallelAction | None] = None
    serial: OmitEmpty[SerialAction | None] = None
    codependent: OmitEmpty[CodependentAction | None] = None

    def members(self) -> dict[str, AnyAction]:
        """Returns the actions that are set, by key. Of several, Diego runs the first."""
        found = zip(self.__struct_encode_fields__, astuple(self), strict=True)
        return {key: action for key, action in found if action is not None}
