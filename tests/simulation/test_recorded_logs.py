"""Replays each recording of the real Diego on a simulated cell, and compares the two logs.

The cell gets the recorded requests at their recorded times. Lines are compared within their
session, in order, by message, level, session id, and the keys, key order and types of their data.
Lines of different sessions race; the checker judges the order that is guaranteed among those.
"""

import asyncio
import io
import json
import re
from collections import Counter, defaultdict
from urllib.parse import urlsplit

import pytest

from rep.backends.protocol import ContainerSpec, Owner
from rep.backends.sim import SimBackend
from rep.backends.sim.container import SimContainer
from rep.base.clock import monotonic_s
from rep.base.virtual import VirtualLoop
from rep.model import gojson
from rep.model.config import Config, Pause
from rep.model.definitions import DesiredLRP, DesiredLRPUpdate
from rep.model.profile import Durations, Failures, Profile, Spread
from rep.model.records import Task
from rep.model.rootfs import Preloaded
from rep.simulation.generate.actions import variables
from rep.simulation.generate.failures import Network
from rep.simulation.generate.joined import open_stage
from rep.testing import assert_conforms
from tests.support.reference import CAPTURES, capture_lines

pytestmark = pytest.mark.reference

SYNC = r"running-bulker\..*"
OPERATION = r"executing-container-operation\."
DELETION = r"task-processor\..*delet"

# How many lines only Diego wrote (below zero) or only this cell writes, by the start of their
# messages. docs/vocabularies.md has the reasons.
DIFFERENCES = {
    "idle": {},
    "task-ok": {},
    "task-exit-nonzero": {},
    "task-timeout": {},
    "task-result-too-large": {},
    "task-download-upload": {},
    "task-cancelled": {OPERATION: -13},
    "task-rejected": {SYNC + "residual-task": -10},
    "lrp-check-definition": {},
    "lrp-crash": {},
    "lrp-never-healthy": {},
    "lrp-monitor": {
        OPERATION + "(starting|finished|.*bbs-start-actual-lrp)": 12,
    },
    "evacuation": {OPERATION: -10, "container-metrics-reporterRunner": -6},
    "evacuation-timeout": {},
    "sigterm": {},
    "restart": {},
    "bbs-down": {OPERATION + DELETION: -7, SYNC + "residual-task": -4, SYNC + OPERATION: 11},
}


def simulated(value):
    """A definition whose shell scripts are played by `SIM_` variables."""
    if isinstance(value, list):
        return [simulated(each) for each in value]
    if not isinstance(value, dict):
        return value
    if "args" not in value:
        return {key: simulated(each) for key, each in value.items()}
    script = value["args"][-1]
    sleep, status = re.match(r"sleep (\d+)", script), re.search(r"exit (\d)", script)
    behaviour = {
        "hold": "1" if "exec " in script else "",
        "duration": f"{sleep[1]}s" if sleep else "5ms",
        "exit_status": status[1] if status else "1" if script == "false" else "0",
        "result": "x" * 51201 if "51201" in script else "",
    }
    return {**value, "env": variables(**behaviour)}


async def probe(container, probe):
    """The app of `lrp-check-definition`."""
    age_s = monotonic_s() - container.created_at_s
    passes = 3 < age_s < 5.9 if probe.path == "/ready" else age_s < 7.9
    return None if passes else "status 404"


async def act(stage, step, work):
    """Does what one of the recording's steps says."""
    match step.split(maxsplit=3):
        case ["cfdot", "create-task", guid]:
            stage.bbs.desire_task(gojson.convert(work[guid], Task))
        case ["cfdot", "create-desired-lrp", guid]:
            stage.bbs.desire_lrp(gojson.convert(work[guid], DesiredLRP))
        case ["cfdot", "update-desired-lrp", guid, update]:
            stage.bbs.update_lrp(guid, gojson.decode(update.encode(), DesiredLRPUpdate))
        case ["cfdot", "cancel-task", guid]:
            stage.bbs.cancel_task(guid)
        case ["cell-2", "joined"]:
            stage.callers.room_elsewhere = True
        case ["POST", path]:
            await stage.request("POST", path)
        case ["SIGTERM", *_]:
            await stage.terminate()
        case ["SIGKILL", *_]:
            await stage.kill(lose_records=True)  # Diego's cell keeps none.
        case ["rep", "started"]:
            await stage.start()
        case ["BBS", state]:
            stage.network.down = state == "stopped"


async def send(stage, call):
    def ours(match):
        return f"{match[1]}/instances/{stage.bbs.actuals[match[1]][0].instance_guid}"

    request = call["request"]
    path = re.sub(r"([\w-]+)/instances/[^/]+", ours, call["path"])
    trace_id = request["headers"].get("X-Vcap-Request-Id", "")
    await stage.request(call["method"], path, request["body"].encode(), trace_id)


async def replay(name, recorded):
    outcome = json.loads((CAPTURES / "outcomes.json").read_text())[name]
    work = {each["guid"]: simulated(each["definition"]) for each in outcome["work"]}
    calls = capture_lines(f"inbound/{name}.jsonl") if work else []
    began_s = outcome["started_at"]
    quick = Spread(0.001)
    profile = Profile(
        durations=Durations(create=quick, download=quick, upload=quick, destroy=quick),
        failures=Failures(download=1 if name == "task-rejected" else 0),
    )
    timeout = outcome["rep_config_changes"].get("evacuation_timeout", "10m")
    config = Config(
        backend="sim",
        log_vocabulary="2024",
        sim_profile=profile,
        instance_identity_cred_dir="/credentials" if name == "lrp-monitor" else "",
        evacuation_timeout=Pause.parse(timeout),
    )
    log = io.BytesIO()
    async with open_stage(config, seed=0, sink=log) as stage:
        stage.callers.silent = True
        if recorded[3]["data"]["num-containers"]:  # The recording before it left one.
            backend = SimBackend(owner=Owner("cell-1", ""), stacks=["s"], world=stage.machine)
            await backend.create(
                ContainerSpec(handle="stray", rootfs=Preloaded("s"), memory_bytes=1, max_pids=1)
            )
        # A step's time is rounded, and must not come after the requests that it causes.
        steps = (step.split("s ", 1) for step in outcome["steps"])
        events = [(0, stage.start())]
        events += [
            (float(at) - 0.06 * ("cfdot" in step), act(stage, step, work)) for at, step in steps
        ]
        events += [(call["t"], send(stage, call)) for call in calls if call["to"] == "cell"]
        events += [(float(recorded[-1]["timestamp"]) - began_s + 0.2, asyncio.sleep(0))]
        if name == "evacuation":  # Its log shows one request that the recording of traffic lacks.
            events += [(2.7, stage.request("GET", "/state"))]
        for at_s, event in sorted(events, key=lambda each: each[0]):
            await asyncio.sleep(at_s - monotonic_s())
            await event
        return log.getvalue()


def layout(value):
    """A value's types, and its keys in their order."""
    if isinstance(value, dict):
        return tuple((key, layout(each)) for key, each in value.items())
    return type(value).__name__


def shape(record):
    """A session's id, with N for the numbers that depend on races and on what came before."""
    session, message = record["data"].get("session", ""), record["message"]
    if re.match(r"rep\.(request|executing-container-operation|close-hub)\.", message):
        return re.sub(r"^\d+", "N", session)
    if message.startswith("rep.running-bulker.sync."):
        return re.sub(r"^13\.\d+(\.1\.\d+)?", lambda m: "13.N.1.N" if m[1] else "13.N", session)
    return session


def sessions(records):
    """Counts the sessions of each form. A form is the session's lines in order, less values."""
    lines, run = defaultdict(list), 0
    for record in records:
        run += record["message"].endswith("ping-garden")
        message, data = record["message"].removeprefix("rep."), record["data"]
        line = (message, record["log_level"], shape(record), layout(data), tuple(record))
        lines[run, data.get("session")].append(line)
    return Counter(map(tuple, lines.values()))


def lines_of(forms):
    return Counter(line for form in forms.elements() for line in form)


def without_extra_sync(records):
    """A joined cell syncs as it starts, so it has one round more than Diego in each of its runs."""
    run = 0
    for record in records:
        run += record["message"].endswith("ping-garden")
        # After a restart, the first round finds what Diego's first finds, and the second is idle.
        if not re.match(rf"13\.{run}\b", record["data"].get("session", "")):
            yield record


@pytest.fixture
def logs(name, monkeypatch):
    """The recorded log and ours, as records."""
    monkeypatch.setattr(SimContainer, "probe", probe)
    recorded = capture_lines(f"logs/{name}.log")
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        log = runner.run(replay(name, recorded))
    assert_conforms(log)
    return recorded, list(without_extra_sync(map(json.loads, log.splitlines())))


@pytest.mark.parametrize("name", DIFFERENCES)
def test_the_log_is_the_recorded_one(name, logs):
    theirs, ours = map(sessions, logs)
    only_theirs, only_ours = lines_of(theirs) - lines_of(ours), lines_of(ours) - lines_of(theirs)
    found = Counter()
    for sign, lines in ((-1, only_theirs), (1, only_ours)):
        for line in lines.elements():
            known = (each for each, n in DIFFERENCES[name].items() if n * sign > 0)
            found[next((each for each in known if re.match(each, line[0])), (sign, line))] += sign
    assert dict(found) == DIFFERENCES[name]

    def common(forms):
        """The sessions' lines, in order, less the kinds that only one side has as many of."""
        kept = ([line for line in form if line not in differing] for form in forms.elements())
        return Counter(map(tuple, filter(None, kept)))

    differing = only_theirs + only_ours
    assert common(theirs) == common(ours)


def test_every_recording_is_replayed():
    assert set(DIFFERENCES) == {path.stem for path in CAPTURES.glob("logs/*.log")}


@pytest.mark.parametrize("name", ["idle"])
def test_the_cell_starts_and_stops_in_diegos_order(logs):
    """But for its presence, which it takes only once it can take work."""
    taking = ("rep.locket-lock.started", "rep.locket-lock.acquired-lock")
    recorded, ours = ([r["message"] for r in log if r["message"] not in taking] for log in logs)
    assert ours == recorded


def test_the_bbs_gets_the_recorded_trace_ids(monkeypatch):
    """Even the instance's removal has the id of the request that brought it, and not the stop's."""
    sent, attempt = {}, Network._attempt

    async def note(network, url, body, headers):
        sent.setdefault(urlsplit(url).path, headers["X-Vcap-Request-Id"])
        return await attempt(network, url, body, headers)

    monkeypatch.setattr(Network, "_attempt", note)
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        runner.run(replay("lrp-monitor", capture_lines("logs/lrp-monitor.log")))
    calls = reversed(capture_lines("bbs/lrp-monitor.jsonl"))
    assert sent == {each["path"]: each["request"]["headers"]["X-Vcap-Request-Id"] for each in calls}
