import pytest

from tests.chaos.run import run_chaos

pytestmark = [pytest.mark.docker, pytest.mark.timeout(400)]


async def test_a_short_run_loses_nothing(tmp_path):
    faults, damage = await run_chaos(tmp_path, seed=1, tasks=24, lrps=3, kills=6)
    assert faults["kills"] == 6
    assert {kind: victims for kind, victims in damage.items() if victims} == {}


@pytest.mark.stack
@pytest.mark.local_engine
async def test_nor_does_a_cluster_with_the_proxy_and_egress_rules(tmp_path):
    sizes = {"tasks": 3, "lrps": 1, "kills": 2}
    faults, damage = await run_chaos(tmp_path, seed=1, **sizes, cluster=True, stack=True)
    assert faults["kills"] == 2
    assert {kind: victims for kind, victims in damage.items() if victims} == {}
