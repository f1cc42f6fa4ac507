"""Real processes, through the real routes, on Docker and on the process backend."""

import asyncio
import hashlib
import io
import json
import tarfile

import pytest
from blockbuster import blockbuster_ctx

from tests.support.agent import running_agent
from tests.support.blobstore import make_tar, make_tgz, make_zip
from tests.support.engine import published_addresses
from tests.support.reference import ROOT
from tests.support.work import download, env, lrp, serial, sh, task, timeout, try_, upload

docker_only = pytest.mark.parametrize("backend", [pytest.param("docker", marks=pytest.mark.docker)])
RESULT = '"$CONTAINER_ROOT/tmp/result"'


def with_result(guid, action, **definition):
    return task(guid, action, result_file="/tmp/result", **definition)


async def test_a_task_downloads_runs_uploads_and_reports_without_blocking(agent, blobs):
    dependency = {"from": blobs.put("dep", make_tgz({"d": b"dep "}), etag="1"), "to": "/tmp/dep"}
    app = make_zip({"bin/run": b"#!/bin/sh\nprintf 'app '\n"})
    checksum = {"checksum_algorithm": "sha1", "checksum_value": hashlib.sha1(app).hexdigest()}
    action = serial(
        download(blobs.put("app", app, etag="1"), cache_key="app", **checksum),
        download(blobs.put("home", make_tar({"h": b"home"})), "."),
        sh(f'cd "$CONTAINER_ROOT/tmp"; {{ app/bin/run; cat dep/d ~/h; }} | tee {RESULT}'),
        upload("/tmp/result", blobs.url("upload")),
    )
    item = with_result("t", action, cached_dependencies=[{**dependency, "cache_key": "dep"}])
    for statuses in ([200, 200], [304, 304]):
        blobs.requests.clear()
        with blockbuster_ctx("rep"):
            record = await agent.run(item)
            await agent.empty()
        assert (record["failure_reason"], record["result"]) == ("", "app dep home")
        assert await agent.output("t") == blobs.uploads[-1].body.decode() == "app dep home"
        assert [request.status for request in blobs.requests[:2]] == statuses


async def test_image_layers_become_dependencies_and_downloads(agent, blobs):
    def layer(kind, data):
        digest = {"digest_algorithm": "SHA256", "digest_value": hashlib.sha256(data).hexdigest()}
        where = {"url": blobs.put(kind, data), "destination_path": f"/tmp/{kind}"}
        return {"layer_type": kind, "media_type": "TGZ", **where, **digest}

    layers = [layer(kind, make_tgz({"f": kind.encode()})) for kind in ("SHARED", "EXCLUSIVE")]
    action = sh('cd "$CONTAINER_ROOT/tmp" && cat SHARED/f EXCLUSIVE/f')
    await agent.run(task("t", action, image_layers=layers, legacy_download_user="vcap"))
    assert await agent.output("t") == "SHAREDEXCLUSIVE"


async def test_a_dependency_replaced_while_mounted_stays_until_its_container_goes(
    agent, blobs, tmp_path
):
    """As in cloudfoundry/diego-release#773, where it was never released."""

    def version(text):
        url = blobs.put("dep", make_tgz({"version": text.encode()}), etag=text)
        return [{"from": url, "to": "/tmp/dep", "cache_key": "dep"}]

    def cached():
        return sorted(path.read_text() for path in tmp_path.glob("state/download-cache/**/version"))

    read = 'cat "$CONTAINER_ROOT/tmp/dep/version"'
    again_on_term = f"trap '{read}; exit' TERM; {read}; while :; do sleep 0.1; done 2>/dev/null"
    await agent.post(task("a", sh(again_on_term), cached_dependencies=version("one")))
    await agent.printed("a", "one")
    await agent.run(task("b", sh(read), cached_dependencies=version("two")))
    assert (await agent.output("b"), cached()) == ("two", ["one", "two"])
    await agent.cancel("a")
    await agent.empty()
    assert (await agent.output("a"), cached()) == ("oneone", ["two"])


async def test_an_lrp_gets_diegos_environment(agent):
    action = sh("env; echo end; exec sleep 600", env=env(B="action"))
    await agent.post(lrp("p", action, index=3, env=env(A="$HOME", B="lrp"), ports=[8080, 2222]))
    actual = await agent.lrp_is("p", "RUNNING")
    await agent.printed("p", "end\n")
    found = dict(line.partition("=")[::2] for line in (await agent.output("p")).splitlines())
    web, ssh = (port["host_port"] for port in actual["ports"])
    expected = {
        "A": "$HOME",
        "B": "action",
        "INSTANCE_GUID": actual["instance_guid"],
        "CF_INSTANCE_GUID": actual["instance_guid"],
        "INSTANCE_INDEX": "3",
        "CF_INSTANCE_INDEX": "3",
        "CF_INSTANCE_IP": "127.0.0.1",
        "CF_INSTANCE_INTERNAL_IP": actual["instance_address"],
        "CF_INSTANCE_PORT": str(web),
        "CF_INSTANCE_ADDR": f"127.0.0.1:{web}",
        "CF_INSTANCE_PORTS": (
            f'[{{"external":{web},"internal":8080}},{{"external":{ssh},"internal":2222}}]'
        ),
    }
    assert {name: found.get(name) for name in expected} == expected


async def test_one_failed_check_ends_a_healthy_instance(agent):
    # The second check is the first after the instance has turned healthy.
    await agent.post(lrp("p", sh("exec sleep 600"), monitor=sh("mkdir checked")))
    assert (await agent.lrp_is("p", "CRASHED"))["crash_reason"] == "Instance became unhealthy: "
    assert agent.log.find("transitioned-to-healthy")


@pytest.mark.parametrize(
    ("trap", "remark"),
    [
        ("exit 0", "Exit status 0\n"),
        ("", "Exit status 137 (exceeded 2s graceful shutdown interval)\n"),
    ],
)
async def test_a_stop_is_term_and_then_kill(agent, trap, remark):
    await agent.post(lrp("p", sh(f"trap '{trap}' TERM; echo up; while :; do sleep 0.1; done")))
    await agent.printed("p", "up")
    await agent.stop(await agent.lrp_is("p", "RUNNING"))
    await agent.empty()
    assert remark in await agent.output("p", "verbose=1")
    assert (await agent.get("/api/lrps/p"))["actual"] == []


async def test_results_up_to_the_limit_are_delivered(agent):
    scripts = {
        "limit": f"head -c 51200 /dev/zero | tr '\\0' x > {RESULT}",
        "over": f"head -c 51201 /dev/zero > {RESULT}",
        "missing": "true",
        "directory": f"mkdir {RESULT}",
        "binary": f"printf 'a\\377b' > {RESULT}",
    }
    records = await asyncio.gather(*(agent.run(with_result(k, sh(v))) for k, v in scripts.items()))
    failed = ("failed to fetch result", "")
    assert [(record["failure_reason"], record["result"]) for record in records] == [
        ("", "x" * 51200),
        failed,
        failed,
        ("", ""),
        ("", "a\ufffdb"),
    ]
    assert "51200" in await agent.output("over", "verbose=1")


def tar_of(*entries):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, target in entries:
            entry = tarfile.TarInfo(name)
            if target:
                entry.type, entry.linkname = tarfile.SYMTYPE, target
            tar.addfile(entry)
    return buffer.getvalue()


async def test_a_bad_download_fails_and_its_cause_is_kept(agent, blobs):
    good = make_tgz({"f": b"x" * 10_000})
    wrong = {"checksum_algorithm": "md5", "checksum_value": "0" * 32}
    cases = {
        "checksum": (good, wrong, "checksum mismatch"),
        "plain": (b"just text", {}, "unknown archive format"),
        "truncated": (good[:-20], {}, "ends early"),
        "dotdot": (tar_of(("../up", None)), {}, "../up"),
        "link": (tar_of(("out", "../../.."), ("out/f", None)), {}, "out/f"),
        "through": (tar_of(("abs", "/tmp"), ("abs/f", None)), {}, "abs/f"),
    }
    for guid, (data, fields, cause) in cases.items():
        await agent.post(task(guid, download(blobs.put(guid, data), artifact="app", **fields)))
        assert (await agent.finished(guid))["failure_reason"] == "Downloading app failed"
        assert cause in agent.log.find("fetch-failed")[-1]["data"]["error"]
        assert cause in await agent.output(guid, "verbose=1")


async def test_what_cannot_start_or_be_read_is_named(agent, blobs):
    cases = {
        "binary": ({"run": {"path": "/no/such/program", "user": "vcap"}}, "/no/such/program"),
        "dir": (sh("true", dir="/no/such/dir"), "/no/such/dir"),
        "upload": (upload("/no/file", blobs.url("upload"), artifact="x"), "from container for x"),
    }
    for guid, (action, named) in cases.items():
        assert named in (await agent.run(task(guid, action)))["failure_reason"]


async def test_secrets_never_reach_the_log(agent, blobs):
    def secret(url):
        return url.replace("://", "://me:hunter2@") + "?signature=hunter2"

    action = serial(
        try_(download(secret(blobs.put("bad", b"text")))),
        try_(timeout(200, download(secret(blobs.url("missing"))))),
        sh("echo > f", env=env(TOKEN="hunter2")),
        upload("f", secret(blobs.url("missing"))),
    )
    first = await agent.run(task("t", action, image_username="me", image_password="hunter2"))
    dependency = {
        "from": secret(blobs.url("bad")),
        "to": "/d",
        "cache_key": secret(blobs.url("bad")),
    }
    second = await agent.run(task("u", sh("true"), cached_dependencies=[dependency]))
    assert first["failure_reason"] == "Upload failed: Status code 404"
    assert second["rejection_reason"] == "failed to download cached artifacts"
    assert b"hunter2" not in b"".join(agent.log.lines)


@pytest.mark.parametrize("backend", ["process"])
async def test_the_process_backend_offers_and_runs_no_image(agent):
    assert "docker" not in (await agent.get("/state"))["RootFSProviders"]
    record = await agent.run(task("t", item={"RootFs": "docker:///busybox"}))
    assert record["rejection_reason"].startswith("failed to create container: ")
    assert await agent.request("POST", "/sim/reset") == (500, "")


async def test_the_built_in_defaults_run(agent):
    await agent.post(lrp("p"))
    assert not (await agent.run(task("t")))["failed"]
    await agent.stop(await agent.lrp_is("p", "RUNNING"))
    await agent.empty()


@docker_only
async def test_an_unknown_user_is_named(agent):
    reason = (await agent.run(task("t", sh("true", user="nobody-here"))))["failure_reason"]
    assert reason == "unable to find user nobody-here: no matching entries in passwd file"


@docker_only
async def test_only_a_real_out_of_memory_is_called_one(agent):
    hog = sh("exec dd if=/dev/zero of=/dev/null bs=200M count=1")
    records = await asyncio.gather(
        agent.run(task("hog", hog)), agent.run(task("killed", sh("kill -9 $$")))
    )
    exited = "LOG: Exited with status 137"
    assert [record["failure_reason"] for record in records] == [f"{exited} (out of memory)", exited]


async def test_usage_is_sampled_and_the_disk_quota_enforced(backend, tmp_path):
    def fill(guid, mb):
        script = f"head -c {mb * 2**20} /dev/zero > f; exec sleep 600"
        return task(guid, sh(script), item={"DiskMB": 4})

    async with running_agent(backend, tmp_path, container_metrics_report_interval="100ms") as agent:
        await agent.post(fill("within", 3))
        assert (await agent.run(fill("over", 5)))["failure_reason"].startswith(
            "disk quota exceeded"
        )
        await agent.until(
            "/container_metrics",
            lambda it: [
                each
                for each in it["tasks"]
                if each["task_guid"] == "within"
                and each["disk_usage_bytes"] >= 3 * 2**20
                and each["memory_usage_bytes"]
            ],
        )
        assert (await agent.get("/api/tasks/within"))["state"] == "Running"


@docker_only
async def test_the_example_web_server_answers_on_its_published_port(agent):
    await agent.post(*json.loads((ROOT / "config/work-web.json").read_text())["LRPs"])
    actual = await agent.lrp_is("web", "RUNNING")
    url = f"http://{actual['address']}:{actual['ports'][0]['host_port']}/"
    async with agent.http.get(url) as response:
        assert await response.text() == "instance 0\n"


@pytest.mark.docker
async def test_ports_are_published_on_loopback_only_even_with_insecure(tmp_path):
    async with running_agent("docker", tmp_path, insecure=True) as agent:
        await agent.post(lrp("p", sh("sleep 600"), ports=[8080, 9090]))
        await agent.lrp_is("p", "RUNNING")
        assert published_addresses(agent.cell_id) == {"127.0.0.1"}
