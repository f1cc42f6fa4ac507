import pytest

from tests.chaos.run import run_chaos


@pytest.mark.docker
@pytest.mark.timeout(400)
async def test_a_short_run_loses_nothing(tmp_path):
    faults, damage = await run_chaos(tmp_path, seed=1, tasks=24, lrps=3, kills=6)
    assert faults["kills"] == 6
    assert {kind: victims for kind, victims in damage.items() if victims} == {}
