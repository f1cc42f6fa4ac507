"""Works out what an evacuation would stop, or will: see `Evacuation`."""

from collections import Counter

from rep.cluster.core import Cluster
from rep.cluster.members import Member
from rep.model.api import Evacuation, Stranded
from rep.model.records import ActualLRP, TaskState


async def evacuation_of(cluster: Cluster, member: Member) -> Evacuation:
    bbs, cell_id = cluster.bbs, member.config.cell_id
    if cluster.auctioneer:
        reasons = await cluster.auctioneer.stranded(cell_id)
    else:
        reasons = {
            (actual.process_guid, actual.index): reason
            for actual in bbs.actual_lrps(cell_id=cell_id)
            if (reason := _recorded_reason(cluster, actual))
        }
    counts = Counter(guid for guid, _ in reasons)
    by_guid = {guid: reason for (guid, _), reason in reasons.items()}
    return Evacuation(
        cell_id=cell_id,
        timeout_s=member.config.evacuation_timeout,
        deadline=member.deadline_ns,
        instances=len(bbs.actual_lrps(cell_id=cell_id)),
        tasks=sum(1 for task in await bbs.tasks_on(cell_id) if task.state is TaskState.RUNNING),
        stranded=tuple(Stranded(guid, counts[guid], by_guid[guid]) for guid in sorted(counts)),
    )


def _recorded_reason(cluster: Cluster, actual: ActualLRP) -> str:
    """Why an instance cannot move. A remote auctioneer tells that only once it has tried."""
    if cluster.bbs.bare:
        return "the cluster has no auctioneer"
    replacement = cluster.bbs.actuals.get(actual.process_guid, {}).get(actual.index)
    return replacement.placement_error if replacement else ""
