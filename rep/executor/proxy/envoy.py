"""Envoy's command line and files, with the names that Diego gives their parts.

The files are JSON, which is also YAML. They use only fields that Envoy 1.28 and later ones know.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from rep.executor.identity.protocol import Credential
from rep.model import proxy
from rep.model.config import Address, Config

Json = Mapping[str, Any]

IDENTITY = "id-cert-and-key"
C2C = "c2c-cert-and-key"
_TRUST = "id-validation-context"
_BOOTSTRAP_FILE = "envoy.yaml"

_TYPES = "type.googleapis.com/envoy.extensions"
_TLS = f"{_TYPES}.transport_sockets.tls.v3"
_CIPHERS = ("ECDHE-RSA-AES256-GCM-SHA384", "ECDHE-RSA-AES128-GCM-SHA256")
_NAME_TYPES = ("DNS", "URI", "EMAIL", "IP_ADDRESS")
_ADS_CLUSTER = "pilot-ads"
_WORKERS = 2
"""Envoy's default is one for each of the cell's cores, all in the instance's memory and pids."""


def options(config: Config) -> tuple[str, ...]:
    return (
        *("-c", f"{proxy.CONFIG_MOUNT}/{_BOOTSTRAP_FILE}"),
        *("--drain-time-s", str(int(config.envoy_drain_timeout))),
        *("--log-level", "critical"),
        *("--concurrency", str(_WORKERS)),
        "--disable-hot-restart",  # Its socket would clash with that of an app which is Envoy.
    )


def bootstrap_file(
    config: Config, *, guid: str, address: str, ports: Sequence[int]
) -> dict[str, bytes]:
    """The file that Envoy reads once, at its start. `ports` are the app's."""
    clusters = [_cluster(f"service-cluster-{port}", [Address(address, port)]) for port in ports]
    listeners = [_listener(config, *pair) for pair in proxy.listeners(ports)]
    bootstrap: dict[str, Any] = {
        "admin": {"address": _address(Address("127.0.0.1", proxy.admin_port(ports)))},
        "stats_config": {"stats_matcher": {"reject_all": True}},
        "node": {"id": f"sidecar~{address}~{guid}~x", "cluster": "proxy-cluster"},
        "static_resources": {"listeners": listeners, "clusters": clusters},
    }
    if servers := [Address.parse(each) for each in config.container_proxy_ads_addresses]:
        clusters.append(_ads_cluster(servers))
        source = {"ads": {}, "resource_api_version": "V3"}
        services = [{"envoy_grpc": {"cluster_name": _ADS_CLUSTER}}]
        ads = {"api_type": "GRPC", "transport_api_version": "V3", "grpc_services": services}
        bootstrap["dynamic_resources"] = {
            "lds_config": source,
            "cds_config": source,
            "ads_config": ads,
        }
    return {_BOOTSTRAP_FILE: json.dumps(bootstrap).encode()}


def certificate_file(name: str, pair: Credential) -> dict[str, bytes]:
    """The file of the secret `IDENTITY` or `C2C`. Envoy reads it again when it is replaced."""
    certificate = {
        "certificate_chain": {"inline_string": pair.chain.decode()},
        "private_key": {"inline_string": pair.key.decode()},
    }
    return _secret_file(name, {"tls_certificate": certificate})


def trust_file(authorities: str, names: Sequence[str]) -> dict[str, bytes]:
    """The file that says which clients get in: their authorities in PEM, and any of `names`."""
    context = {
        "trusted_ca": {"inline_string": authorities},
        "match_typed_subject_alt_names": [
            {"san_type": kind, "matcher": {"exact": name}} for name in names for kind in _NAME_TYPES
        ],
    }
    return _secret_file(_TRUST, {"validation_context": context})


def _secret_file(name: str, content: Json) -> dict[str, bytes]:
    response = {
        "version_info": "0",
        "resources": [{"@type": f"{_TLS}.Secret", "name": name, **content}],
    }
    return {f"sds-{name}.yaml": json.dumps(response).encode()}


def _secret(name: str) -> Json:
    source = {"path": f"{proxy.CONFIG_MOUNT}/sds-{name}.yaml"}
    return {
        "name": name,
        "sds_config": {"path_config_source": source, "resource_api_version": "V3"},
    }


def _listener(config: Config, app_port: int, port: int) -> Json:
    forward = {
        "@type": f"{_TYPES}.filters.network.tcp_proxy.v3.TcpProxy",
        "stat_prefix": f"stats-{app_port}-{port}",
        "cluster": f"service-cluster-{app_port}",
    }
    chain = {
        "filters": [{"name": "envoy.filters.network.tcp_proxy", "typed_config": forward}],
        "transport_socket": {
            "name": "envoy.transport_sockets.tls",
            "typed_config": _tls(config, for_routers=port != proxy.C2C_PORT),
        },
    }
    return {
        "name": f"listener-{app_port}-{port}",
        "address": _address(Address("0.0.0.0", port)),
        "filter_chains": [chain],
    }


def _tls(config: Config, *, for_routers: bool) -> Json:
    common: dict[str, Any] = {
        "tls_certificate_sds_secret_configs": [_secret(IDENTITY if for_routers else C2C)],
        "tls_params": {"cipher_suites": _CIPHERS},
    }
    if for_routers and config.proxy_enable_http2:
        common["alpn_protocols"] = ["h2", "http/1.1"]
    if checks_clients := for_routers and config.container_proxy_require_and_verify_client_certs:
        common["validation_context_sds_secret_config"] = _secret(_TRUST)
    return {
        "@type": f"{_TLS}.DownstreamTlsContext",
        "common_tls_context": common,
        "require_client_certificate": checks_clients,
    }


def _cluster(name: str, servers: Sequence[Address]) -> Json:
    endpoints = [{"endpoint": {"address": _address(server)}} for server in servers]
    return {
        "name": name,
        "type": "STATIC",
        "connect_timeout": "0.25s",
        "load_assignment": {"cluster_name": name, "endpoints": [{"lb_endpoints": endpoints}]},
        "circuit_breakers": {
            "thresholds": [{"max_connections": 2**32 - 1, "max_pending_requests": 2**32 - 1}]
        },
    }


def _ads_cluster(servers: Sequence[Address]) -> Json:
    kind = "upstreams.http.v3.HttpProtocolOptions"
    http2 = {"@type": f"{_TYPES}.{kind}", "explicit_http_config": {"http2_protocol_options": {}}}
    protocols = {f"envoy.extensions.{kind}": http2}
    return {**_cluster(_ADS_CLUSTER, servers), "typed_extension_protocol_options": protocols}


def _address(address: Address) -> Json:
    return {"socket_address": {"address": address.host, "port_value": address.port}}
