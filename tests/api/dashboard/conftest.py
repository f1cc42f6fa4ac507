"""Fixtures for the dashboard: the system's Chromium, and `rep up` in a process of its own."""

import json
import re
import shutil
import subprocess
import time
import urllib.request
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.conftest import in_ci
from tests.support.agent import REP
from tests.support.work import ROOTFS, sim

TIMEOUT_S = 60
# Chromium drops its requests whenever another test's container changes the machine's addresses.
# The pages ask again for views and output. Playwright fetches all else on their behalf.
FETCHED_BY_PLAYWRIGHT = re.compile(
    r"^http://[^/]+/($|\?|#|ui/static/|api/(lrps|tasks|cells|volumes)/|api/versions/.*/rollback)"
)
# The pages ask again after one to five seconds, which would be most of a test's time.
# The two seconds after which they call an answer late stay as they are.
SHORT_PAUSES = """setTimeout = ((wait) => (act, ms) =>
  wait(act, ms === 2000 ? ms : Math.min(ms, 200)))(setTimeout)"""


class Up:
    """`rep up` in its own process, simulated unless a flag says otherwise, and a client of it."""

    def __init__(self, directory):
        self._directory = directory
        self._process = None
        self.url = "http://127.0.0.1:0"

    def start(self, *flags, **settings):
        """Starts it and waits until it is ready. A second start takes the first one's port."""
        config, ready = self._directory / "up.json", self._directory / "ready.json"
        config.write_text(json.dumps({"memory_mb": "1024", **settings}))
        ready.unlink(missing_ok=True)
        listen = self.url.removeprefix("http://")
        files = ("--config", config, "--ready-file", ready)
        self._process = subprocess.Popen(
            [*REP, "up", "--backend", "sim", "--listen", listen, *files, *flags]
        )
        deadline = time.monotonic() + TIMEOUT_S
        while not ready.exists():
            assert self._process.poll() is None
            assert time.monotonic() < deadline
            time.sleep(0.02)
        self.url = json.loads(ready.read_text())["api_url"].rstrip("/")

    def stop(self):
        if self._process:
            self._process.terminate()
            self.wait()

    def signal(self, number):
        self._process.send_signal(number)

    def wait(self):
        process, self._process = self._process, None
        assert process.wait(TIMEOUT_S) == 0

    def call(self, method, path, body=None):
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, method=method)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(request, timeout=TIMEOUT_S) as response:
            reply = response.read()
            is_json = response.headers.get_content_type() == "application/json"
            return json.loads(reply) if is_json else reply.decode()

    def until(self, path, done):
        deadline = time.monotonic() + TIMEOUT_S
        while not done(found := self.call("GET", path)):
            assert time.monotonic() < deadline, found
            time.sleep(0.02)
        return found

    def printed(self, guid, text):
        self.until(f"/api/output/{guid}", lambda output: text in output)

    def empty(self):
        """Removes every workload, and waits until the instances have gone."""
        deadline = time.monotonic() + TIMEOUT_S
        while (rows := self.call("GET", "/api/workloads")) or self.call("GET", "/api/instances"):
            assert time.monotonic() < deadline
            for row in rows:
                self.call("DELETE", f"/api/{row['kind']}s/{row['guid']}")
            time.sleep(0.02)

    def lrp(self, guid, instances=1, **fields):
        own = {"process_guid": guid, "instances": instances, "metric_tags": {"a": {"static": "b"}}}
        self.call("POST", "/api/lrps", _definition(own | fields))

    def task(self, guid, **fields):
        self.call("POST", "/api/tasks", _definition({"task_guid": guid, **fields}))


def _definition(fields):
    sizes = {"memory_mb": 64, "disk_mb": 64}
    return {"domain": "tests", "rootfs": ROOTFS, "action": sim(hold=True), **sizes, **fields}


@pytest.fixture
def own(tmp_path):
    """A cluster for the test to start, with settings of its own."""
    cluster = Up(tmp_path)
    yield cluster
    cluster.stop()


@pytest.fixture(scope="module")
def _shared(tmp_path_factory):
    cluster = Up(tmp_path_factory.mktemp("up"))
    try:
        cluster.start(evacuation_polling_interval="50ms")
        yield cluster
    finally:
        cluster.stop()


@pytest.fixture
def up(_shared):
    """A shared cluster of three cells with no work. Earlier tests' events remain."""
    _shared.empty()
    return _shared


# Not for the whole session: while Playwright runs, it holds this thread's event loop.
@pytest.fixture(scope="module")
def chromium():
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        if in_ci():
            pytest.fail("CI must have Chromium", pytrace=False)
        pytest.skip("no Chromium")
    expect.set_options(timeout=TIMEOUT_S * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])


@pytest.fixture
def tab(chromium):
    """A browser page. Fails its test on a script's error, a policy breach, or a foreign request."""
    page = chromium.new_page(viewport={"width": 1280, "height": 800}, reduced_motion="reduce")
    page.set_default_timeout(TIMEOUT_S * 1000)
    faults, remarks, requests = [], [], []
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("console", lambda message: remarks.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    page.add_init_script(SHORT_PAUSES)
    page.route(FETCHED_BY_PLAYWRIGHT, lambda route: route.fulfill(response=route.fetch()))
    yield page
    page.unroute_all(behavior="ignoreErrors")
    page.context.close()
    assert faults == []
    assert [each for each in remarks if not each.startswith("Failed to load resource")] == []
    assert len({urlsplit(each).netloc for each in requests}) == 1
