"""The logger's rules for each year, and what real parts write under them."""

import io
import json
import random
import subprocess
from functools import partial

import pytest

from rep.agent.worlds import simulated_world
from rep.cluster.core import open_cluster
from rep.config.settings import ConfigError, load_config
from rep.lager import Level, check_log
from rep.lager.check.years import YEARS, kinds_of
from rep.lager.render import new_logger
from rep.lager.vocabulary import CHANGES
from rep.model import gojson
from rep.model.cluster_config import ClusterConfig
from rep.model.records import Task
from rep.store.null import NoStore
from rep.testing import assert_conforms
from tests.support.agent import REP, running_agent
from tests.support.blobstore import Blobstore, make_tgz
from tests.support.logs import CapturedLog
from tests.support.simulated import loop_clock
from tests.support.waiting import eventually
from tests.support.work import download, sh, task


@pytest.fixture
async def blobs():
    async with Blobstore() as blobs:
        yield blobs


def written(year, log, level=Level.INFO):
    sink = io.BytesIO()
    log(new_logger("rep", sink, clock=lambda: 0, level=level, vocabulary=year))
    records = map(json.loads, sink.getvalue().splitlines())
    return [(each["message"], each["log_level"], each["data"]) for each in records]


@pytest.mark.parametrize("year", YEARS)
@pytest.mark.parametrize("level", [Level.INFO, Level.ERROR])
def test_a_flattened_session_writes_the_same_lines(year, level):
    def log(flatten, root):
        root.session("earlier")
        outer = root.session("operation", {"a": 1, "b": 1})
        outer.info("starting")
        middle = outer.with_data({"b": 2, "c": 2}).session("monitor-step", {"c": 3})
        middle.session("earlier")
        middle = flatten(middle)
        inner = flatten(middle.session("run-step"))
        inner.with_data({"d": 4}).error("run-step-failed-with-nonzero-status-code")
        inner.session("child").error("failed")
        flatten(middle.session("proxy")).error("failed")

    lines = written(year, lambda root: log(lambda each: each, root), level)
    assert written(year, lambda root: log(lambda each: each.flattened(), root), level) == lines
    assert {"a": 1, "b": 2, "c": 3, "session": "2.1.2.1"} in [data for _, _, data in lines]


def test_a_session_that_a_year_lacks_takes_no_number_and_writes_nothing():
    def log(root):
        root.session("downloader").session("download").error("download-failed")
        root.session("monitor-step").info("x")

    assert written("2016", log) == [("rep.monitor-step.x", 1, {"session": "1"})]
    assert written("2024", log) == [
        ("rep.downloader.download.download-failed", 2, {"session": "1.1"}),
        ("rep.health-check-step.x", 1, {"session": "2"}),
    ]


def test_a_line_that_was_no_error_yet_is_filtered_by_the_level_that_it_had():
    def log(root):
        root.session("upload-step").error("failed-to-upload", ValueError("503"))

    assert written("2016", log) == [("rep.upload-step.failed-to-upload", 1, {"session": "1"})]
    assert written("2016", log, Level.ERROR) == []
    assert written("2026", log, Level.ERROR) == [
        ("rep.upload-step.failed-to-upload", 2, {"error": "503", "session": "1"})
    ]


def test_the_writer_and_the_catalogue_know_the_same_years():
    assert tuple(CHANGES) == YEARS
    timed_out = ("garden-healthcheck.garden-health.timed-out", "info")
    assert [year for year in YEARS if timed_out in kinds_of(year)] == ["2024"]


def test_the_year_may_be_a_number_and_must_be_known():
    def load(**environ):
        return load_config(None, environ=environ, flags={}, warn=print)

    assert (load().vocabulary, load(REP_LOG_VOCABULARY="2026").vocabulary) == ("2016", "2026")
    config = load_config(None, environ={}, flags={"log_vocabulary": 2024}, warn=print)
    assert config.vocabulary == "2024"
    with pytest.raises(ConfigError, match="log_vocabulary: use one of 2016, 2024, 2026"):
        load(REP_LOG_VOCABULARY="2025")


@pytest.mark.parametrize(
    ("request_id", "trace_id"),
    [
        ("17455B38-a624-af9d-61d7-d7443e2eb61d", "17455b38a624af9d61d7d7443e2eb61d"),
        ("abc", "0000000000000abc"),
        ("not hexadecimal", None),
        ("a" * 33, None),
    ],
)
async def test_a_requests_lines_have_its_trace_id_and_a_span_of_their_own(
    tmp_path, request_id, trace_id
):
    async with running_agent("sim", tmp_path, log_vocabulary="2024") as agent:
        before = len(agent.log.find("auction-state.provided"))
        for _ in range(2):
            await agent.request("GET", "/state", headers={"X-Vcap-Request-Id": request_id})
        first, second = (each["data"] for each in agent.log.find("auction-state.provided")[before:])
    assert first.get("trace-id") == second.get("trace-id") == trace_id
    assert (first.get("span-id") != second.get("span-id")) == bool(trace_id)


async def test_real_downloads_write_the_lines_that_simulated_ones_do(tmp_path, blobs, generate_log):
    def downloader_lines(records):
        found = (each for each in records if ".download-step." in each["message"])
        return [
            (each["message"], list(each["data"]), each["data"]["session"].partition(".")[2])
            for each in found
        ]

    blobs.put("app.tgz", make_tgz({"app.txt": b"app\n"}), etag="v1")
    fetch = download(blobs.url("app.tgz"), "/tmp/app")
    fetch["download"]["cache_key"] = "app"
    async with running_agent("process", tmp_path, log_vocabulary="2024") as agent:
        for guid in ("cold", "warm"):
            await agent.post(task(guid, {"serial": {"actions": [fetch, sh("true")]}}))
            assert not (await agent.finished(guid))["failed"]
    simulated = generate_log("cached-staging", vocabulary=2024).log.splitlines()
    assert downloader_lines(agent.log.records) == downloader_lines(map(json.loads, simulated))
    assert {each["data"]["size"] for each in agent.log.find("stream-in-complete")} == {2048}
    assert_conforms(b"".join(agent.log.lines), strict=True)


def test_the_demo_writes_the_year_that_it_is_asked_for(tmp_path):
    log = tmp_path / "demo.log"
    options = ["--backend", "sim", "--vocabulary", "2026", "--log-file", log]
    subprocess.run([*REP, "demo", *options], check=True, capture_output=True)
    report = check_log(log, strict=True)
    assert (report.conforms, report.vocabulary) == (True, "2026")


@pytest.mark.looptime
async def test_in_a_cluster_a_desires_trace_id_reaches_the_cell():
    config = ClusterConfig(backend="sim", cells=1, log_vocabulary=2024)
    log, rng = CapturedLog(), random.Random(0)
    async with open_cluster(
        config,
        partial(simulated_world, clock=loop_clock, rng=rng),
        sink_for=lambda _: log,
        store=NoStore(),
        clock=loop_clock,
        rng=rng,
    ) as cluster:
        fields = {"task_guid": "t", "domain": "d", "rootfs": "preloaded:cflinuxfs4"}
        cluster.bbs.desire_task(gojson.convert({**fields, "action": sh("true")}, Task), "ab" * 16)
        lines = await eventually(lambda: log.find("requesting-container-allocation"))
    assert {each["data"]["trace-id"] for each in lines} == {"ab" * 16}
