import uuid

import pytest

from rep.backends.protocol import Owner
from tests.backends.docker.proxy import RemoteProxy
from tests.backends.workloads import box
from tests.support.engine import docker, leftovers, make_docker_backend
from tests.support.engine_proxy import EngineProxy


@pytest.fixture
def owner():
    return Owner(f"cell-{uuid.uuid4().hex[:8]}", str(uuid.uuid4()))


@pytest.fixture
def new_tag():
    """Gives unused image names, and afterwards removes the images."""
    tags = []

    def new_tag(registry=""):
        tags.append(f"{registry}rep-test/{uuid.uuid4().hex[:12]}:v1")
        return tags[-1]

    yield new_tag
    if tags:
        docker("rmi", "--force", *tags)


class OwnImages(set):
    def add_for(self, container):
        self.add(docker("inspect", "--format", "{{.Image}}", container.id))


@pytest.fixture
def stack_images():
    """Removes the images that a test has had built or pulled for itself."""
    images = OwnImages()
    yield images
    if images:
        docker("rmi", "--force", *images)


@pytest.fixture
async def connect(owner, tmp_path, new_tag, stack_images):
    """Gives prepared backends. Asks for the images' fixtures so that containers go first."""
    backends = []

    async def connect(**overrides):
        backends.append(make_docker_backend(owner, tmp_path, **overrides))
        await backends[-1].prepare()
        return backends[-1]

    yield connect
    sweeper = await connect()
    for handle in await sweeper.handles():
        await sweeper.destroy(handle)
    for backend in backends:
        await backend.close()
    assert leftovers(owner.cell_id) == []


@pytest.fixture
async def backend(connect):
    return await connect()


@pytest.fixture
async def container(backend):
    return await backend.create(box())


@pytest.fixture
async def proxy():
    async with EngineProxy() as proxy:
        yield proxy


@pytest.fixture
async def remote():
    async with RemoteProxy() as proxy:
        yield proxy
