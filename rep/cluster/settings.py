"""Reads the configuration of `rep up`, and fills in the defaults that depend on other things."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

from msgspec.structs import replace

from rep.agent.state_dir import STORE_NAME
from rep.cluster.snapshot.fleet import load_snapshot
from rep.config.settings import ConfigError, Origin, load_settings
from rep.model.cluster_config import BUILT_IN, ClusterConfig
from rep.model.config import Address, BackendName, Seconds
from rep.store.file import read_identity

QUIET_ABOVE_CELLS = 20

_OF_ONE_CELL = (
    "cell_id",
    "cell_index",
    "listen_addr",
    "listen_addr_securable",
    "disk_health_check_paths",
)
_OF_JOINING = ("bbs_address", "ca_cert_file", "cert_file", "key_file")
# The first times a vanished cell's expiry, and must be longer than the second.
_OF_PRESENCE = ("lock_ttl", "lock_retry_interval")


def load_cluster_config(
    path: Path | None,
    *,
    environ: Mapping[str, str],
    flags: Mapping[str, object],
    warn: Callable[[str], None],
    best_backend: Callable[[], BackendName],
) -> ClusterConfig:
    """Reads and checks the configuration. Raises `ConfigError`.

    `best_backend` is asked only if no setting names one, and no `state_dir` remembers one.
    """
    config, given = load_settings(
        ClusterConfig, path, environ=environ, flags=flags, warn=warn, in_use=_OF_PRESENCE
    )
    for key in _OF_JOINING:
        if getattr(config, key):
            raise ConfigError(
                f"{given[key].prefix}{key}: is for `rep serve`. `rep up` has a BBS of its own, "
                "and makes its own certificates with --tls"
            )
    if "cells" in given and config.cell_groups:
        raise ConfigError(f"{given['cells'].prefix}cells: cannot be used with cell_groups")
    if idle := [key for key in _OF_ONE_CELL if key in given]:
        warn(f"these keys have no effect under `rep up`: {', '.join(idle)}")
    if "placement" in given and config.auctioneer != BUILT_IN:
        warn("placement has no effect: the auctioneer is not the built-in one")
    if config.snapshot:
        config = _with_snapshot(config, given, warn)
    elif "backend" not in given:
        config = replace(config, backend=_stored_backend(config) or best_backend())
    if "log_level" not in given and config.cell_count > QUIET_ABOVE_CELLS:
        config = replace(config, log_level="error")
    if "unhealthy_monitoring_interval" not in given and config.backend != "sim":
        # Somebody is waiting, and each link of a `depends_on` chain would add Diego's 2 s.
        config = replace(config, unhealthy_monitoring_interval=Seconds(0.5))
    if "listen_tls" not in given:
        host, port = Address.parse(config.listen)
        config = replace(config, listen_tls=str(Address(host, port and (port + 1) % 2**16)))
    if plugin_dir := config.placement.plugin_dir:
        found = str((given["placement"].base / Path(plugin_dir).expanduser()).absolute())
        config = replace(config, placement=replace(config.placement, plugin_dir=found))
    return config


def _with_snapshot(
    config: ClusterConfig, given: Mapping[str, Origin], warn: Callable[[str], None]
) -> ClusterConfig:
    for key in ("cells", "cell_groups"):
        if key in given:
            raise ConfigError(f"{given[key].prefix}{key}: cannot be used with snapshot")
    if "backend" in given and config.backend != "sim":
        raise ConfigError(f"{given['snapshot'].prefix}snapshot: needs the sim backend")
    directory = given["snapshot"].base / os.path.expanduser(config.snapshot)  # noqa: PTH111
    return load_snapshot(replace(config, backend="sim"), directory, warn)


def _stored_backend(config: ClusterConfig) -> str:
    path = Path(config.state_dir, STORE_NAME).expanduser()
    return read_identity(path).backend if config.state_dir and os.access(path, os.F_OK) else ""
