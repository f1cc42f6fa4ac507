"""Where root filesystems and the toolbox come from."""

import asyncio
import base64
import gzip
import json
import os
import sys
import traceback
import uuid
from pathlib import Path

import pytest

from rep.backends.docker import builtin
from rep.backends.protocol import BackendError, ImageDefaults
from rep.lager.logger import Level
from rep.model.rootfs import DockerImage, Preloaded, parse_rootfs
from tests.backends.docker.registry import Registry
from tests.backends.workloads import MIB, STACK, Captured, box, program, script, stdout_of
from tests.support.engine import (
    ABSENT_TOOLBOX,
    USERS,
    busybox_rootfs,
    docker,
    engine_architecture,
    ensure_image,
    leftovers,
)
from tests.support.logs import CapturedLog
from tests.support.waiting import eventually

pytestmark = pytest.mark.docker


def unique_rootfs():
    """The engine would not fetch a layer that it has."""
    return busybox_rootfs(files={**USERS, "unique": uuid.uuid4().bytes})


@pytest.fixture
async def registry():
    async with Registry(unique_rootfs()) as registry:
        yield registry


class TestLocalImages:
    async def test_env_applies_and_the_images_other_settings_do_not(self, backend, new_tag):
        changes = [
            "ENV A=image B=image CONTAINER_ROOT=/wrong",
            'ENTRYPOINT ["false"]',
            'CMD ["false"]',
            "USER vcap",
            "WORKDIR /tmp",
            "EXPOSE 99",
        ]
        tag = ensure_image(new_tag(), changes=changes)
        container = await backend.create(box(rootfs=DockerImage(tag)))
        text = 'echo "$A $B $PWD $(id -u) $CONTAINER_ROOT$REP_SUPERVISOR"'
        spec = script(text, env={"B": "spec"}, user="root")
        assert await stdout_of(container, spec) == b"image spec /root 0 \n"
        assert container.network.host_ports == {}

    async def test_an_image_needs_no_shell_and_no_passwd(self, backend, new_tag):
        tag = ensure_image(new_tag(), rootfs=busybox_rootfs(files={}, applets=["id"]))
        container = await backend.create(box(rootfs=DockerImage(tag)))
        for user, ids in {"root": b"uid=0 gid=0\n", "7:8": b"uid=7 gid=8\n"}.items():
            assert await stdout_of(container, program("id", user=user)) == ids
        spec = program(backend.shell, "-c", "echo a | tr a b", user="")
        assert await stdout_of(container, spec) == b"b\n"
        with pytest.raises(BackendError, match=r'"sh": executable file not found in \$PATH'):
            await container.run(program("sh", user="root"), Captured())
        with pytest.raises(BackendError, match=r"^unable to find user vcap: no matching entries"):
            await container.run(program("id"), Captured())

    async def test_volumes_count_as_disk_and_never_stay(self, backend, new_tag, owner):
        rootfs = DockerImage(ensure_image(new_tag(), changes=["VOLUME /data"]))
        one, two = [await backend.create(box(name, rootfs=rootfs)) for name in ("one", "two")]
        own = '{{range .Mounts}}{{if ne .Destination "/.rep"}}{{.Name}} {{end}}{{end}}'
        volumes = docker("inspect", "--format", own, one.id, two.id)
        await stdout_of(one, script("head -c 2097152 /dev/zero > /data/f", user="root"))
        usage = await backend.usage()
        assert usage["two"].disk_bytes < MIB < 2 * MIB <= usage["one"].disk_bytes < 3 * MIB

        docker("rm", "--force", two.id)
        await backend.destroy("one")
        await backend.destroy("two")
        assert volumes.split()
        assert set(volumes.split()).isdisjoint(docker("volume", "ls", "--quiet").split())

    @pytest.mark.parametrize("name", ["../containers/x:1", "a b:1", "a?b:1"])
    async def test_a_name_cannot_leave_its_url(self, backend, name):
        with pytest.raises(BackendError, match="not a valid image name"):
            await backend.create(box(rootfs=DockerImage(name)))


class TestPulls:
    async def test_one_pull_serves_all_and_the_image_stays(self, connect, proxy, registry, new_tag):
        backend = await connect(endpoint=proxy.endpoint)
        rootfs = DockerImage(new_tag(f"{registry.host}/"))
        registry.answering.clear()
        quitter, stayer = (
            asyncio.create_task(backend.create(box(name, rootfs=rootfs))) for name in "ab"
        )
        await eventually(lambda: registry.requests and proxy.count(rootfs.reference) >= 2)
        quitter.cancel()
        registry.answering.set()
        assert await stdout_of(await stayer, script("echo $FROM_IMAGE")) == b"pulled\n"
        await backend.create(box("c", rootfs=rootfs))
        assert proxy.count("fromImage") == 1

    async def test_a_pull_shows_progress_and_gives_the_defaults(self, backend, registry, new_tag):
        rootfs, seen = DockerImage(new_tag(f"{registry.host}/")), []
        found = await backend.image_defaults(rootfs, progress=lambda *bytes_: seen.append(bytes_))
        assert found.id == docker("inspect", "--format", "{{.Id}}", rootfs.reference)
        assert seen == sorted(seen)
        if seen or not backend._engine.is_podman:  # Podman gives no sizes for a quick pull.
            assert seen[-1][0] == seen[-1][1] > MIB

        changes = ['ENTRYPOINT ["a"]', 'CMD ["b"]', "USER vcap", "WORKDIR /c"]
        changes += ["EXPOSE 99", "EXPOSE 7/udp", "EXPOSE 8"]
        found = await backend.image_defaults(DockerImage(ensure_image(new_tag(), changes=changes)))
        assert found == ImageDefaults(found.id, ("a",), ("b",), "vcap", "/c", (8, 99))

    async def test_credentials_are_sent_and_never_shown(self, connect, registry, new_tag):
        log = CapturedLog(Level.DEBUG)
        backend = await connect(logger=log.logger)
        registry.login = ("guest", "right ~?>é")
        rootfs = DockerImage(new_tag(f"{registry.host}/"))
        with pytest.raises(BackendError, match=f"cannot pull {rootfs.reference}"):
            await backend.create(box(rootfs=rootfs))
        wrong = box(rootfs=rootfs, image_username="guest", image_password="hunter2")
        with pytest.raises(BackendError, match="cannot pull") as refused:
            await backend.create(wrong)
        await backend.create(
            box(rootfs=rootfs, image_username="guest", image_password=registry.login[1])
        )
        assert "hunter2" not in f"{traceback.format_exception(refused.value)}{log.lines}"

    async def test_beside_a_digest_the_tag_is_ignored(self, backend, registry, stack_images):
        url = f"docker://{registry.host}/a/b#v1@{registry.digest}"
        rootfs = parse_rootfs(url, default_stack=STACK)
        registry.publish(unique_rootfs(), "FROM_IMAGE=newer")
        stack_images.add_for(container := await backend.create(box(rootfs=rootfs)))
        assert await stdout_of(container, script("echo $FROM_IMAGE")) == b"pulled\n"

    async def test_a_docker_login_is_used(self, backend, registry, new_tag, tmp_path, monkeypatch):
        registry.login = ("stored", "secret")
        auths = {registry.host: {"auth": base64.b64encode(b"stored:secret").decode()}}
        (tmp_path / "config.json").write_text(json.dumps({"auths": auths}))
        with monkeypatch.context() as patch:
            patch.setenv("DOCKER_CONFIG", str(tmp_path))
            await backend.create(box(rootfs=DockerImage(new_tag(f"{registry.host}/"))))
        assert await backend.handles() == {"box"}

    async def test_a_failure_inside_the_stream_is_an_error(self, backend, registry, new_tag):
        registry.has_layer = False
        with pytest.raises(BackendError, match=r"cannot pull .*(blob|not found)"):
            await backend.create(box(rootfs=DockerImage(new_tag(f"{registry.host}/"))))


class TestPullPolicy:
    @pytest.mark.parametrize(("policy", "runs"), [("missing", b"pulled"), ("always", b"newer")])
    async def test_a_tag_that_has_moved(self, stack_images, connect, registry, policy, runs):
        backend = await connect(pull_policy=policy)
        rootfs = DockerImage(f"{registry.host}/{uuid.uuid4().hex}:v1")
        stack_images.add_for(await backend.create(box("old", rootfs=rootfs)))
        registry.publish(unique_rootfs(), "FROM_IMAGE=newer")
        stack_images.add_for(container := await backend.create(box(rootfs=rootfs)))
        assert await stdout_of(container, script("printf $FROM_IMAGE")) == runs

    @pytest.mark.parametrize("named_by", ["tag", "digest", "id"])
    async def test_always_keeps_one_tenants_image_from_another(
        self, stack_images, connect, registry, named_by, tmp_path, monkeypatch
    ):
        backend = await connect(pull_policy="always")
        registry.login = ("tenant", "secret")
        version = f"@{registry.digest}" if named_by == "digest" else ":v1"
        rootfs = DockerImage(f"{registry.host}/{uuid.uuid4().hex}{version}")
        login = {"image_username": "tenant", "image_password": "secret"}
        stack_images.add_for(container := await backend.create(box(rootfs=rootfs, **login)))
        if named_by == "id":
            rootfs = DockerImage(docker("inspect", "-f{{.Image}}", container.id).rpartition(":")[2])

        # Nor does the operator's own login open it.
        auths = {registry.host: {"auth": base64.b64encode(b"tenant:secret").decode()}}
        (tmp_path / "config.json").write_text(json.dumps({"auths": auths}))
        monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
        for wrong in ({}, login | {"image_password": "guess"}):
            with pytest.raises(BackendError, match="cannot pull"):
                await backend.create(box("other", rootfs=rootfs, **wrong))


class TestPlatforms:
    """The toolbox is native, so a container starts even if its image's programs could not."""

    @pytest.fixture
    def foreign(self, registry):
        """The platform of the registry's image, which is not the engine's."""
        architecture = "arm64" if engine_architecture() == "amd64" else "amd64"
        registry.publish(unique_rootfs(), "FROM_IMAGE=foreign", architecture)
        return f"linux/{architecture}"

    async def test_the_refusal_names_the_remedy(self, backend, registry, foreign):
        with pytest.raises(BackendError, match="set platform, or --platform"):
            await backend.create(box(rootfs=DockerImage(f"{registry.host}/app:v1")))

    @pytest.mark.parametrize("named_by", ["work", "cell"])
    async def test_another_platforms_image_is_pulled_and_run(
        self, connect, registry, new_tag, foreign, named_by, monkeypatch
    ):
        rootfs = DockerImage(new_tag(f"{registry.host}/"), foreign if named_by == "work" else "")
        with monkeypatch.context() as patch:
            patch.setenv("DOCKER_DEFAULT_PLATFORM", foreign if named_by == "cell" else "linux/386")
            backend = await connect()
        container = await backend.create(box(rootfs=rootfs))
        spec = program(backend.shell, "-c", "echo $FROM_IMAGE")
        assert await stdout_of(container, spec) == b"foreign\n"
        requests = registry.requests
        await backend.create(box("again", rootfs=rootfs))
        assert registry.requests == requests

    async def test_one_works_platform_changes_no_others_image(
        self, stack_images, connect, registry, new_tag, foreign
    ):
        registry.publish(unique_rootfs(), "FROM_IMAGE=native", beside=True)
        backend = await connect(stacks={STACK: (name := new_tag(f"{registry.host}/"))})
        other, plain, stack = DockerImage(name, foreign), DockerImage(name), Preloaded(STACK)
        for number, rootfs in enumerate((other, stack, other, plain)):
            stack_images.add_for(
                container := await backend.create(box(f"b{number}", rootfs=rootfs))
            )
            found = await stdout_of(container, program(backend.shell, "-c", "echo $FROM_IMAGE"))
            assert found == (b"foreign\n" if rootfs is other else b"native\n")


class TestStacks:
    async def test_a_stack_is_pulled_ahead_of_its_work(self, connect, registry, new_tag):
        backend = await connect(stacks={STACK: new_tag(f"{registry.host}/")})
        requests = registry.requests
        container = await backend.create(box())
        assert await stdout_of(container, script("echo $FROM_IMAGE")) == b"pulled\n"
        assert registry.requests == requests

    async def test_a_tar_is_imported_until_it_changes(self, stack_images, connect, proxy, tmp_path):
        tar = tmp_path / "rootfs"
        for version, pack in ((b"plain", bytes), (b"gzip", lambda data: gzip.compress(data, 1))):
            tar.write_bytes(pack(busybox_rootfs(files={**USERS, "version": version})))
            await connect(stacks={STACK: str(tar)})
            backend = await connect(stacks={STACK: str(tar)}, endpoint=proxy.endpoint)
            container = await backend.create(box(version.decode()))
            stack_images.add_for(container)
            assert await stdout_of(container, program("cat", "/version")) == version
        assert proxy.count("/images/create") == 0

    @pytest.mark.parametrize("content", [None, b"not a tar" * 100])
    async def test_a_bad_tar_is_named(self, connect, tmp_path, content):
        if content:
            (tmp_path / "bad.tar").write_bytes(content)
        with pytest.raises(BackendError, match=rf'stack "{STACK}" \(.*bad.tar\)'):
            await connect(stacks={STACK: str(tmp_path / "bad.tar")})


class TestToolbox:
    async def test_racing_agents_build_a_stack_with_vcap(self, stack_images, connect, new_tag):
        tag = ensure_image(new_tag(), rootfs=busybox_rootfs(files={}))
        backends = await asyncio.gather(connect(toolbox_image=tag), connect(toolbox_image=tag))
        for number, backend in enumerate(backends):
            container = await backend.create(box(f"box-{number}"))
            stack_images.add_for(container)
            spec = script("touch a /tmp/a && /bin/id")
            assert await stdout_of(container, spec) == b"uid=2000(vcap) gid=2000(vcap)\n"

    async def test_it_is_pulled(self, stack_images, connect, registry, new_tag, monkeypatch):
        with monkeypatch.context() as patch:
            patch.setenv("PATH", os.devnull)
            backend = await connect(toolbox_image=new_tag(f"{registry.host}/"))
        container = await backend.create(box())
        stack_images.add_for(container)
        assert await stdout_of(container, program("whoami")) == b"vcap\n"

    async def test_a_silent_registry_is_tried_once(
        self, stack_images, connect, proxy, registry, new_tag, monkeypatch
    ):
        monkeypatch.setattr(builtin, "_REGISTRY_ANSWER_S", 0.3)
        registry.answering.clear()
        options = {"toolbox_image": new_tag(f"{registry.host}/"), "endpoint": proxy.endpoint}
        await connect(**options)
        stack_images.add_for(await (await connect(**options)).create(box()))
        assert proxy.count("fromImage") == 1

    async def test_with_none_at_all_the_error_says_what_to_install(self, connect, monkeypatch):
        with monkeypatch.context() as patch:
            patch.setenv("PATH", os.devnull)
            with pytest.raises(BackendError, match=r"no toolbox: cannot pull .*busybox-static"):
                await connect(toolbox_image=ABSENT_TOOLBOX)

    async def test_an_unfit_one_is_refused(self, connect, new_tag, owner):
        dynamic = {"bin/busybox": Path(sys.executable).read_bytes()}
        for reason, files in {"not statically linked": dynamic, "no such file": {}}.items():
            tag = ensure_image(new_tag(), rootfs=busybox_rootfs(files=files, applets=[]))
            with pytest.raises(BackendError, match=f"cannot be the toolbox: .*{reason}"):
                await connect(toolbox_image=tag)
        assert leftovers(owner.cell_id) == []
