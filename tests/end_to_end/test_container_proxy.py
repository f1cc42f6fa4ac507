"""The container proxy, with real Envoy in real containers."""

import asyncio
import json
import subprocess
from contextlib import suppress

import pytest
import trustme

from rep.agent.clean import clean
from rep.doctor import run_checks
from rep.doctor.proxy import check_proxy
from rep.executor.errors import CreateError
from rep.executor.extensions.trusted_certificates import TrustedCertificates
from rep.executor.proxy import envoy
from rep.lager.logger import MUTED
from rep.model.config import Config
from tests.support.agent import agent_process, running_agent
from tests.support.engine import TOOLBOX, busybox_rootfs, ensure_image, leftovers
from tests.support.identity import identity_settings
from tests.support.proxy import Router, envoy_directory, proxy_settings
from tests.support.work import lrp, task

# It outlives its TERM, so that a refusal can only be Envoy's.
APP = """echo "ports $CF_INSTANCE_PORTS" >/proc/1/fd/1; echo hello >/tmp/index.html
/bin/busybox httpd -p 8080 -h /tmp; trap 'echo stopping' TERM; while :; do sleep 0.1; done"""


def shell(script):
    return {"run": {"path": "/.rep/bin/sh", "args": ["-c", script], "user": "root"}}


def doctor(**settings):
    ((_, finding),) = run_checks({"proxy": check_proxy}, Config(**settings), timeout_s=60)
    return f"{finding.status}: {finding.detail}"


@pytest.mark.docker
@pytest.mark.stack
@pytest.mark.local_engine
async def test_a_router_gets_through_from_the_start_to_the_stop_and_across_kill_9(tmp_path):
    routers = trustme.CA()
    settings = proxy_settings(tmp_path) | {
        "cell_id": f"proxy-{tmp_path.parent.name}",
        "container_proxy_require_and_verify_client_certs": True,
        "container_proxy_trusted_ca_certs": [routers.cert_pem.bytes().decode()],
        "container_proxy_verify_subject_alt_name": ["router.test"],
        "enable_unproxied_port_mappings": False,
        "enable_container_proxy_healthcheck": True,
        "unhealthy_monitoring_interval": "200ms",
        "graceful_shutdown_interval": "5m",
        "instance_identity_validity_period": "1h",
        "log_vocabulary": "2026",
    }
    ca = tmp_path / "identity.crt"
    # No glibc, no shell and no /etc/passwd.
    image = ensure_image("rep-test-bare:1", rootfs=busybox_rootfs(files={}, applets=["busybox"]))
    app = lrp(
        "web",
        shell(APP),
        ports=[8080],
        check_definition={"checks": [{"tcp_check": {"port": 8080}}]},
        routes={"internal-router": [{"hostname": "web.apps.internal"}]},
    ) | {"RootFs": f"docker:///{image.replace(':', '#')}", "MemoryMB": 64}
    try:
        async with agent_process("docker", tmp_path, **settings) as agent:
            await agent.post(app)
            actual = await agent.lrp_is("web", "RUNNING", "CRASHED")
            assert actual["state"] == "RUNNING", await agent.output("web", "verbose=1")
            guid, port = actual["instance_guid"], actual["ports"][0]["host_tls_proxy_port"]
            await agent.printed("web", "]\n")
            assert json.loads((await agent.output("web")).removeprefix("ports ")) == [
                {"internal": 8080, "external_tls_proxy": port, "internal_tls_proxy": 61001},
                {"internal": 8080, "internal_tls_proxy": 61443},
            ]
            address = "127.0.0.1", port
            router = Router(ca, address, routers.issue_cert("router.test"))
            page, first = await router.until(guid, lambda _, certificate: certificate)
            assert (page, first["alpn"]) == ("hello\n", "http/1.1")
            assert "Hostname mismatch" in router.get("another")[0]
            others = routers.issue_cert("other.test"), trustme.CA().issue_cert("router.test"), None
            assert [Router(ca, address, each).get(guid)[1] for each in others] == [None] * 3

            peer = Router(ca, (actual["instance_address"], 61443))
            page, certificate = peer.get("web.apps.internal")
            assert (page, certificate["alpn"]) == ("hello\n", None)
            update = {"internal_routes": [{"hostname": "new.apps.internal"}]}
            await agent.request("PUT", f"/v2/lrps/web/instances/{guid}", json=update)
            await peer.until("new.apps.internal", lambda page, _: page == "hello\n")
            assert router.get(guid)[1] == first
            agent.process.kill()

        assert router.get(guid) == ("hello\n", first)
        # The next start replaces a pair that is half written, and then rotates it.
        next(tmp_path.glob(f"credentials/*/*/{guid}")).joinpath("instance.crt.tmp").touch()
        settings["instance_identity_validity_period"] = "8s"
        async with agent_process("docker", tmp_path, check_log=False, **settings) as agent:
            _, second = await router.until(guid, lambda _, now: now and now != first)
            await router.until(guid, lambda _, now: now and now != second)
            assert (await agent.lrp_is("web", "RUNNING"))["instance_guid"] == guid

            opened = router.connect(guid)
            await agent.stop(actual)
            await router.until(guid, lambda page, _: "Hostname mismatch" in page)
            await agent.printed("web", "stopping")
            assert router.get(guid, opened)[0] == "hello\n"
            agent.process.kill()
    finally:
        with suppress(FileNotFoundError):
            await clean(tmp_path / "state", MUTED)
    assert not leftovers(settings["cell_id"])
    assert not list(tmp_path.glob("proxy/*/*/*"))


@pytest.mark.docker
@pytest.mark.stack
@pytest.mark.local_engine
async def test_without_glibc_the_proxy_is_off_and_the_doctor_fails(tmp_path):
    settings = proxy_settings(tmp_path)
    assert (await asyncio.to_thread(doctor, **settings)).startswith("ok")
    settings["sidecar_root_fs_path"] = ensure_image("rep-test:plain")
    assert "needs an image with glibc" in await asyncio.to_thread(doctor, **settings)
    async with running_agent("docker", tmp_path, **settings, toolbox_image=TOOLBOX) as agent:
        (line,) = agent.log.find("failed-to-enable-container-proxy")
        assert "needs an image with glibc" in line["data"]["error"]
        assert (await agent.get("/state"))["ProxyMemoryAllocationMB"] == 0
    assert not leftovers(agent.cell_id)


def test_envoy_accepts_the_servers_of_ads(tmp_path):
    config = Config(container_proxy_ads_addresses=("127.0.0.1:1",))
    (text,) = envoy.bootstrap_file(config, guid="g", address="127.0.0.1", ports=[]).values()
    assert b"pilot-ads" in text
    command = [envoy_directory() / "envoy", "--mode", "validate", "--config-yaml", text]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr[-1000:]


@pytest.fixture
def settings(tmp_path):
    """With a program in Envoy's place that is never run."""
    (tmp_path / "envoy").touch(0o755)
    keys = {"enable_container_proxy": True, "container_proxy_path": str(tmp_path)}
    return identity_settings(tmp_path) | keys


_CLIENTS = {"container_proxy_require_and_verify_client_certs": True}


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"container_proxy_path": "/missing"}, "there is no program /missing/envoy"),
        ({"instance_identity_cred_dir": ""}, "needs instance identity"),
        ({"container_proxy_config_path": "/dev/null/x"}, "config_path: cannot write"),
        ({"sidecar_root_fs": "other"}, 'has no stack "other"'),
        ({"container_proxy_ads_addresses": ("pilot:1",)}, '"pilot:1" is not IP:PORT'),
        (_CLIENTS, "container_proxy_trusted_ca_certs: required"),
        (_CLIENTS | {"container_proxy_trusted_ca_certs": ("ca.crt",)}, "[0]: must be the text"),
    ],
)
async def test_the_cell_starts_without_it_and_the_doctor_names_the_key(
    tmp_path, settings, change, said
):
    found = await asyncio.to_thread(doctor, backend="process", **settings | change)
    assert found.startswith("fail")
    assert said in found
    flags = json.loads(json.dumps(settings | change))
    async with running_agent("process", tmp_path, **flags) as agent:
        (line,) = agent.log.find("failed-to-enable-container-proxy")
        assert said in line["data"]["error"]


async def test_a_stock_cell_hears_of_every_missing_file_and_that_it_has_no_ports(
    tmp_path, settings
):
    settings["enable_unproxied_port_mappings"] = False
    for name in ("envoy", "identity.key"):
        (tmp_path / name).unlink()
    no_envoy, no_identity = check_proxy(Config(backend="process", **settings))
    assert "there is no program" in no_envoy.detail
    assert "needs instance identity" in no_identity.detail
    assert "no ports at all" in no_envoy.fix
    async with running_agent("process", tmp_path, **settings) as agent:
        (line,) = agent.log.find("failed-to-enable-container-proxy")
        assert "no ports at all" in line["data"]["effect"]


async def test_process_refuses_it_by_name_and_nothing_is_left(tmp_path, settings, monkeypatch):
    def directories():
        return list(tmp_path.glob("credentials/rep-proxy-*/*/*"))

    async def refuse(self, plan):
        raise CreateError(f"refused with {len(directories())} directory")

    async def crash_of(guid):
        await agent.post(lrp(guid, action, ports=[8080]))
        found = await agent.until(f"/api/lrps/{guid}", lambda it: "crash_reason" in str(it))
        await agent.empty()
        return str(found)

    action = {"run": {"path": "true", "user": "vcap"}}
    async with running_agent("process", tmp_path, **settings) as agent:
        assert not (await agent.run(task("t", action)))["failed"]
        assert "the process backend has no container proxy" in await crash_of("a")
        monkeypatch.setattr(TrustedCertificates, "prepare", refuse)
        assert "refused with 1 directory" in await crash_of("b")
    assert not directories()
