import asyncio

from rep.doctor.volumes import check_volumes
from tests.support.simulated import make_config
from tests.support.volume_driver import open_driver


async def test_a_driver_that_does_not_answer_fails_the_check(tmp_path):
    async def findings():
        config = make_config(backend="docker", **driver.settings)
        return await asyncio.to_thread(list, check_volumes(config))

    async with open_driver(tmp_path) as driver:
        (finding,) = await findings()
        assert (finding.status, finding.detail) == ("ok", "volume drivers: dirs")
        driver.replies["Activate"] = '{"Err": "still starting"}'
        (finding,) = await findings()
    assert finding.status == "fail"
    assert finding.detail == f"volume driver dirs: {driver.paths}/dirs.json: still starting"
