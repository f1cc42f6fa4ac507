"""Plays a scenario of `rep simulate` for the logs of its cells."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from rep.agent.faults import ActiveFault, Faults
from rep.base.collector import infrequent_gc
from rep.cluster.core import Cluster
from rep.lager.logger import Sink
from rep.simulation.files import Plan
from rep.simulation.generate.truth import InjectedFault, Truth, Witness
from rep.simulation.logs import Logs
from rep.simulation.runs import play


def play_fleet(
    plan: Plan,
    settings: Mapping[str, Any],
    seed: int | None,
    sink_for: Callable[[str], Sink],
    check: Callable[[], None],
) -> Truth:
    """Plays the plan with these settings in place of its own.

    `sink_for` takes a log's name. `check` is called now and then, and may raise to end the run.
    """
    scenario = plan.scenario if seed is None else replace(plan.scenario, seed=seed)
    plan = dataclasses.replace(plan, scenario=scenario, config=replace(plan.config, **settings))
    truth = Truth()
    injected: list[ActiveFault] = []

    def observe(cluster: Cluster, faults: Faults) -> None:
        Witness(truth, cluster.bbs, lambda cell_id: cluster.members[cell_id].cell, cluster.clock)
        earlier = faults.on_inject

        def on_inject(active: ActiveFault) -> None:
            injected.append(active)
            if earlier:
                earlier(active)

        faults.on_inject = on_inject

    with infrequent_gc():
        play(
            plan,
            plan.name,
            plan.config.placement,
            logs=Logs(sink_for),
            progress=lambda _: check(),
            observe=observe,
        )
    for each in injected:
        until_ns = each.until_ns if each.over.is_set() else None
        truth.faults.append(InjectedFault(each.cell_id, each.fault.kind, each.since_ns, until_ns))
    return truth
