"""The words typed into a list's filter box, and what they match."""

import re
from collections.abc import Sequence

from aiohttp import web

from rep.api.replies import APIError
from rep.base.pacing import paced
from rep.bbs.embedded.bbs import EmbeddedBBS
from rep.model.records import ActualLRP

MAX_CHARS = 300

_PART_OF_A_GUID = re.compile(r"[0-9a-f]{4,}|[0-9a-f]{8}-[-0-9a-f]*")
_INSTANCE_NAME = re.compile(r"(.*)/([0-9]{1,10})")


class Search:
    """A request's `q`. A row matches if it has every word, in any case.

    A number matches only a whole number, so `cell-1` does not find `cell-17`, but `cell-1*` does.
    """

    def __init__(self, request: web.Request) -> None:
        if len(text := request.query.get("q", "")) > MAX_CHARS:
            raise APIError(400, f"q: must have at most {MAX_CHARS} characters")
        self.words = list(dict.fromkeys(text.lower().split()))
        self._patterns = [(_pattern(word), _guid_part(word)) for word in self.words]

    def matches(self, *texts: str, guids: Sequence[str] = ()) -> bool:
        """Whether a row matches. `guids` are random, so only what looks like one searches them."""
        if not self.words:
            return True
        text, ids = " ".join(texts).lower(), " ".join(guids).lower()
        return all(whole.search(text) or (part and part in ids) for whole, part in self._patterns)

    def matches_instance(self, actual: ActualLRP) -> bool:
        name = instance_name(actual.process_guid, actual.index)
        return self.matches(name, actual.cell_id, guids=[actual.instance_guid])

    async def instances(self, bbs: EmbeddedBBS) -> list[ActualLRP]:
        """Returns the instances that a word names, as `worker/4` or by a part of their guid."""
        if named := next(filter(None, map(_INSTANCE_NAME.fullmatch, self.words)), None):
            ending, index = named[1], int(named[2])
            return [
                actual
                async for guid in paced(list(bbs.desired))
                if guid.lower().endswith(ending)
                for actual in bbs.actual_lrps(process_guid=guid, index=index)
            ]
        if part := max(map(_guid_part, self.words), key=len, default=""):
            return [each async for each in paced(bbs.actual_lrps()) if part in each.instance_guid]
        return []


def instance_name(guid: str, index: int | None) -> str:
    """Names an instance as the pages do, as in `worker/4`. With no index, it is the guid."""
    return guid if index is None else f"{guid}/{index}"


def _guid_part(word: str) -> str:
    """Returns the word if it could be a part of a random guid, and otherwise nothing."""
    part = word.strip("*")
    return part if _PART_OF_A_GUID.fullmatch(part) else ""


def _pattern(word: str) -> re.Pattern[str]:
    literal = re.escape(word.strip("*"))
    if _guid_part(word):  # A workload's name may be a random guid too.
        return re.compile(literal)
    before = r"(?<!\d)" if word[0].isdigit() else ""
    after = r"(?!\d+(?![a-z\d]))" if word[-1].isdigit() else ""
    return re.compile(before + literal + after)
