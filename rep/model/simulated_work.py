"""What the work of a scenario or a snapshot does, as keys of a definition in cfdot's JSON."""

from typing import Any

PORT = 8080
DOWNLOAD = {"download": {"from": "http://blobs.test/app", "to": "/home/vcap", "user": "vcap"}}
RUN = {"run": {"path": "start", "user": "vcap"}}

APP: dict[str, Any] = {
    "setup": DOWNLOAD,
    "action": RUN,
    "ports": [PORT],
    "check_definition": {"checks": [{"tcp_check": {"port": PORT}}]},
    "start_timeout_ms": 60_000,
}
"""As Cloud Foundry's apps do, it downloads its files, runs, and has its port checked."""
