"""Keys of Diego's `rep.json` that are accepted, named at start-up, and have no effect."""

INERT_KEYS = frozenset(
    """
    advertise_domain bbs_ca_cert_file bbs_client_cert_file bbs_client_key_file
    bbs_client_session_cache_size bbs_max_idle_conns_per_host ca_cert_file
    cell_registrations_locket_enabled communication_timeout container_inode_limit
    container_owner_name debug_address declarative_healthcheck_path enable_container_proxy
    enable_declarative_healthcheck enable_healthcheck_metrics export_network_env_vars garden_addr
    garden_healthcheck_emission_interval garden_network healthcheck_container_owner_name key_file
    layering_mode lock_retry_interval lock_ttl log_rate_limit_exceeded_report_interval loggregator
    max_log_lines_per_second metrics_work_pool_size path_to_tls_ca_cert path_to_tls_cert
    path_to_tls_key proxy_enable_http2 proxy_memory_allocation_mb
    server_cert_file server_key_file set_cpu_weight
    trusted_system_certificates_path use_schedulable_disk_size
    envoy_config_refresh_delay envoy_config_reload_duration envoy_drain_timeout
    instance_identity_ca_path instance_identity_cred_dir instance_identity_private_key_path
    instance_identity_validity_period locket_address locket_ca_cert_file locket_client_cert_file
    locket_client_key_file locket_client_keepalive_time locket_client_keepalive_timeout
    """.split()  # noqa: SIM905
)


def is_inert(key: str) -> bool:
    return key in INERT_KEYS or key.startswith("container_proxy_")
