"""Every format that was ever released opens, whole. Each fixture's agent was killed mid-work."""

import json
import shutil
import sqlite3
import time
from contextlib import closing, suppress

import msgspec
import pytest

from rep.store import disk
from rep.store.file import FORMAT_VERSION, StoreFile
from tests.store.make_fixture import FORMATS
from tests.support.agent import running_agent
from tests.support.cluster import running_cluster

pytestmark = pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))


@pytest.fixture
def stored(version, tmp_path, monkeypatch):
    """Copies a fixture, and gives what it answered. Every record must be read from it."""
    unread, load, now_ns = {}, disk._Table.load, time.time_ns

    def checked_load(table):
        records = load(table)
        for key, row in unread.pop(table._name, {}).items():
            assert_holds(json.loads(msgspec.json.encode(records[key])), json.loads(row))
        return records

    def copy(name):
        state = shutil.copytree(FORMATS / str(version) / name, tmp_path / "state")
        expected = json.loads((state / "expected.json").read_text())
        unread.update(StoreFile(state / "rep.db").rows)
        assert any(table.endswith("/steps") for table in unread)
        # Or its finished tasks would have expired.
        behind_ns = now_ns() - expected["made_at_ns"]
        monkeypatch.setattr(time, "time_ns", lambda: now_ns() - behind_ns)
        return expected["answers"]

    monkeypatch.setattr(disk._Table, "load", checked_load)
    yield copy
    assert set(unread) <= {"cells"}


def assert_holds(now, then):
    """Fields may be added."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_holds(now[key], value)
    elif isinstance(then, list):
        for pair in zip(now, then, strict=True):
            assert_holds(*pair)
    elif ".localhost:" not in str(then):  # A route has the port of the day.
        assert now == then


async def assert_answers(client, answers):
    for path, then in answers.items():
        _, now = await client.request("GET", path)
        with suppress(ValueError, TypeError):
            now, then = json.loads(now), json.loads(then)
        assert_holds(now, then)


async def test_a_cells_store_opens(stored, tmp_path):
    answers = stored("cell")
    async with running_agent("sim", tmp_path, cell_id="cell-1") as agent:
        await assert_answers(agent, answers)
        # Simulated containers ended with their agent.
        assert (await agent.finished("midway"))["failure_reason"] == "missing garden container"
        assert (await agent.output("midway")).startswith("one\n")
        await agent.lrp_is("web", "CRASHED")
        await agent.empty()


async def test_a_clusters_store_opens(stored, tmp_path):
    answers = stored("cluster")
    async with running_cluster(state_dir=str(tmp_path / "state")) as api:
        await assert_answers(api, answers)
        assert (await api.get("/api/tasks/midway?wait=1"))["failed"]
        assert len(await api.settled("web")) == 2
    with closing(sqlite3.connect(tmp_path / "state/rep.db")) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (FORMAT_VERSION,)
