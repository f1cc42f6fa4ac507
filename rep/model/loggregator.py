"""The `loggregator` object of a configuration."""

from typing import Annotated

from msgspec import Meta, Struct

SERVER_NAME = "metron"
"""The name for which the agent's certificate must be."""
PREFIX = "loggregator_"
UNUSED_KEYS = frozenset(
    {
        *(f"{PREFIX}job_{name}" for name in ("deployment", "name", "index", "ip")),
        "BatchFlushInterval",
    }
)
"""Those that a stock `rep.json` may have, and that have no effect here."""


class LoggregatorSettings(Struct, frozen=True, kw_only=True, rename=lambda name: PREFIX + name):
    """How to reach the Loggregator agent, and what to call this cell. As in Go, 0 is a default."""

    use_v2_api: bool | None = None
    api_port: Annotated[int, Meta(ge=0, le=65535)] = 0
    ca_path: str = ""
    cert_path: str = ""
    key_path: str = ""
    job_origin: str = "rep"
    source_id: str = "rep"
    instance_id: str = ""
    batch_max_size: Annotated[int, Meta(ge=0)] = 0
    app_metric_exclusion_filter: tuple[str, ...] = ("cpu_entitlement",)

    @property
    def is_on(self) -> bool:
        if self.use_v2_api is None:  # Diego has since removed the switch, and always sends.
            return bool(self.api_port or self.ca_path or self.cert_path or self.key_path)
        return self.use_v2_api

    @property
    def address(self) -> tuple[str, int]:
        return "127.0.0.1", self.api_port or 3458

    @property
    def batch_size(self) -> int:
        return self.batch_max_size or 100
