"""Definitions for cfdot, and ways to reach into what they run."""

import json
import re
from contextlib import suppress

import aiohttp

from tests.diego.harness.cell import containers
from tests.diego.harness.programs import output_of
from tests.support.waiting import eventually
from tests.support.work import ROOTFS, sh

_COMMON = {"domain": "tests", "rootfs": ROOTFS, "memory_mb": 64, "disk_mb": 128, "max_pids": 100}
_SERVE = "echo -n $INSTANCE_GUID > /tmp/index.html; exec busybox httpd -f -p 8080 -h /tmp"


def task(guid, script):
    return {"task_guid": guid, **_COMMON, "action": sh(script), "result_file": "/tmp/result"}


def web_app(guid, *, starts_after_s=0):
    """Answers with its instance guid."""
    return {
        "process_guid": guid,
        **_COMMON,
        "instances": 1,
        "metric_tags": {"source_id": {"static": guid}},
        "ports": [8080],
        "action": sh(f"sleep {starts_after_s}; {_SERVE}"),
        "monitor": sh("wget -q -O /dev/null http://127.0.0.1:8080/"),
    }


async def answers(instance):
    """Whether that very instance of a `web_app` is at the address that the BBS has for it."""
    (port,) = instance["ports"]
    with suppress(aiohttp.ClientError):
        async with aiohttp.request("GET", f"http://{instance['address']}:{port['host_port']}") as r:
            return await r.text() == instance["instance_guid"]
    return False


def held(definition):
    """Its `sleep N` lasts until `release`, so that it ends at the same point on any machine."""
    gate = "until [ -e /tmp/released ]; do sleep 0.2; done"
    text, count = re.subn(r"sleep \d+(?=;)", gate, json.dumps(definition))
    assert count == 1
    return json.loads(text)


async def release(handle):
    (container,) = await eventually(lambda: containers(handle), interval_s=0.3)
    await output_of("docker", "exec", "--detach", container, "touch", "/tmp/released")
