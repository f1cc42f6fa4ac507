"""The view of what containers use."""

from aiohttp import web

from rep.api.dashboard.lists import View, numbered_page
from rep.api.selection import Selection
from rep.api.usage import NOTHING_TO_MEASURE, UsageMeter

_ORDERS = {"cpu": "cpu_percent", "memory": "memory_bytes", "disk": "disk_bytes"}


def usage_view(meter: UsageMeter, request: web.Request) -> View:
    """A page of the containers, of the workload `guid` or of all. It never waits for a reading."""
    if not meter.can_measure:
        return {"problem": NOTHING_TO_MEASURE}
    guid = request.query.get("guid", "")
    rows = meter.latest(meter.running(Selection({(guid, None)} if guid else set(), set())))
    if field := _ORDERS.get(request.query.get("sort", "")):
        rows.sort(key=lambda row: getattr(row, field) or 0, reverse=True)
    return numbered_page(request, rows, lambda row: row)
