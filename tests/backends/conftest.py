import uuid
from contextlib import AsyncExitStack

import pytest

from rep.backends.protocol import Owner
from tests.backends.docker.proxy import RemoteProxy
from tests.backends.workloads import STACK
from tests.support.engine import make_docker_backend


@pytest.fixture
def owner():
    return Owner("cell-1", str(uuid.uuid4()))


@pytest.fixture
async def endpoint(kind):
    """For the kind `docker-remote`, an engine that needs copies of files and probes from inside."""
    if kind == "docker-remote":
        async with RemoteProxy() as proxy:
            yield proxy.endpoint
    else:
        yield None


@pytest.fixture
def make_backend(kind, endpoint, tmp_path):
    """Makes unprepared backends of the `kind` under test, all on one machine."""
    if kind.startswith("docker"):
        return lambda owner: make_docker_backend(owner, tmp_path, endpoint=endpoint)
    if kind == "process":
        from rep.backends.process import ProcessBackend

        return lambda owner: ProcessBackend(owner=owner, root=tmp_path / "state", stacks=[STACK])
    from rep.backends.sim import SimBackend, SimWorld

    world = SimWorld()
    return lambda owner: SimBackend(owner=owner, stacks=[STACK], world=world)


@pytest.fixture
async def connect(make_backend):
    """Gives prepared backends. Afterwards closes them and destroys what their owners left."""
    owners = set()
    async with AsyncExitStack() as opened:

        async def connect(owner):
            owners.add(owner)
            backend = make_backend(owner)
            opened.push_async_callback(backend.close)
            await backend.prepare()
            return backend

        yield connect
        for owner in list(owners):
            sweeper = await connect(owner)
            for handle in await sweeper.handles():
                await sweeper.destroy(handle)


@pytest.fixture
async def backend(connect, owner):
    return await connect(owner)
