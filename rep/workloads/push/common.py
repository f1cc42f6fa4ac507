"""What an app's staging task, LRPs and tasks have in common."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rep.model.actions import Action, DownloadAction, EnvironmentVariable, File
from rep.model.api import BLOB_URL
from rep.model.apps import APP_PROPERTY, LIFECYCLE_DIR
from rep.model.definitions import CachedDependency, MetricTagValue, Network
from rep.workloads.push.app import App, guid_for

USER = "vcap"
HOME = "/home/vcap"
OPEN_FILES = 16_384

_MAX_PIDS = 1024
_ORGANIZATION = _SPACE = "local"
_PUBLIC_NETWORKS = (
    "0.0.0.0-9.255.255.255",
    "11.0.0.0-169.253.255.255",
    "169.255.0.0-172.15.255.255",
    "172.32.0.0-192.167.255.255",
    "192.169.0.0-255.255.255.255",
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Setting:
    """What the cluster contributes to one app's definitions."""

    api_url: str
    rootfs: str
    secrets: tuple[File, ...]
    lifecycle_blob: str = ""
    """Holds the builder and the launcher. A Docker app has none."""


def shared_fields(app: App, setting: Setting) -> dict[str, Any]:
    """The fields that are the same in all of an app's definitions."""
    space = _space()
    tags = {"source_id": app.guid, "app_id": app.guid, "app_name": app.title, **space}
    units = (f"organization:{space['organization_id']}", f"space:{space['space_id']}")
    lifecycle = setting.lifecycle_blob
    return {
        "rootfs": setting.rootfs,
        "image_username": app.docker.username if app.docker else "",
        "image_password": app.docker.password if app.docker else "",
        "env": variables(app.env if app.docker else {"LANG": "en_US.UTF-8", **app.env}),
        "volume_mounted_files": setting.secrets,
        "cached_dependencies": (mounted(lifecycle, LIFECYCLE_DIR),) if lifecycle else (),
        "max_pids": _MAX_PIDS,
        "egress_rules": _security_groups(),
        "log_guid": app.guid,
        "metric_tags": {name: MetricTagValue(static=value) for name, value in tags.items()},
        "network": Network({APP_PROPERTY: app.name}),
        "certificate_properties": {"organizational_unit": [*units, f"app:{app.guid}"]},
        "trusted_system_certificates_path": "/etc/cf-system-certificates",
    }


def vcap_application(
    app: App, setting: Setting, *, version: str, memory_mb: int, disk_mb: int
) -> dict[str, Any]:
    return {
        "cf_api": setting.api_url,
        "limits": {"fds": OPEN_FILES, "mem": memory_mb, "disk": disk_mb},
        "application_id": app.guid,
        **dict.fromkeys(("application_name", "name"), app.title),
        **dict.fromkeys(("application_uris", "uris"), app.routes),
        **dict.fromkeys(("application_version", "version"), version),
        **_space(),
    }


def cpu_weight(memory_mb: int) -> int:
    """Cloud Foundry gives CPU in proportion to memory, from 128 MB to 8 GB."""
    return 100 * min(max(memory_mb, 128), 8192) // 8192


def variables(values: Mapping[str, str]) -> tuple[EnvironmentVariable, ...]:
    return tuple(EnvironmentVariable(name, value) for name, value in values.items())


def mounted(blob: str, to: str, *, name: str = "") -> CachedDependency:
    """Mounts a blob that is named by its content, read-only."""
    return CachedDependency(name=name, from_=BLOB_URL + blob, to=to, cache_key=blob)


def download(blob: str, to: str, *, artifact: str, cached: bool = False) -> Action:
    key = blob if cached else ""
    return Action(
        download=DownloadAction(
            artifact=artifact, from_=BLOB_URL + blob, to=to, cache_key=key, user=USER
        )
    )


def _security_groups() -> tuple[dict[str, Any], ...]:
    """The rules of cf-deployment's default groups, `public_networks` and `dns`."""
    dns = {"destinations": ["0.0.0.0/0"], "ports": [53]}
    return (
        {"protocol": "all", "destinations": list(_PUBLIC_NETWORKS)},
        {"protocol": "tcp", **dns},
        {"protocol": "udp", **dns},
    )


def _space() -> dict[str, str]:
    return {
        "organization_id": guid_for("organization"),
        "organization_name": _ORGANIZATION,
        "space_id": guid_for("space"),
        "space_name": _SPACE,
    }
