import pytest

from tests.support.agent import running_agent
from tests.support.blobstore import Blobstore

BRISK = {
    "graceful_shutdown_interval": "2s",
    "unhealthy_monitoring_interval": "100ms",
    "healthy_monitoring_interval": "200ms",
}


@pytest.fixture(params=[pytest.param("docker", marks=pytest.mark.docker), "process"])
def backend(request):
    return request.param


@pytest.fixture
async def agent(backend, tmp_path):
    async with running_agent(backend, tmp_path, **BRISK) as agent:
        yield agent


@pytest.fixture
async def blobs():
    async with Blobstore() as blobs:
        yield blobs
