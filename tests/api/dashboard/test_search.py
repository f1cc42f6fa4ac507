"""What the filter boxes find."""

from urllib.parse import urlencode

import pytest
from aiohttp.test_utils import make_mocked_request

from rep.api.dashboard.search import Search

GUID = "3fa41234-77c1-4e0b-6d2a-90b1"


@pytest.mark.parametrize(
    ("typed", "text", "found"),
    [
        ("cell-1", "cell-1", True),
        ("cell-1", "cell-17", False),
        ("cell-1", "cell-17 cell-1", True),
        ("cell-1*", "cell-17", True),
        ("CELL", "cell-17", True),
        ("z1", "z10", False),
        ("7", "cell-17", False),
        ("*7", "cell-17", True),
        ("worker/4", "worker/4", True),
        ("worker/4", "worker/41", False),
        ("db-1", "db-17", False),
        ("run-3", "run-34ab", True),
        ("3fa4", GUID, True),
        ("3fa41234-7", GUID, True),
        ("a.c (", "abc (", False),
        ("web crashed", "web/0 running", False),
    ],
)
def test_numbers_match_whole_and_all_else_in_part(typed, text, found):
    assert Search(make_mocked_request("GET", f"/?{urlencode({'q': typed})}")).matches(text) is found


def test_every_list_finds_an_instance_by_its_name_and_by_its_guid(own):
    own.start("--cells", "18")
    own.lrp("worker", 42)
    own.lrp("other")
    actuals = own.until(
        "/api/instances?process_guid=worker&state=running", lambda found: len(found) == 42
    )
    [actual] = [each for each in actuals if each["index"] == 4]
    guid, cell_id = actual["instance_guid"], actual["cell_id"]

    def find(view, q, *fields, **query):
        page = own.call("GET", f"/ui/{view}?{urlencode({'q': q, **query})}")
        return {tuple(map(row.get, fields)) for row in page.get("containers", page)["rows"]}

    for q in ("worker/4", guid, guid[:8].upper()):
        assert find("events", q, "guid", "index") == {("worker", 4)}
        assert find("workloads", q, "guid") == {("worker",)}
        assert find("cells", q, "cell_id") == {(cell_id,)}
        assert find("cell", q, "guid", "index", id=cell_id) == {("worker", 4)}
        assert find("instances", q, "index", guid="worker") == {(4,)}
    assert find("workloads", "worker/42", "guid") == set()
    for view, query in [("events", {}), ("cells", {}), ("instances", {"guid": "worker"})]:
        assert find(view, "cell-1", "cell_id", **query) == {("cell-1",)}
