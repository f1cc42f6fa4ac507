"""Both sides of the rows of docs/limits.md that the tests of their own package leave out.

Where a limit is too large to reach quickly it is lowered, and the last test checks its real value.
"""

import asyncio
import json
import re
import ssl
from contextlib import AsyncExitStack
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
import pytest

from rep.api import history, logs, output, replies, sessions
from rep.auctioneer import queries
from rep.auctioneer.plugins import registry, worker
from rep.backends.docker.launch import launch_script
from rep.backends.docker.users import User
from rep.backends.protocol import BackendError, ProcessSpec
from rep.bbs.embedded import desired_records, events
from rep.bbs.embedded.server import wire
from rep.bbs.errors import InvalidRequestError
from rep.bbs.remote import auctioneer
from rep.bbs.wire import bridge
from rep.cluster import blobs
from rep.config import tls
from rep.config.files import ConfigError, typed
from rep.executor.steps import attached
from rep.executor.transfers.client import AttemptError, Client, Timing
from rep.executor.transfers.endpoint import Endpoint
from rep.lager.lines import read_lines
from rep.lager.sink import MAX_PENDING_BYTES
from rep.model import retention
from rep.model.scenario import Scenario
from rep.web import listeners
from rep.workloads import archives, workload
from rep.workloads.push import package, services
from tests.support import placing, work
from tests.support.agent import ALL_ACCEPTED, running_agent
from tests.support.cluster import cluster_config, desired_lrp, desired_task, running_cluster
from tests.support.reference import ROOT
from tests.support.waiting import eventually


@pytest.fixture
async def api():
    async with running_cluster() as api:
        yield api


async def status_of(api, method, path, body=None, **options):
    return (await api.request(method, path, body, **options))[0]


async def test_the_nesting_of_json(api):
    def nested(levels):  # The definition and its routes are two of them.
        return desired_lrp(
            "web", 0, routes={"r": json.loads("[" * (levels - 2) + "]" * (levels - 2))}
        )

    assert await status_of(api, "PUT", "/api/lrps/web", nested(200)) == 200
    assert await status_of(api, "PUT", "/api/lrps/web", nested(201)) == 413


async def test_the_size_of_a_definition(api):
    def of_size(size):
        task = desired_task("t", log_guid="")
        return task | {"log_guid": "x" * (size - len(json.dumps(task, separators=",:")))}

    assert await status_of(api, "PUT", "/api/tasks/t?dry_run=1", of_size(2**21)) == 200
    assert await status_of(api, "PUT", "/api/tasks/t?dry_run=1", of_size(2**21 + 1)) == 400


async def test_the_objects_in_a_definition(api):
    def with_objects(count):
        task = desired_task("t", env=[])
        return task | {"env": [{"name": "A"}] * (count - json.dumps(task).count("{"))}

    assert await status_of(api, "PUT", "/api/tasks/t?dry_run=1", with_objects(21_000)) == 200
    assert await status_of(api, "PUT", "/api/tasks/t?dry_run=1", with_objects(21_001)) == 400


async def test_the_length_of_a_guid_in_work(tmp_path):
    async with running_agent("sim", tmp_path) as agent:
        assert await agent.post(work.task("g" * 255)) == ALL_ACCEPTED
        assert len((await agent.post(work.task("g" * 256)))["Tasks"]) == 1
        assert not (await agent.finished("g" * 255))["failed"]


async def test_the_idle_time_between_requests(tmp_path, monkeypatch):
    monkeypatch.setattr(listeners, "IDLE_S", 0.2)
    async with running_agent("sim", tmp_path) as agent:
        reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(agent.rep_url).port)
        writer.write(b"GET /state HTTP/1.1\r\nHost: localhost\r\n\r\n" * 2)
        assert (await reader.read()).count(b" 200 ") == 2
        writer.close()


def test_arguments_on_docker():
    def launch(*sizes):
        spec = ProcessSpec(
            id="a", path="true", args=tuple("x" * size for size in sizes), user="root"
        )
        return launch_script(spec, User(name="root", uid=0, gid=0, home="/root"), {})

    assert launch(*[2**17 - 1] * 7, 2**17 - 300).count("x") > 2**20 - 400
    with pytest.raises(BackendError, match="exceeds 131071 bytes"):
        launch(2**17)
    with pytest.raises(BackendError, match="exceed 1048576 bytes"):
        launch(*[2**17 - 1] * 8)


async def test_the_time_to_connect():
    writers = []
    client = Client(ssl=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), timing=Timing(connect_s=0.1))
    async with await asyncio.start_server(lambda _, w: writers.append(w), "127.0.0.1") as mute:
        endpoint = Endpoint.parse(f"https://127.0.0.1:{mute.sockets[0].getsockname()[1]}")
        with pytest.raises(AttemptError, match="timed out: no connection"):
            await client.attempt("Download", endpoint, {}).__aenter__()
        await client.close()
        for writer in writers:
            writer.close()


async def test_the_size_of_a_plan(api, monkeypatch):
    monkeypatch.setattr(queries, "MAX_PLANNED_INSTANCES", 100)

    async def plan(count, instances):
        lrps = [desired_lrp(f"l{n}", instances) for n in range(count)]
        return await status_of(api, "POST", "/api/plan", {"lrps": lrps})

    assert [await plan(100, 1), await plan(101, 0), await plan(1, 101)] == [200, 400, 400]


def test_the_files_in_plugin_dir(tmp_path):
    for n in range(100):
        (tmp_path / f"p{n}.py").touch()
    assert len(registry._python_files(str(tmp_path))) == 100
    (tmp_path / "more.py").touch()
    with pytest.raises(worker.PluginError, match="over 100 Python files"):
        registry._python_files(str(tmp_path))


@placing.virtual
async def test_a_plugins_answer_and_stderr(tmp_path, monkeypatch):
    monkeypatch.setattr(worker, "MAX_REPLY_BYTES", 1000)
    (tmp_path / "mine.py").write_text(
        "import sys\nclass Mine:\n  def do_filter(self, cell_ids, work_id, args):\n"
        "    sys.stderr.write('x\\n' * 2**13 + 'over\\n')\n"
        "    return cell_ids * (400 if 'long' in work_id else 100)\n"
    )
    settings = {"plugin_dir": str(tmp_path), "plugins": [{"name": "Mine", "timeout": 30}]}
    async with placing.placing("a", **settings) as cluster:
        await cluster.desire(placing.lrp("short"))
        assert cluster.running("short") == ["a"]
        assert [line["data"]["line"] for line in cluster.log.find("stderr")] == ["x"] * 2**13
        await cluster.desire(placing.lrp("long"))
        assert "its answer is over 1000 bytes" in cluster.error("long")


async def test_a_request_to_v1(api):
    def request(guid, **fields):
        body = {"task_guid": guid, "domain": "d", "task_definition": desired_task(guid, **fields)}
        return bridge.encode("DesireTaskRequest", body)

    def of_size(size):
        overhead = len(request("a", log_guid="x" * 2**20)) - 2**20
        return request("a", log_guid="x" * (size - overhead))

    def nested(depth):
        return work.try_(nested(depth - 1)) if depth > 1 else work.sh("true")

    async def error_of(data):
        async with api.http.post(f"{api.url}/v1/tasks/desire.r2", data=data) as reply:
            return bridge.decode("TaskLifecycleResponse", await reply.read()).get("error")

    assert (len(full := of_size(2**21)), await error_of(full)) == (2**21, None)
    assert "over the limit of 2 MiB" in (await error_of(of_size(2**21 + 1)))["message"]
    assert await error_of(request("b", action=nested(49))) is None
    assert (await error_of(request("c", action=nested(51))))["type"] == "InvalidRequest"


async def test_the_number_of_domains(api):
    bbs = api.cluster.bbs
    for n in range(10_000 - len(bbs.domains())):
        bbs.upsert_domain(f"d{n}")
    bbs.upsert_domain("d0")
    with pytest.raises(InvalidRequestError, match="10000 domains"):
        bbs.upsert_domain("more")


@pytest.mark.parametrize(("backend", "limit"), [("process", 100), ("sim", 10_000)])
def test_the_number_of_cells(backend, limit):
    assert cluster_config(backend=backend, cells=limit).cell_count == limit
    with pytest.raises(ConfigError, match=f"cells: .*{limit}"):
        cluster_config(backend=backend, cells=limit + 1)


async def test_blobs(api, monkeypatch):
    for name, limit in {"MAX_BLOB_BYTES": 10, "MAX_TOTAL_BYTES": 15, "MAX_BLOBS": 3}.items():
        monkeypatch.setattr(blobs, name, limit)
    for name, size, refusal in [
        ("a", 11, 413),
        ("a", 10, None),
        ("b", 6, 507),
        ("b", 5, None),
        ("c", 0, None),
        ("d", 0, 507),
    ]:
        status = await status_of(api, "PUT", f"/api/blobs/{name}", data=bytes(size))
        assert (status if status >= 300 else None) == refusal, (name, size)


async def test_the_instances_in_one_output(api, monkeypatch):
    await api.apply(desired_lrp("web", 3, work.sim(says="hello\n", hold=True)))

    async def shown():
        return (await api.get("/api/output/web?all=1")).count("hello")

    async def all_shown():
        return await shown() == 3

    monkeypatch.setattr(output, "MAX_INSTANCES", 3)
    await eventually(all_shown)
    assert "are shown" not in await api.get("/api/output/web?all=1")
    monkeypatch.setattr(output, "MAX_INSTANCES", 2)
    assert await shown() == 2
    mark = "\n[only 2 instances are shown; ask for the others by index]\n"
    assert (await api.get("/api/output/web?all=1")).endswith(mark)
    async with api.http.get(f"{api.url}/api/output/web?all=1&follow=1&frames=1") as response:
        frame = json.loads(await response.content.readline())
    assert (frame["guid"], frame["index"], frame["gap"]) == ("web", None, True)


async def test_exec_sessions(api):
    await api.apply(desired_lrp("web"))
    async with AsyncExitStack() as stack:
        for _ in range(64):
            await stack.enter_async_context(api.http.ws_connect(f"{api.url}/api/exec/web"))
        with pytest.raises(aiohttp.WSServerHandshakeError, match="429"):
            await api.http.ws_connect(f"{api.url}/api/exec/web")


async def test_timelines(api, monkeypatch):
    async def lengths():
        return [len(await api.get(f"/api/timeline/{guid}")) for guid in "abc"]

    monkeypatch.setattr(history, "MAX_TIMELINES", 3)
    monkeypatch.setattr(history, "MAX_TIMELINE", 3)
    for guid in "abc":
        await api.run(desired_task(guid))
    assert await lengths() == [3, 3, 3]
    monkeypatch.setattr(history, "MAX_TIMELINE", 2)
    await api.run(desired_task("d"))
    assert (await lengths(), len(await api.get("/api/timeline/d"))) == ([0, 3, 3], 2)


def test_the_size_of_a_scenario():
    def scenario(duration, count):
        tasks = [{"name": "a", "count": 500_000}, {"name": "b", "count": count - 500_000}]
        return typed({"duration": duration, "tasks": tasks}, Scenario)

    assert scenario("8784h", 1_000_000).duration == 366 * 86400
    with pytest.raises(ConfigError, match="at most 366 days"):
        scenario("8784h1s", 1_000_000)
    with pytest.raises(ConfigError, match="the limit is 1,000,000"):
        scenario("8784h", 1_000_001)


def test_the_length_of_a_logs_line(tmp_path):
    lines = [b"x" * (2**21 - 1) + end for end in (b"y", b"yz")]
    Path(tmp_path, "log").write_bytes(b"\n".join([*lines, b""]))
    assert [line.text for line in read_lines(tmp_path / "log")] == [lines[0]] * 2


def test_the_manual_states_the_limits_that_tests_lower():
    stated = dict(re.findall(r"^\| (.*?) \| (.*?) \|", (ROOT / "docs/limits.md").read_text(), re.M))
    timing = Timing()
    figures = {
        "Idle time of a connection": [f"{listeners.IDLE_S // 60} min"],
        "Time to connect": [f"{timing.connect_s} s"],
        "Time with no data": [f"{timing.idle_s} s", f"{timing.upload_idle_s} s"],
        "Time for one attempt": [f"{timing.attempt_s // 60} min"],
        "One `rep plan`": [f"{queries.MAX_PLANNED_INSTANCES:,} instances"],
        "A plug-in's answer": [f"{worker.MAX_REPLY_BYTES >> 20} MiB"],
        "Domains": [f"{desired_records.MAX_DOMAINS:,}"],
        "A reader of `/v1`'s events": [
            f"{wire.MAX_EVENTS_BEHIND:,} events",
            f"{events.MAX_BYTES_BEHIND >> 20} MiB",
            f"{wire.IO_TIMEOUT_S} s",
        ],
        "Tasks, and LRPs, waiting for `--auctioneer URL`": [f"{auctioneer.MAX_QUEUED:,}"],
        "A blob": [f"{blobs.MAX_BLOB_BYTES >> 30} GiB"],
        "All blobs": [f"{blobs.MAX_TOTAL_BYTES >> 30} GiB", f"{blobs.MAX_BLOBS:,} blobs"],
        "A reader of `/api`": [f"{replies.STALL_S // 60} min"],
        "A reader of `/api/events`": [
            f"{history.MAX_EVENTS:,} events",
            f"{history.MAX_RECORD_BYTES >> 20} MiB",
        ],
        "Instances in one `/api/output?all=1`": [f"{output.MAX_INSTANCES}"],
        "Past output in one `/api/logs`": [
            f"{logs.MAX_PAST_CONTAINERS:,} containers",
            f"{logs.MAX_PAST_BYTES >> 20} MiB",
        ],
        "Time for a client to attach to a task": [f"{attached.ATTACH_TIMEOUT_S} s"],
        "`exec` sessions and attached tasks": [f"{sessions.MAX_SESSIONS}"],
        "Timelines": [
            f"{history.MAX_TIMELINE} events",
            f"{history.MAX_TIMELINES:,} workloads",
            f"{history.MAX_TIMELINE_BYTES >> 20} MiB",
        ],
        "Finished tasks": [f"{retention.MAX_FINISHED:,}"],
        "Log lines that wait for stdout's reader": [f"{MAX_PENDING_BYTES >> 20} MiB"],
        "A workload file": [f"{workload.MAX_WORKLOADS:,} workloads"],
        "A pushed zip": [f"{package.MAX_UNPACKED_BYTES >> 30} GiB"],
        "Services' credentials": [f"{services.MAX_VARIABLE_BYTES >> 10} KiB"],
        "A local directory": [f"{archives.MAX_ENTRIES:,} entries"],
        "A file of certificates or a key": [f"{tls.MAX_PEM_BYTES >> 20} MiB"],
    }
    for row, expected in figures.items():
        for figure in expected:
            assert re.search(rf"(?<![\d,]){figure}(?!,?\d)", stated[row]), (row, figure)
