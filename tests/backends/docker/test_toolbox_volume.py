"""The volume from which an image without the toolbox gets it."""

import pytest

from rep.backends.docker.toolbox_volume import ToolboxVolume
from rep.backends.protocol import BackendError
from rep.model.rootfs import DockerImage
from tests.backends.workloads import box, finish, script, stdout_of
from tests.support.engine import docker, ensure_image

pytestmark = pytest.mark.docker


def volumes_of(owner):
    filters = f"--filter=label=rep.owner={owner.uuid}", "--filter=label=rep.toolbox"
    return docker("volume", "ls", "--quiet", *filters).split()


def on_an_image(handle):
    return box(handle, rootfs=DockerImage(ensure_image("rep-test/plain:v1")))


@pytest.mark.usefixtures("_patient_close")
async def test_it_is_shared_and_read_only_and_goes_once_it_is_unused(connect, owner, remote):
    backend = await connect(endpoint=remote.endpoint)
    first, _ = [await backend.create(on_an_image(handle)) for handle in ("first", "second")]
    [volume] = volumes_of(owner)
    status, output = await finish(first, script("rm /.rep/busybox", user="root"))
    assert (status, b"Read-only" in output.stderr) == (1, True)
    assert await stdout_of(first, script("stat -c %a /.rep/run")) == b"700\n"
    await backend.close()

    successor = await connect()
    assert await stdout_of(await successor.lookup("second"), script("echo hi")) == b"hi\n"
    assert volumes_of(owner) == [volume]
    for handle in await successor.handles():
        await successor.destroy(handle)
    await successor.close()
    assert volumes_of(owner) == []


async def test_it_is_filled_again_after_a_prune(backend, owner, monkeypatch):
    async def declare_and_prune():
        mount = await declare()
        docker("volume", "rm", mount["Source"])
        return mount

    declare = backend._host.toolbox.declare
    await declare_and_prune()
    with monkeypatch.context() as patch:  # Now at the worst moment, just before the create.
        patch.setattr(backend._host.toolbox, "declare", declare_and_prune)
        with pytest.raises(BackendError, match=r"rep/|read-only"):
            await backend.create(on_an_image("unlucky"))
    container = await backend.create(on_an_image("next"))
    assert await stdout_of(container, script("echo hi")) == b"hi\n"


async def test_it_needs_no_labels_in_a_mount_which_podman_ignores(backend, owner, monkeypatch):
    mount = ToolboxVolume._mount

    def unlabelled(*args, **options):
        declared = mount(*args, **options)
        del declared["VolumeOptions"]["Labels"]
        return declared

    monkeypatch.setattr(ToolboxVolume, "_mount", unlabelled)
    _, second = [await backend.create(on_an_image(handle)) for handle in ("first", "second")]
    assert await stdout_of(second, script("echo hi")) == b"hi\n"
    assert len(volumes_of(owner)) == 1
