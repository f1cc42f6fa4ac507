"""The system's Chromium, and `rep up` in a process of its own."""

import json
import re
import shutil
import subprocess
import time
import urllib.request

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.conftest import in_ci
from tests.support.agent import REP
from tests.support.work import ROOTFS, sim

PATIENCE_S = 60
# Chromium drops its requests whenever another test's container changes the machine's addresses.
# The pages ask again for views and output. All else is fetched for it.
FETCHED_FOR_IT = re.compile(r"^http://[^/]+/($|\?|#|ui/static/|api/(lrps|tasks|cells)/)")


class Up:
    def __init__(self, directory):
        self._directory = directory
        self._process = None
        self.url = "http://127.0.0.1:0"

    def start(self, *flags, **settings):
        """A second start takes the first one's port."""
        config, ready = self._directory / "up.json", self._directory / "ready.json"
        config.write_text(json.dumps({"memory_mb": "1024", **settings}))
        ready.unlink(missing_ok=True)
        listen = self.url.removeprefix("http://")
        files = ("--config", config, "--ready-file", ready)
        self._process = subprocess.Popen(
            [*REP, "up", "--backend", "sim", "--listen", listen, *files, *flags]
        )
        deadline = time.monotonic() + PATIENCE_S
        while not ready.exists():
            assert self._process.poll() is None
            assert time.monotonic() < deadline
            time.sleep(0.02)
        self.url = json.loads(ready.read_text())["api_url"].rstrip("/")

    def stop(self):
        if process := self._process:
            self._process = None
            process.terminate()
            assert process.wait(PATIENCE_S) == 0

    def call(self, method, path, body=None):
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, method=method)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(request, timeout=PATIENCE_S) as response:
            return json.loads(response.read() or "null")

    def lrp(self, guid, instances=1, **fields):
        own = {"process_guid": guid, "instances": instances, "metric_tags": {"a": {"static": "b"}}}
        self.call("POST", "/api/lrps", _definition(own | fields))

    def task(self, guid, **fields):
        self.call("POST", "/api/tasks", _definition({"task_guid": guid, **fields}))


def _definition(fields):
    sizes = {"memory_mb": 64, "disk_mb": 64}
    return {"domain": "tests", "rootfs": ROOTFS, "action": sim(hold=True), **sizes, **fields}


@pytest.fixture
def up(tmp_path):
    cluster = Up(tmp_path)
    yield cluster
    cluster.stop()


# No longer than the module: while it lasts, its event loop is this thread's.
@pytest.fixture(scope="module")
def chromium():
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        if in_ci():
            pytest.fail("CI must have Chromium", pytrace=False)
        pytest.skip("no Chromium")
    expect.set_options(timeout=PATIENCE_S * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def tab(chromium, up):
    """Fails its test on a script's error, a breach of the policy, or a request to elsewhere."""
    page = chromium.new_page(viewport={"width": 1280, "height": 800})
    page.set_default_timeout(PATIENCE_S * 1000)
    faults, remarks, requests = [], [], []
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("console", lambda message: remarks.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    page.route(FETCHED_FOR_IT, lambda route: route.fulfill(response=route.fetch()))
    yield page
    page.unroute_all(behavior="ignoreErrors")
    page.context.close()
    assert faults == []
    assert [each for each in remarks if not each.startswith("Failed to load resource")] == []
    assert [each for each in requests if not each.startswith(up.url + "/")] == []
