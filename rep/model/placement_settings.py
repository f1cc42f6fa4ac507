"""The configuration's `placement` table. Durations are decoded with `Pause.parse`."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from rep.model.config import Count, Pause, Seconds

Weight = Annotated[float, Meta(ge=0, le=10**9)]


class PluginCall(Struct, frozen=True, kw_only=True):
    """Which plug-in to call, and with what."""

    name: str
    """The name of the plug-in's class."""
    args: dict[str, str | int | float | bool] = {}
    timeout: Seconds = Seconds(1)

    @property
    def text_args(self) -> dict[str, str]:
        """The arguments as the plug-in gets them, with every value as text."""
        return {k: str(v).lower() if isinstance(v, bool) else str(v) for k, v in self.args.items()}


class PluginSettings(PluginCall, frozen=True, kw_only=True):
    """The use of a plug-in to filter or score cells."""

    weight: Weight = 1.0
    on_error: Literal["block", "skip"] = "block"
    """What a failed filter does to the work. A failed scorer is always skipped."""


class BalancerSettings(PluginCall, frozen=True, kw_only=True):
    """The use of a plug-in to move running instances."""

    interval: Seconds = Seconds(60)
    cooldown: Pause = Pause(300)
    """How long an instance stays put after a move."""


class PlacementSettings(Struct, frozen=True, kw_only=True):
    """How the auctioneer scores cells, and which plug-ins it uses."""

    starting_container_weight: Weight = 0.25
    bin_pack_first_fit_weight: Weight = 0.0
    starting_container_count_maximum: Count = 0
    plugin_dir: str = ""
    plugins: tuple[PluginSettings, ...] = ()
    balancer: BalancerSettings | None = None

    def __post_init__(self) -> None:
        if (self.plugins or self.balancer) and not self.plugin_dir:
            raise ValueError("plugin_dir: required with plugins and with balancer")
        names = [plugin.name for plugin in self.plugins]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f'plugins: "{twice}" is listed twice')
