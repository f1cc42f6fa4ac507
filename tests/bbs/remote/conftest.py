import pytest

from rep.bbs.remote import transport
from rep.bbs.remote.client import open_bbs
from rep.bbs.remote.locket import open_locket
from tests.support.fake_diego import open_diego
from tests.support.logs import CapturedLog


@pytest.fixture
def log():
    return CapturedLog()


@pytest.fixture
async def diego(tmp_path):
    async with open_diego(tmp_path) as diego:
        yield diego


@pytest.fixture
def no_pauses(monkeypatch):
    monkeypatch.setattr(transport, "RETRY_PAUSE_S", 0)


@pytest.fixture
async def bbs(diego, log):
    context = diego.certificates.client_context()
    async with open_bbs(diego.bbs.address, ssl=context, timeout_s=30, logger=log.logger) as bbs:
        yield bbs


@pytest.fixture
async def locket(diego):
    context = diego.certificates.client_context()
    async with open_locket(diego.locket.address, ssl=context, timeout_s=30) as locket:
        yield locket
