"""LRPs with checks and sidecars end as they did on the real Diego."""

import asyncio
import json
import re

import pytest

from tests.support.agent import running_agent
from tests.support.reference import CAPTURES
from tests.support.work import lrp

pytestmark = [pytest.mark.reference, pytest.mark.docker]


def masked(reason):
    reason = re.sub(r"\d+\.\d+\.\d+\.\d+", "IP", reason)
    return re.sub(r"(healthy after| in) [\d.]+m?s", r"\1 DURATION", reason)


@pytest.mark.parametrize("name", ["lrp-check-definition", "lrp-variants", "lrp-checks-disabled"])
async def test_lrps_end_as_recorded(name, tmp_path):
    scenario = json.loads((CAPTURES / "outcomes.json").read_text())[name]
    settings = {"enable_declarative_healthcheck": False, **scenario["rep_config_changes"]}
    settings.pop("declarative_healthcheck_path", None)

    async def replay(work):
        guid, (outcome,) = work["guid"], work["outcome"]
        await agent.post(lrp(guid) | {"definition": work["definition"]})
        # The real BBS had a crashed one auctioned again. Here it stays as it ended.
        actual = await agent.lrp_is(guid, "CRASHED" if outcome["crash_count"] else "RUNNING")
        assert masked(actual.get("crash_reason", "")) == masked(outcome["crash_reason"])
        assert actual["OptionalRoutable"]["routable"] == outcome["routable"]

    async with running_agent("docker", tmp_path, **settings) as agent:
        await asyncio.gather(*map(replay, scenario["work"]))
        survivors = {w["guid"] for w in scenario["work"] if not w["outcome"][0]["crash_count"]}
        for each in await agent.get("/api/lrps"):
            (actual,) = each["actual"]
            assert (actual["state"] == "RUNNING") == (actual["process_guid"] in survivors)
