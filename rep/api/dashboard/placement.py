"""The view of an explanation, with a page of its cells."""

from collections import Counter

from msgspec.structs import asdict

from rep.api.dashboard.query import NotFoundError, Query, View
from rep.auctioneer.auctioneer import Auctioneer
from rep.bbs.errors import ResourceNotFoundError


async def explained(auctioneer: Auctioneer | None, query: Query) -> View:
    if auctioneer is None:
        raise NotFoundError("only the built-in auctioneer explains its placements")
    try:
        found = await auctioneer.explain(query["guid"], query.number("index"))
    except ResourceNotFoundError:
        raise NotFoundError("there is no such instance to explain") from None
    named = [each for each in found.cells if query.matches(each.cell_id, each.zone, each.reason)]
    cells = [each for each in named if query["state"] in ("", each.verdict)]
    return asdict(found) | {
        "instances": None,
        "cells": query.page(cells, asdict),
        "states": Counter(each.verdict for each in named),
        "columns": next((each.checks for each in found.cells if each.checks), ()),
        "considered": len(found.cells),
    }
