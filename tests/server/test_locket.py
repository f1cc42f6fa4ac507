"""Locket and `auctioneer.json`, as `rep up --tls` gives them."""

import asyncio
import json
import ssl
from contextlib import asynccontextmanager

import pytest
from msgspec.structs import replace

from rep.base.virtual import VirtualLoop
from rep.bbs.embedded import locks
from rep.bbs.embedded.locks import LockError, Locks
from rep.bbs.remote.locket import LockCollisionError, LocketError, LockNotFoundError, open_locket
from rep.model.presence import LOCK, PRESENCE, Resource
from tests.support.cluster import running_cluster

MINE = Resource(key="k", owner="me", value="v", type="lock", type_code=LOCK)
YOURS = replace(MINE, owner="you")


@asynccontextmanager
async def locket_of(settings, *, with_certificate=True):
    tls = ssl.create_default_context(cafile=settings["locket_ca_cert_file"])
    if with_certificate:
        tls.load_cert_chain(settings["locket_client_cert_file"], settings["locket_client_key_file"])
    async with open_locket(settings["locket_address"], ssl=tls, timeout_s=30) as locket:
        yield locket


async def test_the_auctioneers_file_leads_to_a_locket_that_demands_a_certificate():
    async with running_cluster(tls=True, auctioneer="https://127.0.0.1:19016") as api:
        settings = json.loads(api.served.auctioneer_config.read_text())
        env = api.served.cfdot_env
        assert settings["listen_address"] == "127.0.0.1:19016"
        assert settings["server_cert_file"] == env["CLIENT_CERT_FILE"]
        assert settings["bbs_address"] == env["BBS_URL"]
        assert settings["locket_address"] == env["LOCKET_API_LOCATION"]
        async with locket_of(settings) as locket:
            await locket.lock(MINE, 600)
            assert await locket.fetch("k") == MINE
            for refused in (locket.lock(YOURS, 600), locket.release(YOURS)):
                with pytest.raises(LockCollisionError, match="AlreadyExists desc = lock-collision"):
                    await refused
            with pytest.raises(LocketError, match="InvalidArgument desc = invalid-ttl"):
                await locket.lock(MINE, 0)
            listed = await locket._call("FetchAll", {"type_code": PRESENCE})
            cells = [json.loads(each["value"]) for each in listed["resources"]]
            assert {c["cell_id"]: c["rep_url"] for c in cells} == {
                cell_id: member.rep_url for cell_id, member in api.served.cluster.members.items()
            }
            await locket.release(MINE)
            with pytest.raises(LockNotFoundError):
                await locket.fetch("k")
        async with locket_of(settings, with_certificate=False) as locket:
            with pytest.raises(LocketError, match="Unavailable"):
                await locket.fetch("k")


def test_a_lock_lasts_from_its_last_renewal_and_then_frees_its_place(monkeypatch):
    monkeypatch.setattr(locks, "MAX_KEYS", 1)

    async def play():
        table = Locks(dict)
        for _ in range(2):
            table.lock(MINE, 15)
            await asyncio.sleep(14)
        assert table.fetch_all(LOCK) == [MINE]
        with pytest.raises(LockError, match="limit of 1 keys"):
            table.lock(replace(MINE, key="other"), 15)
        await asyncio.sleep(2)
        table.lock(YOURS, 1)
        await asyncio.sleep(2)
        table.lock(replace(MINE, key="other"), 15)
        assert [each.key for each in table.fetch_all(LOCK)] == ["other"]

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        runner.run(play())


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"owner": ""}, "invalid-owner"),
        ({"type_code": 0}, "invalid-type"),
        ({"type_code": 3}, "invalid-type"),
        ({"value": "v" * 4096}, "over the limit of 4096 bytes"),
    ],
)
async def test_a_bad_lock_is_refused(change, error):
    with pytest.raises(LockError, match=error):
        Locks(dict).lock(replace(MINE, **change), 15)
