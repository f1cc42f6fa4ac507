from rep.cluster.settings import load_cluster_config


def test_a_cluster_does_not_call_lock_ttl_idle():
    warnings, flags = [], {"backend": "sim", "lock_ttl": "3s", "lock_retry_interval": "1s"}
    config = load_cluster_config(
        None, environ={}, flags=flags, warn=warnings.append, best_backend=lambda: "sim"
    )
    assert (config.lock_ttl, warnings) == (3, [])
