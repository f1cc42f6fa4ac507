"""`rep explain`, `plan` and `plugins` under `rep up`, with the examples of the documentation."""

import json
import shutil
import subprocess
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest

from tests.cli.terminal import REP, on_both_backends, running_cluster, until
from tests.end_to_end.test_docs import blocks
from tests.support.reference import ROOT

SERVE = "'echo -n $CF_INSTANCE_GUID > /tmp/index.html; exec busybox httpd -f -p 8080 -h /tmp'"


@pytest.fixture(autouse=True)
def _in_own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def answer_at(port):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with suppress(OSError), opener.open(f"http://127.0.0.1:{port}", timeout=5) as reply:
        return reply.read().decode()
    return None


def instances(rep, guid):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"{rep.url}/api/lrps/{guid}") as reply:
        return json.load(reply)["actual"]


@on_both_backends
def test_a_port_clash_is_explained_and_ends_with_its_holder(backend, tmp_path, unused_tcp_port):
    port, on_docker = str(unused_tcp_port), backend == "docker"
    [file], [session] = (blocks("docs/placement.md", kind) for kind in ("yaml", "console"))
    file = file.replace("sleep 3600", SERVE) if on_docker else file
    Path("rep.yml").write_text(file.replace("18080", port))
    summary = session.replace("18080", port).splitlines()[1:]
    with running_cluster(backend, tmp_path, "--cells", "1") as rep:

        def serves(guid):
            [actual] = until(lambda: [a for a in instances(rep, guid) if a["state"] == "RUNNING"])
            assert actual["ports"][0]["host_port"] == int(port)
            until(lambda: not on_docker or answer_at(port) == actual["instance_guid"])

        assert "\n".join(summary[1:]) in rep("plan", status=1).stdout
        assert rep.json("ps", "--all") == []
        rep("apply", status=1)
        serves("proxy")
        lines = rep("explain", "web").stdout.splitlines()
        assert lines[0].startswith("web/0 is not placed after")
        assert lines[1:6] == [*summary[1:], ""]
        assert [actual["state"] for actual in instances(rep, "web")] == ["UNCLAIMED"]
        assert "held by proxy/0 on cell-0" in rep("ps").stdout
        log = "".join(path.read_text() for path in (tmp_path / "state/logs").iterdir())
        assert (log.count("failed-to-place"), log.count('.creating-container"')) == (1, 1)

        rep("rm", "proxy")
        serves("web")
        assert rep.json("explain", "web/0")["placed"]


def test_the_guides_plug_in_is_listed_used_and_reloaded(tmp_path):
    source, settings = (blocks("docs/placement.md", kind)[0] for kind in ("python", "toml"))
    shutil.copytree(ROOT / "config/plugins", "plugins")
    Path("plugins/reserve.py").write_text(source)
    Path("up.toml").write_text(f'memory_mb = "1024"\n{settings}timeout = "30s"\n')
    Path("rep.yml").write_text("{name: web, command: serve, memory: 600M}")
    with running_cluster("sim", tmp_path, "--cells", "12", "--config", "up.toml") as rep:
        in_use = {each["name"]: each["in_use"] for each in rep.json("plugins")}
        assert in_use == {"BinPack": False, "CapPerCell": False, "EvenOut": False, "Reserve": True}
        refused = rep("plan", status=1)
        assert "Cause: refused by plug-in Reserve (12 of 12 cells)." in refused.stdout
        assert refused.stdout.count(" rejected ") == 10
        assert "--all shows all 12 cells" in refused.stderr
        assert rep("plan", "--all", status=1).stdout.count(" passed ") == 12 * 6

        Path("plugins/reserve.py").write_text(source.replace('int(args["mb"])', "0"))
        Path("plugins/odd.py").write_text("raise ValueError('\\x1b[2J')")
        listing = rep("plugins", "--reload").stdout
        assert r"ValueError: \x1b[2J (line 1)" in listing
        assert "Keeps `mb` of memory free on every cell. Takes mb=[0-9]+" in listing
        assert sum(rep.json("plan")[0]["instances"].values()) == 1
        assert 'there is no task or LRP "web"' in rep("explain", "web", status=1).stderr


def test_a_bad_parameter_stops_rep_up_and_is_named():
    settings = {"plugin_dir": str(ROOT / "config/plugins")}
    settings["plugins"] = [{"name": "CapPerCell", "args": {"max": "ten"}}]
    Path("up.json").write_text(json.dumps({"placement": settings}))
    command = [*REP, "up", "--backend", "sim", "--listen", "127.0.0.1:0", "--config", "up.json"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode != 0
    assert 'placement.plugins[0].args.max: "ten" must match' in done.stderr
    assert "Traceback" not in done.stderr
