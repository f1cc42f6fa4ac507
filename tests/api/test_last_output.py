from rep.output.store import CellSink
from tests.support import work
from tests.support.cluster import desired_lrp
from tests.support.waiting import eventually


async def test_a_stopped_instance_has_its_output_before_its_container_has_gone(api, monkeypatch):
    monkeypatch.setattr(CellSink, "end", lambda _self, _guid: None)
    await api.apply(desired_lrp("web", 1, work.sim(says="hello\n", hold=True)))

    async def has_output():
        return await api.get("/api/output/web?all=1") == "[0] hello\n"

    async def has_stopped():
        return not await api.get("/api/instances")

    await eventually(has_output)
    async with api.http.patch(f"{api.url}/api/lrps/web", json={"instances": 0}) as response:
        assert response.ok
    await eventually(has_stopped)
    assert await has_output()
