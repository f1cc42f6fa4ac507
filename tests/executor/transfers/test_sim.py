import pytest

from rep.backends.sim import SimWorld
from rep.executor.transfers.protocol import Source
from rep.executor.transfers.sim import SimTransfers
from tests.support.logs import CapturedLog


@pytest.mark.looptime
async def test_simulated_transfers_take_time_and_make_no_file(looptime):
    transfers, source = SimTransfers(CapturedLog().logger, SimWorld()), Source(url="sim://app")
    async with (
        transfers.fetch(source) as archive,
        transfers.fetch_directory(source) as directory,
        transfers.spool() as spooled,
    ):
        await transfers.upload(spooled, "sim://droplet")
        assert not any(path.exists() for path in (archive.path, directory.path, spooled))
    assert float(looptime) == pytest.approx(0.03)
