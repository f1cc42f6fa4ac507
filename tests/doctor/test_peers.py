import socket

import pytest
from aiohttp import web

from rep.agent.state_dir import open_state_dir
from rep.model.config import Config
from tests.support.blobstore import Blobstore

PEERS = ("bbs", "locket")


def both_at(port, host="127.0.0.1"):
    return {"bbs_address": f"https://{host}:{port}", "locket_address": f"{host}:{port}"}


@pytest.fixture
def hosts(monkeypatch):
    """Stands in for DNS."""
    known, real = {"127.0.0.1": "127.0.0.1", "0.0.0.0": "0.0.0.0"}, socket.getaddrinfo

    def getaddrinfo(host, *args, **options):
        if host not in known:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return real(known[host], *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    return known


async def test_a_sound_cell_passes_and_changes_nothing(doctor, diego, joined, tmp_path):
    report = await doctor(**joined, state_dir=tmp_path / "state")
    assert [report.statuses(each) for each in ("rep-url", *PEERS)] == [["ok"], *[["ok"] * 2] * 2]
    assert report.of("bbs")[1].detail == "instances will be reported at 127.0.0.1"
    assert "is free" in report.of("locket")[1].detail
    assert [call.name for call in diego.bbs.calls + diego.locket.calls] == ["/v1/ping", "Fetch"]
    assert not (tmp_path / "state").exists()


async def test_an_embedded_bbs_has_no_peers(doctor):
    report = await doctor()
    for check in ("rep-url", "locket-cert", *PEERS):
        assert report.statuses(check) == ["skip"]


async def test_a_cell_id_may_be_held_only_by_this_cell(doctor, diego, joined):
    diego.locket.hold({"key": "127", "owner": "a-stranger"}, 600)
    assert "another cell, with owner a-stranger" in (await doctor(**joined)).only("locket", "fail")
    with open_state_dir(Config(cell_id="127", backend="sim")) as state:
        assert (await doctor(**joined)).statuses("locket") == ["ok", "fail"]
        diego.locket.hold({"key": "127", "owner": state.owner.uuid}, 600)
        assert "held by this cell" in (await doctor(**joined)).of("locket")[1].detail


async def test_our_certificate_is_refused(doctor, diego, joined):
    report = await doctor(**joined | diego.certificates.foreign._asdict())
    for peer in PEERS:
        assert "does not accept cert_file" in report.only(peer, "fail")


async def test_their_certificate_is_not_trusted(doctor, diego, joined):
    report = await doctor(**joined | {"ca_cert_file": diego.certificates.foreign_ca_file})
    for peer in PEERS:
        assert "Put the CA that issued it in ca_cert_file" in report.only(peer, "fail")


async def test_their_certificate_has_another_name(doctor, diego, joined, hosts):
    hosts["alias.test"] = "127.0.0.1"
    report = await doctor(**joined | both_at(diego.bbs.port, "alias.test"))
    assert "In bbs_address, use a name that the certificate is for" in report.only("bbs", "fail")


async def test_a_port_that_is_closed_or_silent_or_plain(doctor, joined):
    async def fails_with(port, text):
        report = await doctor(**joined | both_at(port))
        for peer in PEERS:
            assert text in report.only(peer, "fail")

    with socket.socket() as sock:
        sock.bind(("127.0.0.1", 0))
        await fails_with(sock.getsockname()[1], "Connection refused")
        sock.listen()
        await fails_with(sock.getsockname()[1], "no answer in 3s")
    async with Blobstore() as plain:
        await fails_with(plain.port, "no TLS handshake")


async def test_a_server_that_shakes_hands_but_does_not_serve(doctor, diego, joined):
    async def starting(_call):
        return web.Response(status=503)

    diego.bbs.intercept = starting
    report = await doctor(**joined | both_at(diego.bbs.port))
    assert "status 503" in report.only("bbs", "fail")
    assert "Check that locket_address names Locket" in report.only("locket", "fail")


async def test_one_bad_file_is_one_failure(doctor, joined):
    report = await doctor(**joined | {"key_file": "/no/such/key"})
    assert [check for check, finding in report if finding.status == "fail"] == ["cell-cert"]


async def test_names_must_resolve(doctor, joined, hosts):
    report = await doctor(**joined | both_at(1, "diego.test") | {"advertise_domain": "test"})
    assert "127.test does not resolve" in report.only("rep-url", "fail")
    for peer in PEERS:
        assert "diego.test does not resolve" in report.only(peer, "fail")


async def test_the_cell_must_listen_where_its_name_leads(doctor, joined, hosts):
    hosts["a-b.test"] = "127.0.0.2"
    named = joined | {"cell_id": "a_b", "advertise_domain": "test"}
    assert "listens only on 127.0.0.1" in (await doctor(**named)).only("rep-url", "fail")
    assert (await doctor(**named, listen_addr_securable="0.0.0.0:0")).statuses("rep-url") == ["ok"]


async def test_a_name_that_leads_to_another_machine(doctor, joined, hosts):
    hosts["stock.test"] = "192.0.2.1"  # Only resolved, and never dialled.
    copied = {"cell_id": "stock", "advertise_domain": "test", "listen_addr_securable": "0.0.0.0:0"}
    report = await doctor(**joined | copied)
    assert "192.0.2.1, which is not this machine" in report.only("rep-url", "warn")


async def test_ports_that_only_a_proxy_would_publish(doctor, joined):
    report = await doctor(**joined, enable_unproxied_port_mappings=False)
    assert "no instance would get a port" in report.only("ports", "fail")


async def test_a_joined_cell_is_told_of_the_newest_vocabulary(doctor, joined):
    assert 'Set log_vocabulary to "2026"' in (await doctor(**joined)).only("log", "warn")
    assert (await doctor(**joined, log_vocabulary=2026)).statuses("log") == []
    assert (await doctor()).statuses("log") == []
