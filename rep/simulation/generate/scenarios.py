"""Every built-in scenario, by its name."""

import asyncio
import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from rep.base.virtual import VirtualLoop
from rep.lager.logger import Sink
from rep.model.config import Config
from rep.model.profile import Durations, Profile, Spread
from rep.simulation.generate import (
    identity_scripts,
    loggregator_scripts,
    part_scripts,
    proxy_scripts,
    scripts,
    stage,
    volume_scripts,
)
from rep.simulation.generate import incident_scripts as incidents
from rep.simulation.generate import workload_scripts as workloads
from rep.simulation.generate.joined import Script, open_stage
from rep.simulation.generate.truth import Truth

_DURATIONS = Durations(
    create=Spread(0.3, 0.9),
    download=Spread(0.05, 0.4),
    upload=Spread(0.1, 0.6),
    destroy=Spread(0.1, 0.4),
)
_JOINED: tuple[Script, ...] = (
    workloads.cached_staging,
    workloads.update,
    workloads.failed_task,
    workloads.cancelled_task,
    workloads.rejected_task,
    workloads.failed_upload,
    workloads.out_of_memory,
    workloads.never_healthy,
    workloads.unhealthy,
    workloads.idle,
    incidents.shutdown,
    incidents.evacuation,
    incidents.evacuation_timeout,
    incidents.evacuation_without_bbs,
    incidents.bbs_outage,
    incidents.flaky_bbs,
    incidents.locket_outage,
    incidents.runtime_outage,
    incidents.runtime_errors,
    incidents.slow_runtime,
    incidents.failed_start,
    incidents.restart,
    incidents.lost_state,
    incidents.lost_container,
    incidents.full_disk,
    incidents.bad_requests,
    part_scripts.failing_disk,
    part_scripts.unwritable_store,
    part_scripts.unreadable_record,
    part_scripts.garbled_runtime,
    loggregator_scripts.loggregator_outage,
    identity_scripts.identity,
    identity_scripts.identity_errors,
    proxy_scripts.proxy,
    proxy_scripts.proxy_errors,
    proxy_scripts.egress_errors,
    volume_scripts.volume_errors,
)


class Scenario(NamedTuple):
    description: str
    play: Callable[[Config, int, Sink], Truth]
    """Takes the cell's settings, the seed and the log's sink."""


def _play_joined(script: Script, config: Config, seed: int, sink: Sink) -> Truth:
    async def play() -> Truth:
        settings = replace(config, sim_profile=Profile(durations=_DURATIONS))
        async with open_stage(settings, seed=seed, sink=sink) as joined:
            await script(joined)
            await joined.empty()
            await joined.terminate()
            await asyncio.sleep(1)  # Lets the BBS notice that the cell has gone.
        return joined.truth

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(play())


SCENARIOS: Mapping[str, Scenario] = {
    **{
        name: Scenario(inspect.getdoc(script) or "", partial(stage.play, name))
        for name, script in scripts.SCENARIOS.items()
    },
    **{
        script.__name__.replace("_", "-"): Scenario(
            inspect.getdoc(script) or "", partial(_play_joined, script)
        )
        for script in _JOINED
    },
}
