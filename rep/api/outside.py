"""Says what has become of the requests to an outside auctioneer, for work that still waits."""

import time
from typing import NamedTuple

from rep.cluster.core import Cluster
from rep.model.auction import AuctionAttempt
from rep.model.records import ActualLRPState, TaskState
from rep.model.urls import without_credentials


class Wait(NamedTuple):
    """Some work's wait for an outside auctioneer."""

    url: str
    attempt: AuctionAttempt | None

    def __str__(self) -> str:
        if self.attempt is None:
            return f"waiting for the auctioneer at {self.url}, which has yet to answer"
        at = time.strftime("%H:%M:%S UTC", time.gmtime(self.attempt.at // 10**9))
        result = self.attempt.problem or "it accepted the request"
        return f"waiting for the auctioneer at {self.url}; last asked at {at}: {result}"


def outside_wait(cluster: Cluster, guid: str, *, is_task: bool) -> Wait | None:
    """The wait of a task or an LRP that lacks a cell. None unless the auctioneer is at a URL."""
    if not cluster.config.has_outside_auctioneer:
        return None
    attempt = cluster.last_auction(guid, is_task=is_task)
    if is_task:
        task = cluster.bbs.tasks.get(guid)
        if task is None or task.state is not TaskState.PENDING:
            return None
        if attempt and attempt.at < task.created_at:  # It was for an earlier task of this name.
            attempt = None
    elif not any(
        actual.state is ActualLRPState.UNCLAIMED
        for actual in cluster.bbs.actuals.get(guid, {}).values()
    ):
        return None
    return Wait(without_credentials(cluster.config.auctioneer), attempt)
