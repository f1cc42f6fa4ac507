"""Instance identity with real keys, real containers and real processes."""

import asyncio
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from cryptography import x509

from rep.agent.clean import clean
from rep.backends.protocol import BackendError
from rep.doctor import run_checks
from rep.doctor.identity import check_identity
from rep.executor.errors import CreateError
from rep.executor.extensions.trusted_certificates import TrustedCertificates
from rep.lager.logger import MUTED
from rep.model.config import Config
from tests.backends.docker.proxy import RemoteProxy
from tests.support.agent import agent_process, running_agent
from tests.support.cluster import cluster_process, desired_lrp, desired_task, running_cluster
from tests.support.engine import USERS, busybox_rootfs, ensure_image
from tests.support.identity import identity_settings
from tests.support.waiting import eventually
from tests.support.work import lrp, task

MANUAL = (Path(__file__).parents[2] / "docs" / "identity.md").read_text()
CONTEXT = re.search(r"(?s)```python\n(.*?)```", MANUAL)[1]
SERVER = """
import socket
listener = socket.create_server(("127.0.0.1", int(os.environ["PORT"])))
print("port", os.environ["PORT"], "guid", os.environ["INSTANCE_GUID"], "up", flush=True)
while True:
    try:
        with context(ssl.PROTOCOL_TLS_SERVER).wrap_socket(listener.accept()[0], True) as peer:
            peer.sendall(repr(peer.getpeercert()["subject"]).encode())
    except OSError as error:
        print("refused", error, flush=True)
"""
CLIENT = """
import socket, sys
def call(tls, name):
    try:
        plain = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
        print(tls.wrap_socket(plain, server_hostname=name).recv(999).decode())
    except OSError as error:
        print(error)
anonymous = ssl.create_default_context(cafile=os.environ["CF_INSTANCE_CERT"])
call(anonymous, sys.argv[2])
call(context(ssl.PROTOCOL_TLS_CLIENT), "another")
call(context(ssl.PROTOCOL_TLS_CLIENT), sys.argv[2])
call(context(ssl.PROTOCOL_TLS_CLIENT), "server.apps.internal")
print("done")
"""
WATCH = """while :; do
now=$(cat $CF_INSTANCE_CERT); [ "$now" = "$last" ] || { echo "$now"; last=$now; }
head -n 1 $CF_INSTANCE_KEY >/dev/null || exit 1; sleep 0.2; done"""
REAL = ["process", pytest.param("docker", marks=[pytest.mark.docker, pytest.mark.local_engine])]


def program(path, *args):
    return {"run": {"path": path, "args": args, "user": "vcap"}}


def python(code, *args):
    return program(sys.executable, "-c", CONTEXT + code, *args)


def openssl_image():
    """A busybox image with this machine's `openssl`, and the libraries that it loads."""
    openssl = shutil.which("openssl")
    libraries = re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", openssl], text=True))
    files = {path.lstrip("/"): Path(path).read_bytes() for path in libraries}
    files |= {"bin/openssl": Path(openssl).read_bytes(), **USERS}
    return ensure_image("rep-test-openssl:1", rootfs=busybox_rootfs(files=files))


def directories(tmp_path):
    return list(tmp_path.glob("credentials/*/*/*"))


async def test_two_apps_of_rep_up_authenticate_each_other(tmp_path):
    async with cluster_process(tmp_path, "--identity", "--backend", "process", "--cells=2") as api:

        async def printed(guid, pattern):
            async def probe():
                return re.search(pattern, (await api.request("GET", f"/api/output/{guid}"))[1])

            return await eventually(probe)

        await api.call("POST", "/api/lrps", desired_lrp("server", 1, python(SERVER), ports=[8080]))
        port, guid = (await printed("server", r"port (\d+) guid (\S+) up")).groups()
        units = {"organizational_unit": ["app:client"]}
        client = desired_task("client", python(CLIENT, port, guid), certificate_properties=units)
        await api.call("POST", "/api/tasks", client)
        said = (await printed("client", "done")).string
        assert "Hostname mismatch" in said
        assert (
            said.count("('organizationalUnitName', 'app:client'),), (('commonName', 'client')") == 2
        )
        assert "not supported" not in said
        await printed("server", "refused.*did not return a certificate")
    assert not list(tmp_path.glob("state/identity/credentials/*/*/*"))
    assert (tmp_path / "state/identity/ca.key").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("backend", REAL)
async def test_a_container_sees_new_certificates_after_kill_9_and_clean_removes_them(
    backend, tmp_path
):
    settings = identity_settings(tmp_path) | {"cell_id": f"identity-{backend}"}

    async def seen(agent, more_than):
        async def probe():
            text = await agent.output("web")
            if text.count("END CERTIFICATE") < 2:
                return None
            whole = re.findall(r"(?s)-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", text)
            found = {x509.load_pem_x509_certificate(pem.encode()) for pem in whole}
            leaves = [each for each in found if each.subject != each.issuer]
            return len(leaves) > more_than and leaves

        return await eventually(probe, interval_s=0.2)

    settings["instance_identity_validity_period"] = "3s"
    try:
        async with agent_process(backend, tmp_path, **settings) as agent:
            await agent.post(lrp("web", program("/bin/sh", "-c", WATCH)))
            guid = (await agent.lrp_is("web", "RUNNING"))["instance_guid"]
            await seen(agent, 0)
            agent.process.kill()
        (directory,) = directories(tmp_path)
        (directory.parent / "stray").mkdir()
        async with agent_process(backend, tmp_path, check_log=False, **settings) as agent:
            leaves = await seen(agent, len(await seen(agent, 0)))
            assert {each.subject.rfc4514_string() for each in leaves} == {f"CN={guid}"}
            assert (await agent.lrp_is("web", "RUNNING"))["instance_guid"] == guid
            assert directories(tmp_path) == [directory]
            agent.process.kill()
    finally:
        await clean(tmp_path / "state", MUTED)
    assert not directories(tmp_path)


async def test_nothing_is_left_when_a_later_extension_fails(tmp_path, monkeypatch):
    async def refuse(self, plan):
        raise CreateError(f"refused with {len(directories(tmp_path))} directory")

    monkeypatch.setattr(TrustedCertificates, "prepare", refuse)
    async with running_agent("process", tmp_path, **identity_settings(tmp_path)) as agent:
        assert "refused with 1 directory" in str(await agent.run(task("t", program("true"))))
        await agent.empty()
        assert not directories(tmp_path)


@pytest.mark.docker
async def test_it_is_off_on_an_engine_that_cannot_see_the_files(tmp_path, monkeypatch):
    settings, said = identity_settings(tmp_path), "needs an engine that sees the agent's files"
    async with RemoteProxy() as remote:
        monkeypatch.setenv("DOCKER_HOST", remote.url)
        checking = run_checks({"identity": check_identity}, Config(**settings), timeout_s=60)
        ((_, finding),) = await asyncio.to_thread(list, checking)
        assert (finding.status, said in finding.detail) == ("fail", True)
        assert remote.requests[-1].startswith("DELETE /images/rep-stack:trial-")

        async with running_agent("docker", tmp_path, **settings) as agent:
            (line,) = agent.log.find("failed-to-enable-instance-identity")
            assert said in line["data"]["error"]
            action = program("/bin/sh", "-c", 'test -z "$CF_INSTANCE_CERT"')
            record = await agent.run(task("t", action))
            assert (record["failure_reason"], record["rejection_reason"]) == ("", "")

        with pytest.raises(BackendError, match=said):
            async with running_cluster("docker", identity=True, state_dir=str(tmp_path / "up")):
                pass
    assert not directories(tmp_path)


@pytest.mark.docker
@pytest.mark.local_engine
@pytest.mark.skipif(not (shutil.which("ldd") and shutil.which("openssl")), reason="needs openssl")
async def test_apps_on_docker_reach_and_authenticate_each_other_by_name(tmp_path):
    own = "-cert $CF_INSTANCE_CERT -key $CF_INSTANCE_KEY"
    trust = "-CAfile $CF_INSTANCE_CERT -verify_return_error"
    serve = f"exec openssl s_server -accept 8080 -www -Verify 1 {own} {trust}"
    call = f"""
    ask() {{ printf 'GET / HTTP/1.0\\r\\n\\r\\n' | openssl s_client -quiet {trust} \\
        -connect server.apps.internal:8080 -verify_hostname "$@" 2>&1; }}
    ask server.apps.internal {own} | grep Subject:
    ask other.apps.internal {own} | grep -o 'hostname mismatch'
    ask server.apps.internal | grep -o 'certificate required'"""
    rootfs = f"docker:///{openssl_image().replace(':', '#')}"
    state = str(tmp_path / "state")
    async with running_cluster("docker", identity=True, cells=2, state_dir=state) as api:
        checks = {"checks": [{"tcp_check": {"port": 8080}}]}
        server = desired_lrp("server", 1, program("sh", "-c", serve), check_definition=checks)
        await api.apply(server | {"rootfs": rootfs, "ports": [8080]})
        units = {"organizational_unit": ["app:client"]}
        client = desired_task("client", program("sh", "-c", call), certificate_properties=units)
        await api.run(client | {"rootfs": rootfs})
        said = await api.get("/api/output/client")
    assert [line.strip() for line in said.replace(" = ", "=").splitlines()] == [
        "Subject: OU=app:client, CN=client",
        "hostname mismatch",
        "certificate required",
    ]


async def test_a_cell_whose_authority_is_missing_runs_work_without_credentials(tmp_path):
    settings = identity_settings(tmp_path)
    Path(settings["instance_identity_ca_path"]).unlink()
    async with agent_process("process", tmp_path, **settings) as agent:
        action = program("/bin/sh", "-c", 'test -z "$CF_INSTANCE_CERT"')
        units = {"organizational_unit": ["app:a"]}
        assert not (await agent.run(task("t", action, certificate_properties=units)))["failed"]
    log = (tmp_path / "rep.log").read_text()
    assert re.search("failed-to-enable-instance-identity.*instance_identity_ca_path: cannot", log)
    assert re.search("unsupported-feature.*certificate_properties", log)


def test_a_cluster_without_it_imports_none_of_it():
    code = """
import sys, rep.server.cell, rep.backends.docker
from rep.testing import RepCluster
with RepCluster(cells=1):
    unused = "cryptography", "rep.executor.identity", "rep.executor.proxy"
    print([m for m in sys.modules if m.startswith(unused) or m.endswith(".docker.firewall")])
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
