"""Checks, sidecars, limits and certificates, in real containers."""

import hashlib
import shlex
import sys

import pytest

from tests.support.agent import running_agent
from tests.support.blobstore import make_tgz
from tests.support.work import lrp, sh, task

TMP = '"$CONTAINER_ROOT/tmp"'


async def test_a_published_port_with_no_listener_never_passes(agent):
    checks = {"checks": [{"tcp_check": {"port": 8080, "connect_timeout_ms": 30_000}}]}
    action = sh("exec sleep 600")
    await agent.post(
        lrp("mute", action, ports=[8080], check_definition=checks, start_timeout_ms=1500)
    )
    reason = (await agent.lrp_is("mute", "RUNNING", "CRASHED"))["crash_reason"]
    assert "Timed out after 1.5s (" in reason
    assert reason.endswith("connect: connection refused")
    assert not agent.log.find("bbs-start-actual-lrp")


async def test_a_sidecar_makes_an_app_ready_then_unready_then_unhealthy(agent, backend):
    python = f'{shlex.quote(sys.executable)} -m http.server -b 127.0.0.1 "$PORT"'
    server = "httpd -f -vv -p 8080" if backend == "docker" else python
    # The test sets the sidecar's pace by requests, which it finds in the server's log.
    stages = f"""
        cd {TMP}
        after() {{ until grep -qs "/$1" requests; do sleep 0.05; done; }}
        after first; touch ready; after second; rm ready; after third; rm live
    """

    def check(path):
        return [{"http_check": {"port": 8080, "path": path, "request_timeout_ms": 30_000}}]

    await agent.post(
        lrp(
            "web",
            sh(f"cd {TMP}; touch live; exec {server} 2>requests"),
            sidecars=[{"action": sh(stages)}],
            ports=[8080],
            check_definition={"checks": check("/live"), "readiness_checks": check("/ready")},
        )
    )
    actual = await agent.lrp_is("web", "RUNNING")
    url = f"http://{actual['address']}:{actual['ports'][0]['host_port']}"
    for routable, stage in ((False, "first"), (True, "second"), (False, "third")):
        await agent.until(
            "/api/lrps/web",
            lambda it, wanted=routable: it["actual"][0]["OptionalRoutable"]["routable"] == wanted,
        )
        async with agent.http.get(f"{url}/{stage}") as reply:
            assert reply.status == 404
    assert (await agent.lrp_is("web", "CRASHED"))["crash_reason"].startswith(
        "Instance became unhealthy: Liveness check unsuccessful: "
        "failed to make HTTP request to '/live' on port 8080: received status code 404 in "
    )


async def test_a_failing_sidecar_crashes_the_instance(agent):
    sidecar = {"action": sh("exit 5", log_source="SIDE")}
    await agent.post(lrp("web", sh("exec sleep 600"), sidecars=[sidecar]))
    assert (await agent.lrp_is("web", "CRASHED"))["crash_reason"] == "SIDE: Exited with status 5"


async def test_a_definitions_limits_reach_its_process(agent):
    action = sh("ulimit -n; seq 100000 110000", resource_limits={"nofile": 123})
    await agent.run(task("t", action, log_rate_limit={"bytes_per_second": 100}))
    output = await agent.output("t")
    assert output.startswith("123\n100000\n")
    assert "\napp instance exceeded log rate limit (100 bytes/sec)\n" in output
    assert len(output) < 5000


async def test_certificates_need_a_path_on_both_sides(agent, backend, tmp_path):
    (tmp_path / "certs").mkdir()
    (tmp_path / "certs" / "ca.crt").write_text("trusted")
    show = sh('echo "[$CF_SYSTEM_CERT_PATH]"; cat "$CONTAINER_ROOT/etc/cf/ca.crt" 2>/dev/null')
    wanting = task("wanting", show, trusted_system_certificates_path="/etc/cf")

    await agent.run(wanting)
    assert await agent.output("wanting") == "[]\n"
    assert not agent.log.find("unsupported-feature")

    setting = {"trusted_system_certificates_path": str(tmp_path / "certs")}
    async with running_agent(backend, tmp_path / "second", **setting) as trusting:
        await trusting.run(wanting)
        await trusting.run(task("plain", show))
        assert await trusting.output("wanting") == "[/etc/cf]\ntrusted"
        assert await trusting.output("plain") == "[]\n"


@pytest.mark.parametrize("backend", ["process"])
async def test_a_sha512_layer_fails_with_its_cause(agent, blobs):
    data = make_tgz({"f": b"f"})
    layer = {"url": blobs.put("layer", data), "destination_path": "/tmp/layer"}
    layer |= {"layer_type": "EXCLUSIVE", "media_type": "TGZ", "digest_algorithm": "SHA512"}
    layer |= {"digest_value": hashlib.sha512(data).hexdigest()}
    record = await agent.run(
        task("t", sh("true"), image_layers=[layer], legacy_download_user="vcap")
    )
    assert record["failure_reason"] == "Downloading failed"
    assert "expected 'md5, sha1 or sha256', got 'sha512'" in await agent.output("t", "verbose=1")
