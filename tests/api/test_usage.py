import asyncio

from rep.api import usage
from rep.backends.process.backend import ProcessBackend
from tests.support.cluster import desired_lrp, running_cluster
from tests.support.work import sh


async def test_only_what_is_asked_for_is_measured_and_readings_are_shared(tmp_path, monkeypatch):
    calls, measure = [], ProcessBackend.usage

    async def counted(backend, handles=None, *, disk=True):
        if handles is not None:  # The cell's own sampling names none.
            calls.append((handles, disk))
        return await measure(backend, handles, disk=disk)

    monkeypatch.setattr(ProcessBackend, "usage", counted)
    monkeypatch.setattr(usage, "_FIRST_INTERVAL_S", 0.01)
    for name in ("_FRESH_S", "_STALE_S", "_DISK_INTERVAL_S"):
        monkeypatch.setattr(usage, name, 600)
    async with running_cluster("process", cells=1, state_dir=str(tmp_path)) as api:
        await api.apply(desired_lrp("web", 2, sh("sleep 600")))
        assert calls == []
        first, second = await asyncio.gather(*(api.get("/api/usage?name=web/1") for _ in range(2)))
        assert first == second
        [row] = first
        assert calls == [({row["guid"]}, True), ({row["guid"]}, False)]
        assert (row["name"], row["index"], row["memory_limit_bytes"]) == ("web", 1, 64 * 2**20)


async def test_sim_is_refused_by_name():
    async with running_cluster() as api:
        status, reply = await api.request("GET", "/api/usage")
    assert (status, "the sim backend" in reply["error"]) == (409, True)
