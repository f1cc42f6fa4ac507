"""Collects what a translation leaves out or changes."""

from rep.workloads.transfers import Table

_REMEDIES = {
    "cpus": "left out; `cpu_weight` sets a share of the CPU, but no limit",
    "develop": "left out; see `rep apply --watch`",
    "dockerfile_inline": "left out; save it as a Dockerfile",
    "network_mode": "left out; publish its ports in `ports`",
    "pull_policy": "left out; see `rep apply --pull`",
    "stop_grace_period": "left out; the cluster's graceful_shutdown_interval applies",
}
_WALKED = ("build", "deploy", "resources", "limits", "healthcheck")


class Notes:
    """Remarks on Compose's keys. Keys with the same remark are listed together."""

    def __init__(self) -> None:
        self.keys_by_remark: dict[str, list[str]] = {}

    def add(self, key: str, remark: str) -> None:
        if key not in (keys := self.keys_by_remark.setdefault(remark, [])):
            keys.append(key)

    def add_rest(self, path: str, rest: Table) -> None:
        """Notes each key that the translation has not taken out of `rest`."""
        for key, value in rest.items():
            where = f"{path}.{key}".lstrip(".")
            if key in _WALKED and isinstance(value, dict):
                self.add_rest(where, value)
            elif value not in (None, {}, []) and not key.startswith("x-"):
                self.add(where, _REMEDIES.get(key, "left out; rep has nothing like it"))
