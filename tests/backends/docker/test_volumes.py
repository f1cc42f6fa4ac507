"""Named volumes and host paths on a real engine."""

import io
import tarfile
import uuid
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from rep.backends.docker import exact_mounts
from rep.backends.protocol import (
    BackendError,
    ContainerSpec,
    Mount,
    NamedVolume,
    Owner,
    ProcessSpec,
)
from rep.model.rootfs import DockerImage, Preloaded
from tests.support.engine import busybox_rootfs, ensure_image, make_docker_backend

pytestmark = pytest.mark.docker


@asynccontextmanager
async def engine_backend(work_dir):
    backend = make_docker_backend(Owner("volumes", str(uuid.uuid4())), work_dir)
    await backend.prepare()
    try:
        yield backend
    finally:
        for handle in await backend.handles():
            await backend.destroy(handle)
        for volume in await backend.volumes():
            await backend.remove_volume(volume.name)
        await backend.close()


async def run(backend, script, *mounts, user="vcap", rootfs=None):
    """What a script prints in a container of its own."""
    spec = ContainerSpec(
        handle="c",
        rootfs=rootfs or Preloaded("cflinuxfs4"),
        memory_bytes=2**26,
        max_pids=50,
        mounts=mounts,
    )
    printed = bytearray()
    try:
        container = await backend.create(spec)
        wanted = ProcessSpec(id="p", path="sh", args=("-c", script), user=user, dir="/")
        await (await container.run(wanted, lambda _, data: printed.extend(data))).wait()
    finally:
        await backend.destroy("c")
    return printed.decode()


def seeded_image():
    """Like a database's image: its data directory is a VOLUME, and its own user's alone."""
    with tarfile.open(fileobj=(buffer := io.BytesIO(busybox_rootfs())), mode="a") as tar:
        for name, mode, owner in (("db", 0o700, 999), ("srv", 0o755, 0)):
            directory, file = tarfile.TarInfo(name), tarfile.TarInfo(f"{name}/seed")
            directory.type, directory.mode, file.mode = tarfile.DIRTYPE, mode, 0o644
            directory.uid = file.uid = owner
            tar.addfile(directory)
            tar.addfile(file)
    tag = ensure_image("rep-test-seeded:1", changes=["VOLUME /db"], rootfs=buffer.getvalue())
    return DockerImage(tag)


@pytest.fixture
def image():
    return seeded_image()


def named(name, target, user, *, writable=True, shared=False):
    return Mount(Path(), target, writable=writable, volume=NamedVolume(name, user, shared))


async def test_a_volume_starts_as_the_image_has_it_and_each_user_can_write_it(tmp_path, image):
    async with engine_backend(tmp_path) as backend, engine_backend(tmp_path) as other_cluster:
        mounts = named("db", "/db", "999"), named("srv", "/srv", "999"), named("new", "/new", "999")
        script = "stat -c '%u %a' /db; for d in db srv new; do echo 1 >>/$d/seed; done"
        assert await run(backend, script, *mounts, user="999", rootfs=image) == "999 700\n"

        mounts = (
            named("srv", "/a", "vcap"),
            named("new", "/b", "vcap", shared=True),
            named("db", "/c", "vcap", writable=False),
        )
        before = await backend.volumes()
        script = "cat /a/seed /b/seed; touch /a/x /b/x; stat -c '%u %a' /a /a/seed /b /c"
        assert await run(backend, script, *mounts) == "1\n1\n2000 755\n999 644\n999 777\n999 700\n"
        assert sorted(each.name for each in await backend.volumes()) == ["db", "new", "srv"]
        assert set(before) == set(await backend.volumes())  # Writing changes no `created_at`.
        assert (await other_cluster.volumes(), await backend.handles()) == ([], set())


@pytest.mark.local_engine
async def test_a_path_that_becomes_a_link_while_the_container_starts_is_refused(tmp_path):
    allowed, other = tmp_path.resolve() / "allowed", tmp_path.resolve() / "other"
    for directory in (allowed / "src", other / "src"):
        directory.mkdir(parents=True)
    async with engine_backend(tmp_path) as backend:
        start = backend._start

        async def start_while_swapped(*arguments):
            allowed.rename(tmp_path / "aside")
            allowed.symlink_to(other)
            await start(*arguments)
            allowed.unlink()
            (tmp_path / "aside").rename(allowed)

        backend._start = start_while_swapped
        mount = Mount(allowed / "src", "/src", writable=True, exact=True)
        with pytest.raises(BackendError, match="the engine has another file there"):
            await run(backend, "touch /src/x", mount, user="root")
    assert [*(allowed / "src").iterdir(), *(other / "src").iterdir()] == []


@pytest.mark.local_engine
async def test_a_directory_with_other_numbers_is_known_by_a_token(tmp_path, monkeypatch):
    """As under Docker Desktop, whose virtual machine shares the host's directories."""
    monkeypatch.setattr(exact_mounts, "_is_same", lambda *_: False)
    (source := tmp_path.resolve() / "src").mkdir()
    async with engine_backend(tmp_path) as backend:
        mount = Mount(source, "/src", exact=True)
        assert await run(backend, "ls -A /src; echo ran", mount, user="root") == "ran\n"
