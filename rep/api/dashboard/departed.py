"""The view of the instances that ended while an Output tab was not connected.

`/api/output` streams the instances of the moment, so the tab reads each of these by its guid.
"""

from aiohttp import web

from rep.api.dashboard.lists import View
from rep.api.history import MAX_EVENTS, History
from rep.api.replies import number
from rep.cluster.core import Cluster

MAX_DEPARTED = 500


class DepartedView:
    def __init__(self, cluster: Cluster, history: History) -> None:
        self._bbs = cluster.bbs
        self._output = cluster.output
        self._history = history
        self._started_at = cluster.clock()

    def since(self, request: web.Request) -> View:
        """The instances of the LRP `guid` that have left since `since_ms`, the first to go first.

        `complete` is false if there may be others, as when the events do not reach back so far.
        """
        guid, index = request.query.get("guid", ""), number(request, "index")
        since_ns = (number(request, "since_ms") or 0) * 10**6
        events = list(self._history.newest_first())
        known_from = events[-1].at if len(events) == MAX_EVENTS else self._started_at
        seen = {
            each.instance_guid: each.index
            for each in events
            if each.at >= since_ns
            and each.guid == guid
            and each.instance_guid
            and index in (None, each.index)
        }
        rows = [
            {"guid": instance, "index": at, "ended": self._has_ended(instance)}
            for instance, at in seen.items()
            if not self._is_current(guid, at, instance)
        ]
        return {
            "rows": rows[:MAX_DEPARTED][::-1],
            "complete": known_from <= since_ns and len(rows) <= MAX_DEPARTED,
        }

    def _is_current(self, guid: str, index: int | None, instance: str) -> bool:
        actuals = self._bbs.actual_lrps(process_guid=guid, index=index)
        return any(each.instance_guid == instance for each in actuals)

    def _has_ended(self, instance: str) -> bool:
        """Whether its output is whole. A container may print on after the BBS has let it go."""
        output = self._output.find(instance)
        return output is None or output.ended
