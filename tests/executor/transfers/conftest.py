import random
import ssl

import pytest
from blockbuster import blockbuster_ctx

from rep.executor.transfers.client import Timing
from rep.executor.transfers.http import HTTPTransfers
from tests.support.blobstore import Blobstore
from tests.support.logs import CapturedLog


@pytest.fixture
async def blobs():
    async with Blobstore() as blobs:
        yield blobs


@pytest.fixture
def log():
    return CapturedLog()


@pytest.fixture
def cache_path(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def work_dir(tmp_path):
    """No test may leave anything in it."""
    path = tmp_path / "work"
    path.mkdir()
    yield path
    assert list(path.iterdir()) == []


@pytest.fixture
def start(cache_path, work_dir, log):
    """Makes an `HTTPTransfers` that retries without pausing, and may not block the loop."""

    def start(*, max_cache_size_bytes=10**9, min_free_bytes=0, tls=None, **timing):
        return HTTPTransfers(
            cache_path=cache_path,
            work_dir=work_dir,
            max_cache_size_bytes=max_cache_size_bytes,
            min_free_bytes=min_free_bytes,
            ssl=tls or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            uploader_log=log.logger.session("URLUploader"),
            rng=random.Random(1),
            timing=Timing(**{"download_pauses_s": (0, 0, 0), "jitter_s": 0, **timing}),
        )

    with blockbuster_ctx("rep.executor.transfers"):
        yield start


@pytest.fixture
async def transfers(start):
    async with start() as transfers:
        yield transfers
