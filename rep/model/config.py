"""The cell's settings: Diego's `rep.json` keys and a few of our own. Each has a default."""

import re
import shlex
from ipaddress import IPv4Address
from typing import Annotated, Any, Literal, NamedTuple, Self, cast
from urllib.parse import urlsplit

from msgspec import Meta, Struct

from rep.model.duration import parse_duration
from rep.model.gojson import Int32
from rep.model.guids import GUID_RULE, is_guid
from rep.model.loggregator import LoggregatorSettings
from rep.model.profile import Profile
from rep.model.rootfs import BUILTIN_STACK, DEFAULT_TOOLBOX
from rep.model.years import YEARS, Year

DRIVER_PATHS = "/var/vcap/data/voldrivers"

BackendName = Literal["docker", "process", "sim"]
PullPolicy = Literal["missing", "always"]
Positive = Annotated[int, Meta(gt=0, le=2**31 - 1)]
Count = Annotated[int, Meta(ge=0)]


class Pause(float):
    """A duration in seconds that may be zero. It is written as in Go: "1m30s"."""

    @classmethod
    def parse(cls, value: object) -> Self:
        if not isinstance(value, str):
            raise ValueError('must be a duration in quotes, such as "500ms", "10s" or "1m30s"')
        if (seconds := parse_duration(value)) < 0:
            raise ValueError("must not be negative")
        return cls(seconds)


class Seconds(Pause):
    """A duration in seconds that must be positive."""

    @classmethod
    def parse(cls, value: object) -> Self:
        if not (seconds := super().parse(value)):
            raise ValueError("must be positive")
        return seconds


class Address(NamedTuple):
    """A host and port to listen on or dial. An empty host means every interface."""

    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        host, colon, port = text.rpartition(":")
        if not (colon and port.isascii() and port.isdigit() and int(port) <= 65535):
            raise ValueError(f'"{text}" is not HOST:PORT, such as "127.0.0.1:1800"')
        return cls(host.strip("[]") or "0.0.0.0", int(port))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


_TLS = ("ca_cert_file", "cert_file", "key_file", "bbs_address")
_REQUIRED_WITH = (
    ("ca_cert_file", _TLS),
    ("cert_file", _TLS),
    ("key_file", _TLS),
    ("path_to_tls_cert", ("path_to_tls_key",)),
    ("path_to_tls_key", ("path_to_tls_cert",)),
    ("post_setup_user", ("post_setup_hook",)),
)
"""Pairs of a key, and the keys that cannot be set without it."""


class Config(Struct, frozen=True, kw_only=True):
    """One cell's settings. Our own keys come first, and then Diego's."""

    backend: BackendName = "docker"
    state_dir: str = ""
    max_containers: Positive = 249
    default_task: dict[str, Any] | None = None
    default_lrp: dict[str, Any] | None = None
    toolbox_image: str = DEFAULT_TOOLBOX
    image_pull_policy: PullPolicy = "missing"
    docker_timeout: Seconds = Seconds(60)
    keep_containers_on_exit: bool = False
    allow_privileged_containers: bool = False
    sidecar_exit_stops_instance: bool = False
    first_healthcheck_in_background: bool = False
    egress_default: Literal["allow", "deny"] = "allow"
    egress_helper_image: str = ""
    allowed_hosts: tuple[str, ...] = ()
    allowed_host_paths: tuple[str, ...] = ()
    sim_profile: Profile = Profile()
    log_vocabulary: str | int = "2016"

    cell_id: str = "cell-1"
    cell_index: Int32 = 0
    zone: str = "z1"
    listen_addr: str = "127.0.0.1:1800"
    listen_addr_securable: str = "127.0.0.1:1801"
    ca_cert_file: str = ""
    cert_file: str = ""
    key_file: str = ""

    bbs_address: str = ""
    communication_timeout: Seconds = Seconds(10)
    advertise_address: str = ""
    advertise_domain: str = "cell.service.cf.internal"
    rep_url: str = ""
    cell_annotations: dict[str, str] = {}
    locket_address: str = "locket.service.cf.internal:8891"
    locket_ca_cert_file: str = ""
    locket_client_cert_file: str = ""
    locket_client_key_file: str = ""
    lock_ttl: Seconds = Seconds(15)
    lock_retry_interval: Seconds = Seconds(5)

    memory_mb: str | int = "auto"
    disk_mb: str | int = "auto"
    auto_disk_capacity_overhead_mb: Count = 0
    preloaded_root_fs: tuple[str, ...] = (f"cflinuxfs4:{BUILTIN_STACK}",)
    extra_root_fs_dir: str = ""
    supported_providers: tuple[str, ...] | None = None
    placement_tags: tuple[str, ...] = ()
    optional_placement_tags: tuple[str, ...] = ()
    container_max_cpu_shares: Positive = 1024
    enable_unproxied_port_mappings: bool = True
    advertise_preference_for_instance_address: bool = False
    set_cpu_weight: bool = False
    enable_declarative_healthcheck: bool = True
    declarative_healthcheck_default_timeout: Seconds = Seconds(1)
    trusted_system_certificates_path: str = ""
    volume_mounted_files: str = ""
    max_log_lines_per_second: Count = 0
    post_setup_hook: str = ""
    post_setup_user: str = ""
    instance_identity_cred_dir: str = ""
    instance_identity_ca_path: str = ""
    instance_identity_private_key_path: str = ""
    instance_identity_validity_period: Pause = Pause(24 * 3600)

    enable_container_proxy: bool = False
    container_proxy_path: str = ""
    container_proxy_config_path: str = ""
    container_proxy_require_and_verify_client_certs: bool = False
    container_proxy_trusted_ca_certs: tuple[str, ...] = ()
    container_proxy_verify_subject_alt_name: tuple[str, ...] = ()
    container_proxy_ads_addresses: tuple[str, ...] = ()
    enable_container_proxy_healthcheck: bool = False
    proxy_healthcheck_interval: Pause = Pause(30)
    proxy_enable_http2: bool = True
    proxy_memory_allocation_mb: Annotated[int, Meta(ge=0, le=2**31 - 1)] = 32
    envoy_config_reload_duration: Pause = Pause(5)
    envoy_drain_timeout: Pause = Pause(900)
    sidecar_root_fs: str = ""
    sidecar_root_fs_path: str = ""

    polling_interval: Seconds = Seconds(30)
    evacuation_polling_interval: Seconds = Seconds(10)
    evacuation_timeout: Pause = Pause(600)
    reserved_expiration_time: Seconds = Seconds(60)
    container_reap_interval: Seconds = Seconds(60)
    graceful_shutdown_interval: Pause = Pause(10)
    healthy_monitoring_interval: Seconds = Seconds(30)
    unhealthy_monitoring_interval: Seconds = Seconds(2)
    container_metrics_report_interval: Seconds = Seconds(15)

    cache_path: str = ""
    temp_dir: str = ""
    max_cache_size_in_bytes: Count = 10_000_000_000
    min_cache_partition_free_bytes: Count = 0
    max_concurrent_downloads: Positive = 5
    skip_cert_verify: bool = False
    path_to_ca_certs_for_downloads: str = ""
    path_to_tls_ca_cert: str = ""
    path_to_tls_cert: str = ""
    path_to_tls_key: str = ""
    create_work_pool_size: Positive = 32
    delete_work_pool_size: Positive = 32
    read_work_pool_size: Positive = 64
    healthcheck_work_pool_size: Positive = 64

    disk_health_check_paths: tuple[str, ...] = ()
    disk_health_check_interval: Seconds = Seconds(15)
    disk_health_check_failure_threshold: Positive = 3
    garden_healthcheck_interval: Seconds = Seconds(600)
    garden_healthcheck_timeout: Seconds = Seconds(600)
    garden_healthcheck_command_retry_pause: Pause = Pause(1)
    garden_healthcheck_process_path: str = ""
    garden_healthcheck_process_args: tuple[str, ...] = ()
    garden_healthcheck_process_user: str = "root"
    garden_healthcheck_process_dir: str = ""
    garden_healthcheck_process_env: tuple[str, ...] = ()

    session_name: str = "rep"
    log_level: Literal["debug", "info", "error", "fatal"] = "info"
    time_format: Literal["unix-epoch", "rfc3339"] = "unix-epoch"
    max_data_string_length: Count = 640
    redact_secrets: bool = False
    redact_patterns: tuple[str, ...] = ()
    report_interval: Seconds = Seconds(60)
    loggregator: LoggregatorSettings = LoggregatorSettings()
    enable_healthcheck_metrics: bool = False
    garden_healthcheck_emission_interval: Seconds = Seconds(30)
    volman_driver_paths: str = DRIVER_PATHS

    def __post_init__(self) -> None:
        check_cell_id("cell_id", self.cell_id)
        for key, name in (("memory_mb", "memory"), ("disk_mb", "disk")):
            size = str(getattr(self, key))
            valid = size == "auto" or (size.isascii() and size.isdigit() and 0 < int(size) < 2**31)
            _check(key, valid, f"{name} limit must be a positive number or 'auto'")
        for key, parse in (
            ("listen_addr", Address.parse),
            ("listen_addr_securable", Address.parse),
            ("locket_address", Address.parse),
            ("advertise_address", lambda text: text and IPv4Address(text)),
            ("bbs_address", _parse_https),
            ("rep_url", _parse_https),
            ("post_setup_hook", shlex.split),
        ):
            try:
                parse(getattr(self, key))
            except ValueError as error:
                raise ValueError(f"{key}: {error}") from None
        _check("preloaded_root_fs", bool(self.preloaded_root_fs), "needs at least one stack")
        for entry in self.preloaded_root_fs:
            valid = all(part.strip() for part in entry.partition(":"))
            _check("preloaded_root_fs", valid, f'"{entry}" is not "STACK:IMAGE" or "STACK:TAR"')
        for path in self.allowed_host_paths:
            _check("allowed_host_paths", bool(path) and "\0" not in path, "each must be a path")
        for pattern in self.redact_patterns:
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(f'redact_patterns: "{pattern}": {error}') from None
        has_command = bool(shlex.split(self.post_setup_hook)) or not self.post_setup_hook
        _check("post_setup_hook", has_command, "holds no command")
        for needed, wanted_by in _REQUIRED_WITH:
            for key in wanted_by:
                present = bool(getattr(self, needed)) or not getattr(self, key)
                _check(needed, present, f"required with {key}")
        _check("log_vocabulary", self.vocabulary in YEARS, f"use one of {', '.join(YEARS)}")
        renewed = self.lock_retry_interval < self.lock_ttl
        _check("lock_ttl", renewed, "must be longer than lock_retry_interval")

    @property
    def vocabulary(self) -> Year:
        """`log_vocabulary`, which may be written with quotes or without."""
        return cast(Year, str(self.log_vocabulary))

    @property
    def stacks(self) -> dict[str, str]:
        """The source of each preloaded stack (root filesystem), by name. The default is first."""
        return dict(entry.split(":", 1) for entry in self.preloaded_root_fs)

    @property
    def providers(self) -> tuple[str, ...]:
        """The rootfs schemes on offer, other than the preloaded ones."""
        if self.supported_providers is None:
            return () if self.backend == "process" else ("docker",)
        return self.supported_providers

    @property
    def rep_host(self) -> str:
        """The name by which a real Diego dials this cell."""
        derived = f"{self.cell_id.replace('_', '-')}.{self.advertise_domain}"
        return urlsplit(self.rep_url).hostname or derived

    @property
    def extra_stacks(self) -> list[str]:
        """The stacks that were found in `extra_root_fs_dir`."""
        below = self.extra_root_fs_dir and f"{self.extra_root_fs_dir}/"
        return [name for name, source in self.stacks.items() if below and source.startswith(below)]

    @property
    def proxy_memory_mb(self) -> int:
        """What the cell adds to each instance's memory."""
        return self.proxy_memory_allocation_mb if self.enable_container_proxy else 0

    @property
    def publishes_ports(self) -> bool:
        return self.enable_unproxied_port_mappings or self.enable_container_proxy

    @property
    def egress_helper(self) -> str:
        """The image or the tar that sets containers' egress rules."""
        return self.egress_helper_image or self.stacks[self.default_stack]

    @property
    def default_stack(self) -> str:
        return self.preloaded_root_fs[0].partition(":")[0]


def check_cell_id(key: str, cell_id: str) -> None:
    """Raises a `ValueError` that names the setting `key`, unless the id is valid."""
    _check(key, is_guid(cell_id.replace(".", "-")), f"must be {GUID_RULE}")


def _parse_https(url: str) -> None:
    parts = urlsplit(url)
    if url and not (parts.scheme == "https" and parts.hostname and parts.port != 0):
        raise ValueError('must be an https URL, such as "https://bbs.service.cf.internal:8889"')


def _check(key: str, valid: bool, why: str) -> None:
    if not valid:
        raise ValueError(f"{key}: {why}")
