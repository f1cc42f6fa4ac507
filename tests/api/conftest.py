import pytest

from tests.support.cluster import running_cluster


@pytest.fixture
async def api():
    async with running_cluster() as api:
        yield api
