"""What to run: task definitions and desired LRPs, in cfdot's JSON."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field
from msgspec.structs import asdict, replace

from rep.model.actions import Action, EnvironmentVariable, File
from rep.model.gojson import Int32, Int64, OmitEmpty, UInt32

Opaque = dict[str, Any]
"""JSON that is served back as it was given. `rep.model.attachments` has its types."""

ROLLING, RECREATE = 0, 1
"""An LRP's `update_strategy`: whether an evacuating instance may overlap with its replacement."""

_Milliseconds = Annotated[int, Meta(ge=0, le=2**63 - 1)]


class CachedDependency(Struct, frozen=True, kw_only=True):
    """An archive that a cell downloads once, and mounts in each container that names it."""

    name: str = ""
    from_: str = field(name="from", default="")
    to: str = ""
    cache_key: str = ""
    log_source: str = ""
    checksum_algorithm: OmitEmpty[str] = ""
    checksum_value: OmitEmpty[str] = ""


class ImageLayer(Struct, frozen=True, kw_only=True):
    """An archive that is added to the root filesystem: shared, or this container's own."""

    name: OmitEmpty[str] = ""
    url: str = ""
    destination_path: str = ""
    layer_type: Literal["", "SHARED", "EXCLUSIVE"] = ""
    media_type: Literal["", "TGZ", "TAR", "ZIP"] = ""
    digest_algorithm: OmitEmpty[Literal["", "SHA256", "SHA512"]] = ""
    digest_value: OmitEmpty[str] = ""


class Sidecar(Struct, frozen=True, kw_only=True):
    """An action that runs beside an LRP's main one, in the same container."""

    action: OmitEmpty[Action | None] = None
    disk_mb: Int32 = 0
    memory_mb: Int32 = 0


class TCPCheck(Struct, frozen=True, kw_only=True):
    """A health check that passes if the port accepts a connection."""

    port: UInt32 = 0
    connect_timeout_ms: OmitEmpty[_Milliseconds] = 0
    interval_ms: OmitEmpty[_Milliseconds] = 0


class HTTPCheck(Struct, frozen=True, kw_only=True):
    """A health check that passes if a GET of the path gives status 200."""

    port: UInt32 = 0
    request_timeout_ms: OmitEmpty[_Milliseconds] = 0
    path: str = ""
    interval_ms: OmitEmpty[_Milliseconds] = 0


class Check(Struct, frozen=True, kw_only=True):
    """One health check. Set exactly one of the two kinds."""

    tcp_check: OmitEmpty[TCPCheck | None] = None
    http_check: OmitEmpty[HTTPCheck | None] = None


class CheckDefinition(Struct, frozen=True, kw_only=True):
    """An LRP's checks: `checks` say if it is alive, `readiness_checks` if it may get traffic."""

    checks: OmitEmpty[tuple[Check, ...]] = ()
    log_source: str = ""
    readiness_checks: OmitEmpty[tuple[Check, ...]] = ()


class MetricTagValue(Struct, frozen=True, kw_only=True):
    """A tag's value: either fixed text, or the instance's index or guid."""

    static: OmitEmpty[str] = ""
    dynamic: OmitEmpty[Literal["", "INDEX", "INSTANCE_GUID"]] = ""


class LogRateLimit(Struct, frozen=True):
    """The most output that a container may write. -1 means no limit."""

    bytes_per_second: OmitEmpty[Int64] = 0


class Network(Struct, frozen=True):
    """Free-form properties of the container's network. Placement rules are kept here too."""

    properties: OmitEmpty[dict[str, str]] = {}


class ModificationTag(Struct, frozen=True, gc=False):
    """A record's version: `epoch` is set when it is created, and `index` rises at each change."""

    epoch: str = ""
    index: UInt32 = 0


class TaskDefinition(Struct, frozen=True, kw_only=True):
    """What a task runs, and the container that it needs."""

    rootfs: str = ""
    env: OmitEmpty[tuple[EnvironmentVariable, ...]] = ()
    action: OmitEmpty[Action | None] = None
    disk_mb: Int32 = 0
    memory_mb: Int32 = 0
    cpu_weight: UInt32 = 0
    privileged: bool = False
    log_source: str = ""
    log_guid: str = ""
    metrics_guid: str = ""
    result_file: str = ""
    completion_callback_url: OmitEmpty[str] = ""
    annotation: OmitEmpty[str] = ""
    egress_rules: OmitEmpty[tuple[Opaque, ...]] = ()
    cached_dependencies: OmitEmpty[tuple[CachedDependency, ...]] = ()
    legacy_download_user: OmitEmpty[str] = ""
    trusted_system_certificates_path: OmitEmpty[str] = ""
    volume_mounts: OmitEmpty[tuple[Opaque, ...]] = ()
    network: OmitEmpty[Network | None] = None
    placement_tags: OmitEmpty[tuple[str, ...]] = ()
    max_pids: Int32 = 0
    certificate_properties: OmitEmpty[Opaque | None] = None
    image_username: str = ""
    image_password: str = ""
    image_layers: OmitEmpty[tuple[ImageLayer, ...]] = ()
    log_rate_limit: OmitEmpty[LogRateLimit | None] = None
    metric_tags: OmitEmpty[dict[str, MetricTagValue]] = {}
    volume_mounted_files: OmitEmpty[tuple[File, ...]] = ()


class DesiredLRP(Struct, frozen=True, kw_only=True, weakref=True):
    """A long-running process: what it runs, and how many instances to keep running."""

    process_guid: str = ""
    domain: str = ""
    rootfs: str = ""
    instances: Int32 = 0
    env: tuple[EnvironmentVariable, ...] | None = None
    setup: OmitEmpty[Action | None] = None
    action: OmitEmpty[Action | None] = None
    start_timeout_ms: Int64 = 0
    deprecated_timeout_ns: OmitEmpty[UInt32] = 0
    monitor: OmitEmpty[Action | None] = None
    disk_mb: Int32 = 0
    memory_mb: Int32 = 0
    cpu_weight: UInt32 = 0
    privileged: bool = False
    ports: OmitEmpty[tuple[UInt32, ...]] = ()
    routes: dict[str, Any] = {}
    log_source: str = ""
    log_guid: str = ""
    metrics_guid: str = ""
    annotation: str = ""
    egress_rules: OmitEmpty[tuple[Opaque, ...]] = ()
    modification_tag: OmitEmpty[ModificationTag | None] = None
    cached_dependencies: OmitEmpty[tuple[CachedDependency, ...]] = ()
    legacy_download_user: OmitEmpty[str] = ""
    trusted_system_certificates_path: OmitEmpty[str] = ""
    volume_mounts: OmitEmpty[tuple[Opaque, ...]] = ()
    network: OmitEmpty[Network | None] = None
    placement_tags: OmitEmpty[tuple[str, ...]] = ()
    max_pids: Int32 = 0
    certificate_properties: OmitEmpty[Opaque | None] = None
    image_username: OmitEmpty[str] = ""
    image_password: OmitEmpty[str] = ""
    check_definition: OmitEmpty[CheckDefinition | None] = None
    image_layers: OmitEmpty[tuple[ImageLayer, ...]] = ()
    metric_tags: OmitEmpty[dict[str, MetricTagValue]] = {}
    sidecars: OmitEmpty[tuple[Sidecar, ...]] = ()
    log_rate_limit: OmitEmpty[LogRateLimit | None] = None
    volume_mounted_files: OmitEmpty[tuple[File, ...]] = ()
    update_strategy: OmitEmpty[Int32] = ROLLING


class DesiredLRPUpdate(Struct, frozen=True, kw_only=True):
    """A change to an LRP that restarts no instance. A field that is left out stays as it is."""

    instances: OmitEmpty[Int32 | None] = None
    routes: OmitEmpty[dict[str, Any] | None] = None
    annotation: OmitEmpty[str | None] = None
    metric_tags: OmitEmpty[dict[str, MetricTagValue] | None] = None
    image_username: OmitEmpty[str | None] = None
    image_password: OmitEmpty[str | None] = None

    def applied_to(self, desired: DesiredLRP) -> DesiredLRP:
        changes = {name: value for name, value in asdict(self).items() if value is not None}
        return replace(desired, **changes)


Definition = TaskDefinition | DesiredLRP
