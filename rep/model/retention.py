"""How long, and how many, finished tasks and LRPs are remembered."""

from collections import OrderedDict

KEEP_FINISHED_NS = 3600 * 10**9
MAX_FINISHED = 10_000


def take_expired(ended: OrderedDict[str, int], now_ns: int) -> list[str]:
    """Removes and returns the guids to forget. `ended` has when each ended, oldest first."""
    cutoff_ns = now_ns - KEEP_FINISHED_NS
    expired = []
    while ended and (len(ended) > MAX_FINISHED or next(iter(ended.values())) < cutoff_ns):
        expired.append(ended.popitem(last=False)[0])
    return expired
