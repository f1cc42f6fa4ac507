import pytest

from rep.agent.clean import clean
from rep.agent.state_dir import STORE_NAME
from rep.backends.protocol import Owner
from rep.cluster.machine import _SCRATCH
from rep.lager.logger import MUTED
from rep.store.file import read_identity
from tests.support.cluster import running_cluster
from tests.support.engine import docker, ensure_image, make_docker_backend


@pytest.mark.docker
async def test_clean_removes_the_helper_that_a_killed_cluster_has_left(tmp_path):
    def containers():
        return docker("ps", "--all", "--quiet", f"--filter=label=rep.owner={uuid}").split()

    async with running_cluster("docker", state_dir=str(tmp_path), cells=1):
        pass
    uuid = read_identity(tmp_path / STORE_NAME).uuid
    backend = make_docker_backend(Owner(_SCRATCH, uuid), tmp_path)
    await backend.ping()
    limits = {"Memory": 2**25, "PidsLimit": 16}
    helper = {"Image": ensure_image("rep-test:plain"), "Cmd": ["true"], "HostConfig": limits}
    await backend._inventory.create("scratch-0", helper)
    await backend.close()
    assert len(containers()) == 1
    await clean(tmp_path, MUTED)
    assert containers() == []
