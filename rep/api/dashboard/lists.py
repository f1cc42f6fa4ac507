"""What the dashboard's lists share: numbered pages."""

from collections.abc import Callable, Sequence
from math import ceil
from typing import Any, TypeVar

from aiohttp import web

from rep.api.replies import number

T = TypeVar("T")
View = dict[str, Any]
"""A JSON object for the dashboard's JavaScript."""

PAGE_SIZE = 50


def numbered_page(request: web.Request, items: Sequence[T], to_row: Callable[[T], object]) -> View:
    """Returns the requested `page` of `items`, and builds rows for that page only.

    Past the end it returns the last page, since a list can shrink while it is being read.
    """
    last = max(1, ceil(len(items) / PAGE_SIZE))
    page = min(number(request, "page") or 1, last)
    start = (page - 1) * PAGE_SIZE
    rows = [to_row(item) for item in items[start : start + PAGE_SIZE]]
    return {"rows": rows, "total": len(items), "page": page, "pages": last, "start": start}
