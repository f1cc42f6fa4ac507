"""Decodes the body of `POST /work`."""

from rep.model import gojson
from rep.model.auction import Work

MAX_ITEMS = 10_000


def decode_work(data: bytes) -> Work:
    # A fast path for what an auctioneer sends, which needs none of Go's leniency.
    # There cannot be more items than braces.
    usual = data.count(b"{") <= MAX_ITEMS and b"definition" not in data
    if usual and (work := gojson.decode_exact(data, Work)):
        return work
    body = gojson.parse(data)
    if isinstance(body, dict):
        lists = (value for key, value in body.items() if key.lower() in ("lrps", "tasks"))
        count = sum(len(each) for each in lists if isinstance(each, list))
        if count > MAX_ITEMS:
            raise gojson.LimitError(f"the work has {count:,} items, and the limit is {MAX_ITEMS:,}")
    return gojson.convert(body, Work)
