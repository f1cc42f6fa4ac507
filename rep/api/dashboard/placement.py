"""The view of why work was or was not placed: an `Explanation`, with a page of its cells."""

from collections import Counter

from aiohttp import web
from msgspec.structs import asdict

from rep.api.dashboard.lists import View, numbered_page
from rep.api.dashboard.search import Search
from rep.api.replies import APIError, number
from rep.auctioneer.auctioneer import Auctioneer
from rep.bbs.errors import ResourceNotFoundError


async def explained(auctioneer: Auctioneer | None, request: web.Request) -> View:
    if auctioneer is None:
        raise APIError(404, "only the built-in auctioneer explains its placements")
    query, search = request.query, Search(request)
    try:
        found = await auctioneer.explain(query.get("guid", ""), number(request, "index"))
    except ResourceNotFoundError:
        raise APIError(404, "there is no such instance to explain") from None
    named = [each for each in found.cells if search.matches(each.cell_id, each.zone, each.reason)]
    cells = [each for each in named if query.get("state", "") in ("", each.verdict)]
    return asdict(found) | {
        "instances": None,  # It has an entry for each cell, and no page shows it.
        "cells": numbered_page(request, cells, asdict),
        "statuses": Counter(each.verdict for each in named),
        "columns": next((each.checks for each in found.cells if each.checks), ()),
        "considered": len(found.cells),
    }
