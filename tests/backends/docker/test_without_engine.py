"""The parts that need no engine, with the shapes of engines and kernels that CI lacks."""

import base64
import hashlib
import json
import os
import socket
import struct

import pytest
from aiohttp import web

from rep.backends.docker import Endpoint, engine_problem, reports, toolbox
from rep.backends.docker.config import container_config
from rep.backends.docker.endpoint import TLS, find_endpoint
from rep.backends.docker.engine import Engine, EngineError, negotiate
from rep.backends.docker.frames import demultiplex
from rep.backends.docker.images import Images, Login, _auth_headers
from rep.backends.docker.threads import Threads
from rep.backends.docker.users import User, find_user
from rep.backends.protocol import BackendError, BackendUnavailableError, Network, Usage
from rep.model.rootfs import DockerImage
from tests.backends.workloads import box
from tests.support.logs import CapturedLog


class TestFindingTheEngine:
    @pytest.fixture
    def find(self, tmp_path, monkeypatch):
        hosts = {"desktop": "unix:///desktop.sock", "remote": "tcp://remote:2376"}
        for name, host in hosts.items():
            meta = tmp_path / "contexts/meta" / hashlib.sha256(name.encode()).hexdigest()
            meta.mkdir(parents=True)
            endpoints = {"docker": {"Host": host, "SkipTLSVerify": False}}
            written = {"Name": name, "Metadata": {}, "Endpoints": endpoints}
            (meta / "meta.json").write_text(json.dumps(written))
        (tmp_path / "config.json").write_text('{"currentContext": "desktop"}')

        def find(variables):
            monkeypatch.setattr(os, "environ", {"DOCKER_CONFIG": str(tmp_path), **variables})
            return find_endpoint()

        return find

    @pytest.mark.parametrize(
        ("variables", "url"),
        [
            ({}, "unix:///desktop.sock"),
            ({"DOCKER_CONTEXT": "remote"}, "tcp://remote:2376"),
            ({"DOCKER_CONTEXT": "default"}, "unix:///var/run/docker.sock"),
            ({"DOCKER_CONTEXT": "remote", "DOCKER_HOST": "unix:///a"}, "unix:///a"),
            ({"DOCKER_HOST": "somewhere:1"}, "tcp://somewhere:1"),
        ],
    )
    def test_order(self, find, variables, url):
        assert find(variables) == Endpoint(url)

    def test_tls_from_variables_or_a_context(self, find, tmp_path):
        certs = tmp_path / "contexts/tls" / hashlib.sha256(b"remote").hexdigest() / "docker"
        certs.mkdir(parents=True)
        for name in ("ca", "cert", "key"):
            (certs / f"{name}.pem").touch()
        tls = TLS(ca=certs / "ca.pem", cert_and_key=(certs / "cert.pem", certs / "key.pem"))
        assert find({"DOCKER_CONTEXT": "remote"}).tls == tls
        variables = {"DOCKER_TLS_VERIFY": "1", "DOCKER_CERT_PATH": str(certs)}
        found = find({"DOCKER_HOST": "tcp://[::1]"} | variables)
        assert (found.tls, found.http_url) == (tls, "https://[::1]:2376")

    @pytest.mark.parametrize(
        ("variables", "message"),
        [
            ({"DOCKER_CONTEXT": "absent"}, 'context "absent"'),
            ({"DOCKER_HOST": "ssh://me@host"}, "ssh -NL"),
            ({"DOCKER_HOST": "tcp://host:port"}, "expected unix://PATH or tcp://HOST:PORT"),
        ],
    )
    def test_what_cannot_be_used(self, find, variables, message):
        with pytest.raises(BackendUnavailableError, match=message):
            find(variables)

    async def test_the_problem_names_the_endpoint_and_the_cause(self, monkeypatch, aiohttp_server):
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            causes = {
                "unix:///no/such/docker.sock": "no such socket",
                f"tcp://127.0.0.1:{closed.getsockname()[1]}": "connection refused",
                f"tcp://127.0.0.1:{(await aiohttp_server(web.Application())).port}": "unexpected",
            }
            for url, cause in causes.items():
                monkeypatch.setenv("DOCKER_HOST", url)
                problem = await engine_problem()
                assert url in problem
                assert cause in problem


class TestNewerEngines:
    @pytest.mark.parametrize(
        ("oldest", "newest", "agreed"),
        [("1.12", "1.41", "1.41"), ("1.44", "1.56", "1.52"), ("1.100", "1.120", "1.100")],
    )
    def test_the_api_version(self, oldest, newest, agreed):
        assert negotiate({"MinAPIVersion": oldest, "ApiVersion": newest, "Os": "linux"}) == agreed

    @pytest.mark.parametrize(("version", "system"), [("1.40", "linux"), ("1.52", "windows")])
    def test_unsupported_engines(self, version, system):
        with pytest.raises(ValueError, match=r"needs Docker 20\.10 or newer"):
            negotiate({"ApiVersion": version, "Os": system})

    def test_a_container_without_the_old_network_fields_or_an_environment(self):
        bindings = [{"HostIp": "0.0.0.0", "HostPort": "32768"}, {"HostIp": "::", "HostPort": "9"}]
        inspected = {
            "Config": {"Labels": {"rep.host-address": "10.0.0.1"}},
            "NetworkSettings": {
                "Networks": {"bridge": {"IPAddress": "172.17.0.2"}},
                "Ports": {"8080/tcp": bindings, "53/udp": None, "99/tcp": []},
            },
        }
        assert reports.network(inspected) == Network("10.0.0.1", "172.17.0.2", {8080: 32768})
        assert reports.image_env(inspected) == {}

    @pytest.mark.parametrize("config", [None, {}])
    def test_an_image_whose_config_omits_its_fields(self, config):
        image = {"Id": "sha256:1", "Config": config}
        options = {"mounts": [], "labels": {}, "publish_address": "", "podman": False}
        assert container_config(box(), image=image, **options)["HostConfig"]["Mounts"] == []

    @pytest.mark.parametrize(
        "details", [{"inactive_file": 30}, {"inactive_file": 1, "total_inactive_file": 30}]
    )
    def test_usage_on_cgroup_v2_and_v1(self, details):
        stats = {
            "cpu_stats": {"cpu_usage": {"total_usage": 5}},
            "memory_stats": {"usage": 100, "stats": details},
            "networks": {name: {"rx_bytes": 1, "tx_bytes": 2} for name in ("eth0", "eth1")},
        }
        expected = Usage(cpu_ns=5, memory_bytes=70, disk_bytes=9, rx_bytes=2, tx_bytes=4)
        assert reports.usage(stats, disk_bytes=9) == expected
        assert reports.usage({"memory_stats": {}}, disk_bytes=9) is None

    @pytest.mark.parametrize(
        ("text", "kills"),
        [
            ("low 0\nhigh 0\nmax 41\noom 3\noom_kill 2\noom_group_kill 0", 2),
            ("low 0\nhigh 0\nmax 41\noom 3\noom_kill 0\noom_group_kill 0", 0),
            ("oom_kill_disable 1\nunder_oom 0\noom_kill 0", 0),
            ("", 0),
        ],
    )
    def test_oom_kills(self, text, kills):
        assert reports.oom_kills(text.splitlines()) == kills

    async def test_a_pull_error_that_comes_only_as_detail(self, aiohttp_server):
        async def answer(request):
            if request.path in ("/_ping", "/version"):
                return web.json_response({"ApiVersion": "1.56", "Os": "linux"})
            if request.path == "/v1.52/images/create":
                assert request.query["fromImage"] == "app:latest"
                return web.Response(text='{"status":"a"}\n{"errorDetail":{"message":"no s3cret"}}')
            return web.json_response({"message": "no such image"}, status=404)

        app = web.Application()
        app.router.add_route("*", "/{path:.*}", answer)
        threads = Threads()
        engine = Engine(Endpoint(f"tcp://127.0.0.1:{(await aiohttp_server(app)).port}"), threads)
        await engine.ping()
        images = Images(engine, threads, CapturedLog().logger)
        with pytest.raises(BackendError, match=r"^cannot pull app: no \[REDACTED\]$"):
            await images.ensure(DockerImage("app"), Login("a", "s3cret"))
        await threads.close()


@pytest.mark.parametrize(
    "name", ["me/app:1", "docker.io/me/app:1", "index.docker.io/me/app@sha256:0"]
)
def test_every_name_of_docker_hub_finds_its_credential_helper(name, tmp_path, monkeypatch):
    helper = tmp_path / "docker-credential-test"
    helper.write_text(
        '#!/bin/sh\nread -r server; [ "$server" = https://index.docker.io/v1/ ] &&\n'
        """echo '{"Username": "me", "Secret": "s3cret"}'"""
    )
    helper.chmod(0o755)
    (tmp_path / "config.json").write_text('{"credsStore": "test"}')
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    sent = json.loads(base64.urlsafe_b64decode(_auth_headers(name, None)["X-Registry-Auth"]))
    assert (sent["Username"], sent["Password"]) == ("me", "s3cret")


class TestPodman:
    @pytest.mark.parametrize(
        ("message", "status"),
        [
            ("no container with ID 74af found in database: no such container", 404),
            ("can only create exec sessions on running containers: container state improper", 409),
            ("crun: something else", 500),
        ],
    )
    async def test_a_refusal_gets_dockers_status(self, aiohttp_raw_server, message, status):
        async def answer(request):
            if request.path in ("/_ping", "/version"):
                podman = [{"Name": "Podman Engine"}]
                return web.json_response(
                    {"ApiVersion": "1.44", "Os": "linux", "Components": podman}
                )
            return web.json_response({"message": message}, status=500, headers={"Api-Version": "1"})

        threads = Threads()
        engine = Engine(
            Endpoint(f"tcp://127.0.0.1:{(await aiohttp_raw_server(answer)).port}"), threads
        )
        await engine.ping()
        with pytest.raises(EngineError, match=message) as refused:
            await engine.get("/containers/74af/json")
        assert refused.value.status == status
        await threads.close()

    def test_its_own_variables_are_left_out(self):
        image = {"Id": "sha256:1", "Config": {"Env": ["A=b=c"]}}
        options = {"mounts": [], "labels": {}, "publish_address": "", "podman": True}
        wanted = container_config(box(), image=image, **options)
        wanted["Env"] += ["container=podman", "A=b=c", "HOME=/root"]
        assert reports.image_env({"Config": wanted}) == {"A": "b=c"}


class TestUsers:
    LINES = ("# note", "vcap:x:2000:2001::/home/vcap:/bin/sh", "bad:x:a:b:::", "staff:x:50:vcap")

    @pytest.mark.parametrize(
        ("text", "user"),
        [
            ("vcap", User("vcap", 2000, 2001, "/home/vcap", has_groups=True)),
            ("2000", User("vcap", 2000, 2001, "/home/vcap", has_groups=True)),
            ("vcap:staff", User("vcap", 2000, 50, "/home/vcap")),
            ("7:8", User("7", 7, 8, "/")),
            ("", User("root", 0, 0, "/")),
        ],
    )
    def test_found(self, text, user):
        assert find_user(text, self.LINES) == user

    @pytest.mark.parametrize("text", ["bad", "staff", "-1", "4294967296", "²", "vcap:wheel"])
    def test_not_found(self, text):
        with pytest.raises(BackendError, match="no matching entries"):
            find_user(text, self.LINES)


def elf(machine, *segments):
    header = b"\x7fELF\2\1" + struct.pack("<12xH12xQ14xHH6x", machine, 64, 56, len(segments))
    return header + b"".join(struct.pack("<I52x", kind) for kind in segments)


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        (elf(183, 1, 2), None),
        (elf(183, 1, 3), "it is not statically linked"),
        (elf(62, 1), "it is not built for the engine's architecture, arm64"),
        (elf(183, 1)[:64], "it is damaged"),
        (b"\xcf\xfa\xed\xfe", "it is not a Linux program"),
    ],
)
def test_a_toolbox_for_arm64(program, reason):
    assert toolbox.unfit(program, "arm64") == reason


async def test_frames_may_be_split_anywhere():
    class Trickle:
        data = b"\1\0\0\0\0\0\0\2ab\2\0\0\0\0\0\0\1c\1\0\0\0\0\0\0\x09cut"

        async def read(self, _):
            byte, self.data = self.data[:1], self.data[1:]
            return byte

    pieces = [pair async for pair in demultiplex(Trickle()) if any(pair)]
    assert pieces == [(b"ab", b""), (b"", b"c")]
