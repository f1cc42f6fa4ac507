from tests.support.loggregator import open_receiver, write_certificates


async def test_each_thing_that_keeps_lines_from_loggregator_is_named(doctor, tmp_path, monkeypatch):
    for name in ("dial._REJECTION_WAIT_S", "dial.TIMEOUT_S", "TIMEOUT_S"):
        monkeypatch.setattr(f"rep.doctor.{name}", 60)

    async def finding(status, keys):
        return (await doctor(loggregator=keys)).only("loggregator", status)

    assert "is off" in await finding("skip", {})
    assert "loggregator_ca_path: is not set" in await finding("fail", {"loggregator_api_port": 1})
    async with open_receiver(tmp_path) as metron:
        assert "accepts the cell's certificate" in await finding("ok", metron.settings)
        foreign = write_certificates(tmp_path, "foreign")
        assert "Put the CA" in await finding("fail", metron.settings | foreign)
        del foreign["loggregator_ca_path"]
        assert "does not accept" in await finding("fail", metron.settings | foreign)
        assert metron.envelopes == []
    async with open_receiver(tmp_path, "another") as metron:
        assert "for the name metron" in await finding("fail", metron.settings)
