"""Puts workloads in the order of their `depends_on`, before any of them is built or applied."""

from collections.abc import Sequence
from functools import partial

from rep.base.errors import RepError, did_you_mean
from rep.model.api import LRPView
from rep.model.api import Workload as Row
from rep.model.dependencies import (
    DependencyError,
    check_dependencies,
    dependencies_first,
    depends_on,
)
from rep.model.records import Task
from rep.web.client import Client
from rep.workloads.order import dependencies_of
from rep.workloads.workload import Workload


def in_order(client: Client, workloads: list[Workload]) -> list[Workload]:
    """Moves dependencies first. Raises for a circle, or for a name that the cluster lacks too."""
    by_name = {each.name: each for each in workloads}
    wanted = {name: dependencies_of(each) for name, each in by_name.items()}
    try:
        check_dependencies(wanted, partial(_in_cluster, client), lambda n: did_you_mean(n, wanted))
    except DependencyError as error:
        raise RepError(f"{by_name[error.workload].origin or error.workload}: {error}") from None
    return [by_name[name] for name in dependencies_first(wanted)]


def _in_cluster(client: Client, name: str) -> Sequence[str] | None:
    """The dependencies of a workload in the cluster, or None if there is no such workload."""
    match client.get("workloads", into=list[Row], guid=name):
        case [Row(kind="lrp"), *_]:
            return depends_on(client.get("lrps", name, into=LRPView, limit=0).desired)
        case [_, *_]:
            return depends_on(client.get("tasks", name, into=Task))
    return None
