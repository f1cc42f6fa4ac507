"""Logs to judge, as lists of records, and the means to judge them."""

import asyncio
import io
import json
import signal
from contextlib import contextmanager

from rep.lager.check import check_log
from tests.support.simulated import simulated_cell
from tests.support.work import download, lrp, serial, sim, task, upload


def encode(records):
    return b"".join(json.dumps(record).encode() + b"\n" for record in records)


def judge(log, **options):
    return check_log(io.BytesIO(log if isinstance(log, bytes) else encode(log)), **options)


def found(log, **options):
    return [(finding.line, finding.rule) for finding in judge(log, **options).findings]


def errors(log):
    return [(each.line, each.rule) for each in judge(log).findings if each.severity == "error"]


def index_of(records, suffix, nth=0):
    return [i for i, record in enumerate(records) if record["message"].endswith(suffix)][nth]


async def log_of_2016():
    """Our own cell, from start-up to shutdown."""
    async with simulated_cell() as cell:
        for guid in ("first", "second", "first"):
            request = cell.cell.logger.session("request", {"method": "GET", "request": "/state"})
            cell.cell.state(request.session("auction-fetch-state").session("auction-state"))
            steps = serial(download("http://blobs/app"), sim(), upload("/tmp/out", "http://blobs/"))
            await cell.run(task(guid, steps, result_file="/tmp/result"))
            await cell.empty()
        await cell.post(lrp("web", sim(hold=True), setup=download("http://blobs/"), monitor=sim()))
        await cell.lrp_is("web", "RUNNING")
        await asyncio.sleep(65)
        await cell.cell.shut_down(signal.SIGTERM, hurry=asyncio.Event())
    return cell.log.records


class _Session:
    def __init__(self, records, name="rep", number="", data=None):
        self.records, self.name, self.number, self.data = records, name, number, data or {}

    def child(self, name, number, data=None):
        number = f"{self.number}.{number}".lstrip(".")
        return _Session(self.records, f"{self.name}.{name}", number, self.data | (data or {}))

    def say(self, actions, data=None):
        data = self.data | (data or {}) | ({"session": self.number} if self.number else {})
        for action in actions.split():
            self.records.append(
                {
                    "timestamp": f"2024-10-01T12:00:00.{len(self.records):09}Z",
                    "level": "info",
                    "source": "rep",
                    "message": f"{self.name}.{action}",
                    "data": dict(sorted(data.items())),
                }
            )

    @contextmanager
    def span(self, first="starting", last="complete"):
        self.say(first)
        yield self
        self.say(last)


def log_of_2024(guids=("one", "two")):
    """A cell of 2024 starts and runs tasks. Written apart from the catalogue, to test it."""
    root = _Session([])
    garden = root.child("wait-for-garden", 1, {"initialTime:": "2024-10-01T12:00:00Z"})
    garden.say("ping-garden ping-garden-success", {"wait-time-ns:": 5})
    root.say("instance-identity-disabled")
    root.say("started", {"cell-id": "cell-1"})
    for turn, guid in enumerate(guids):
        _state(root.child("request", 20 + 3 * turn, {"method": "GET", "request": "/state"}))
        for number, state, act in ((21, "reserved", _start), (22, "completed", _complete)):
            data = {"container-guid": guid}
            operation = root.child("executing-container-operation", number + 3 * turn, data)
            with operation.span(last="finished"):
                act(processor := operation.child("task-processor", 1, {"container-state": state}))
            if act is _start:
                _run(processor.child("run-container", 3, {"guid": guid}))
    return root.records


def _state(request):
    state = request.child("auction-fetch-state.auction-state", "1.1")
    state.say("providing")
    state.child("containerstore-list", 1).say("starting complete")
    state.child("volume-drivers.list-drivers", "3.1").say("start end")
    total = {"MemoryMB": 512, "DiskMB": 1024, "Containers": 9}
    resources = {"available-resources": dict(total), "total-resources": total}
    state.say("provided", {"evacuating": False, "num-lrps": 0, "zone": "z1", **resources})


def _start(processor):
    processor.say("starting-task succeeded-starting-task")
    processor.say("running-container succeeded-running-container")


def _run(run):
    run.say("creating-container")
    with run.child("containerstore-create", 2).span() as store:
        store.child("node-create", 1).say("creating-container-in-garden")
        store.child("node-create", 1).say("created-container-in-garden", {"create-took": "1.5µs"})
    run.child("containerstore-run", 3).say("starting complete")
    run.say("succeeded-running-container-in-garden")
    node = run.child("containerstore-run.node-run", "3.1")
    node.say("container-setup-succeeded", {"duration": 1500})
    fetch = node.child("action.download-step", "1.1", {"cacheKey": "", "to": "/a", "user": "vcap"})
    fetch.say("acquiring-limiter acquired-limiter fetch-starting")
    fetch.say("fetch-complete", {"size": 7})
    fetch.say("stream-in-starting")
    fetch.say("stream-in-complete", {"size": 7})
    step = node.child("action.run-step", "1.2")
    step.say("running")
    step.say("process-exit", {"cancelled": False, "exitStatus": 0, "process": "p"})


def _complete(processor):
    guid = processor.data["container-guid"]
    processor.say("completing-task succeeded-completing-task deleting-container")
    with processor.child("delete-container", 3, {"guid": guid}).span() as delete:
        delete.child("containerstore.destroy", 1, {"Guid": guid}).say("starting complete")
    processor.say("succeeded-deleting-container")
