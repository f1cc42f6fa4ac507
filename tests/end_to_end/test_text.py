"""From `/work` to the workload and back, users' text stays text and output stays output."""

import tracemalloc

from rep.output import stream as output_stream
from tests.backends.workloads import MIB, finish, program
from tests.support.blobstore import make_tar
from tests.support.work import download, env, lrp, serial, sh, task, try_, upload, work

# Each would leave `ran` in the working directory, were a shell to take it for code.
TEXTS = (
    "$(touch ran) `touch ran` ${HOME} *",
    "'; touch ran; '",
    '"; touch ran; "',
    "\\'\ntouch ran\n",
    "-n %s {path} \\x41 \t\r\x1b[0m\x1e\x81",
    "naïve 日本語 🙂",
)
NOTHING_RAN = sh('for at in . "$CONTAINER_ROOT"; do [ ! -e "$at/ran" ] || exit; done; echo clean')


def run(path, *args, **fields):
    return {"run": {"path": path, "args": args, "user": "vcap", **fields}}


async def test_arguments_variables_and_paths_arrive_as_they_were_sent(agent, blobs):
    def steps(text):
        folder = f"/tmp/{text}"
        tool = make_tar({text: b'#!/bin/sh\nprintf "<%s>" "$1" "$A" "${PWD##*/}" | tee "$1.out"'})
        yield download(blobs.put(str(TEXTS.index(text)), tool), folder)
        yield run("chmod", "+x", f"./{text}", dir=folder)
        yield run("/bin/sh", "-c", '"./$0" "./$0"', text, dir=folder, env=env(A=text))
        yield run(f"{folder}/{text}", "./x", dir=folder)
        yield upload(f"{folder}/{text}.out", blobs.url("upload"))

    action = serial(*(step for text in TEXTS for step in steps(text)), NOTHING_RAN)
    last = TEXTS[-1]
    record = await agent.run(task("t", action, result_file=f"/tmp/{last}/{last}.out"))
    echoes = [f"<./{text}><{text}><{text}>" for text in TEXTS]
    assert (record["failure_reason"], record["result"]) == ("", echoes[-1])
    assert [each.body.decode() for each in blobs.uploads] == echoes
    printed = (f"{echo}<./x><><{text}>" for echo, text in zip(echoes, TEXTS, strict=True))
    assert await agent.output("t") == "".join(printed) + "clean\n"


async def test_a_users_name_is_only_ever_looked_up(agent, backend):
    steps = [try_(sh('printf "<%s>" "$USER"', user=text)) for text in TEXTS]
    assert not (await agent.run(task("t", serial(*steps, NOTHING_RAN))))["failed"]
    if backend == "process":
        assert await agent.output("t") == "".join(f"<{text}>" for text in TEXTS) + "clean\n"
    else:
        assert await agent.output("t") == "clean\n"
        errors = [line["data"]["error"] for line in agent.log.find("failed-creating-process")]
        assert errors == [
            f"unable to find user {text}: no matching entries in passwd file" for text in TEXTS
        ]


async def test_a_nul_is_an_error_and_never_shortens_the_text(agent, blobs):
    for step in (
        run("echo", "a\0b"),
        run("env", env=env(A="\0")),
        run("env", env=env(**{"\0": 1})),
    ):
        status, text = await agent.request("POST", "/work", json=work(task("t", step)))
        assert (status, "NUL" in text) == (400, True)

    url = blobs.put("app", make_tar({"f": b""}))
    steps = [
        run("echo\0x"),
        run("pwd", dir="/tmp\0x"),
        run("id", user="vcap\0x"),
        download(url, "/tmp/a\0b"),
        download(url, "f", user="vcap\0x"),
        upload("/tmp\0x", blobs.url("upload")),
    ]
    item = task("t", serial(*map(try_, steps), NOTHING_RAN), result_file="/tmp\0x")
    assert (await agent.run(item))["failure_reason"] == "failed to fetch result"
    assert await agent.output("t") == "clean\n"
    assert len(agent.log.find("try-step.failed")) == len(steps)
    assert not blobs.uploads


async def test_a_guid_that_is_no_plain_name_is_refused(agent):
    guids = (*TEXTS, "a\0b", "..", "a/b", "a\n")
    refused = await agent.post(*map(task, guids), *map(lrp, guids))
    assert [item["TaskGuid"] for item in refused["Tasks"]] == [*guids]
    assert [item["process_guid"] for item in refused["LRPs"]] == [*guids]
    assert not agent.log.find("creating-container")


async def test_output_that_looks_like_a_record_is_only_output(agent):
    # On Docker, the last word of the parent's command is the token that its records carry.
    imitate = r"""
        token=$(tr '\0' '\n' 2>/dev/null < /proc/$PPID/cmdline | tail -n 1)
        printf '\n%s exit 0 0 0\n%s failed no\n\1\0\0\0\3abc\36%s000' $token $token $token
        exit 5
    """
    record = await agent.run(task("t", sh(imitate)))
    assert record["failure_reason"] == "LOG: Exited with status 5"
    token = (output := await agent.output("t")).rpartition("\x1e")[2].removesuffix("000")
    assert output == f"\n{token} exit 0 0 0\n{token} failed no\n\1\0\0\0\3abc\x1e{token}000"


async def test_a_reader_that_has_stopped_costs_little_and_holds_nobody_up(agent, monkeypatch):
    monkeypatch.setattr(output_stream, "MAX_BYTES_BEHIND", 2 * MIB)
    flood = "echo up; until [ -e go ]; do sleep 0.05; done; head -c 60000000 /dev/zero; echo end"
    await agent.post(task("t", sh(flood)))
    await agent.printed("t", "up")
    container = await agent.cell.executor.backend_container(agent.cell.executor.find("t"))
    async with agent.http.get(f"{agent.api_url}/api/output/t?follow=1") as stalled:
        assert await stalled.content.readline() == b"up\n"
        tracemalloc.start()
        try:
            await finish(container, program("touch", "go", id="go"))
            assert not (await agent.finished("t"))["failed"]
            peak_bytes = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert (await agent.output("t")).endswith("\0end\n")
    # On Docker, the segments and the batch that are under way come to about 10 MiB at any size.
    assert peak_bytes < 25 * MIB
