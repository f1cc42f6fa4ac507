"""Inert keys: those of Diego's configuration that we accept, with a warning, and ignore."""

INERT_KEYS = frozenset(
    """
    bbs_ca_cert_file bbs_client_cert_file bbs_client_key_file bbs_client_session_cache_size
    bbs_max_idle_conns_per_host cell_registrations_locket_enabled container_inode_limit
    container_owner_name debug_address declarative_healthcheck_path envoy_config_refresh_delay
    export_network_env_vars garden_addr garden_network healthcheck_container_owner_name
    layering_mode locket_client_keepalive_time locket_client_keepalive_timeout
    log_rate_limit_exceeded_report_interval metrics_work_pool_size server_cert_file server_key_file
    use_schedulable_disk_size use_kubernetes_garden_client
    use_node_port_for_pod_service workloads_namespace
    """.split()  # noqa: SIM905
)
_EMBEDDED_ONLY = ("default_task", "default_lrp")
_JOINED_ONLY = (
    "advertise_address",
    "advertise_domain",
    "cell_annotations",
    "communication_timeout",
    "lock",
    "rep_url",
)


def is_inert(key: str) -> bool:
    """Whether a key has no effect, whatever else is configured."""
    return key in INERT_KEYS or key.startswith("container_proxy_")


def is_for_other_mode(key: str, *, joined: bool) -> bool:
    """Whether a key only works in the other mode: joined to a real Diego, or standalone."""
    return key.startswith(_EMBEDDED_ONLY if joined else _JOINED_ONLY)
