import asyncio
import random
import re

import aiohttp
import pytest
from aiohttp import web

from rep.executor.transfers.protocol import TransferError
from tests.support.waiting import eventually


async def upload(transfers, url, data=b"app\ndep\n"):
    async with transfers.spool() as path:
        path.write_bytes(data)
        await transfers.upload(path, url)
    return path


def lines(log):
    return [
        (record["message"].removeprefix("rep.URLUploader."), record["data"].get("attempt"))
        for record in log.records
    ]


async def test_an_upload_has_diegos_headers_and_log_lines(transfers, blobs, log, work_dir):
    path = await upload(transfers, blobs.url("upload"))
    (received,) = blobs.uploads
    assert received.body == b"app\ndep\n"
    assert {k: v for k, v in received.headers.items() if k.startswith(("Content", "Transfer"))} == {
        "Content-Length": "8",
        "Content-Type": "application/octet-stream",
        "Content-MD5": "Cnqn2pvPf3guWaKXD/lSHQ==",
        "Content-Digest": "sha-256=:s7Ld76TiLj3+1LNcvGk+8P7im4N6USJUucW8+ks36Fk=:",
    }
    assert re.fullmatch(r"compressed\d+", str(path.relative_to(work_dir)))
    assert lines(log) == [("uploading", 0), ("succeeded-uploading", 0)]
    assert log.records[1]["data"] == {"attempt": 0, "fileLocation": str(path), "session": "1"}


@pytest.mark.parametrize("size", [0, 2**20 + 1])
async def test_a_retry_sends_the_whole_file_again(size, transfers, blobs):
    data = random.Random(1).randbytes(size)
    await upload(transfers, blobs.intercept("upload", 500, 400), data)
    assert [received.body for received in blobs.uploads] == [data]


async def test_the_third_failure_is_final(transfers, blobs, log):
    with pytest.raises(TransferError, match=r"^Upload failed: Status code 404$"):
        await upload(transfers, blobs.url("missing"))
    attempts = [(line, n) for n in range(3) for line in ("uploading", "failed-uploading")]
    assert lines(log) == [*attempts, ("failed-all-upload-attempts", None)]


async def never_read(request):
    await asyncio.Future()


async def never_answer(request):
    await request.read()
    await asyncio.Future()


async def hang_up(request):
    await request.read()
    request.transport.close()
    return web.Response()


async def reset_midway(request):
    await request.content.readany()
    request.transport.abort()
    return web.Response()


@pytest.mark.parametrize(
    ("fault", "size", "timing", "error"),
    [
        (never_read, 2**25, {"upload_idle_s": 0.1}, "timed out: it accepted nothing for 0.1 s"),
        (never_answer, 8, {"upload_idle_s": 0.1, "attempt_s": 0.3}, "it took more than 0.3 s"),
        (hang_up, 8, {}, "closed the connection before it had answered"),
        (reset_midway, 2**25, {}, "the connection"),
    ],
)
async def test_a_receiver_that_stalls_or_leaves_is_a_named_error(
    fault, size, timing, error, start, blobs
):
    async with start(**timing) as transfers:
        with pytest.raises(TransferError, match=f"^Upload failed: .*{error}"):
            await upload(transfers, blobs.intercept("upload", *[fault] * 3), bytes(size))


async def test_a_reset_that_the_writer_meets_first_is_named_too(start, blobs, monkeypatch):
    async def write(*_, **__):
        raise aiohttp.ClientConnectionResetError("Cannot write to closing transport")

    monkeypatch.setattr(aiohttp.http.StreamWriter, "write", write)
    async with start() as transfers:
        with pytest.raises(TransferError, match=r"^Upload failed: the connection to .* broke"):
            await upload(transfers, blobs.url("upload"))


@pytest.mark.parametrize(("status", "method"), [(301, "POST"), (307, "POST"), (303, "GET")])
async def test_redirects(status, method, transfers, blobs):
    async def moved(request):
        return web.Response(status=status, headers={"Location": blobs.put("upload", b"done")})

    await upload(transfers, blobs.intercept("old", moved))
    assert [request.method for request in blobs.requests] == ["POST", method]
    assert [received.size for received in blobs.uploads] == ([8] if method == "POST" else [])


async def test_five_at_once_and_a_cancelled_one_frees_its_slot(transfers, blobs, log):
    url = blobs.intercept("upload", *[lambda request: asyncio.Future()] * 5)
    held = [asyncio.create_task(upload(transfers, url)) for _ in range(5)]
    await eventually(lambda: len(blobs.requests) == 5)
    async with transfers.spool() as path:
        sixth = asyncio.create_task(transfers.upload(path, url))
        async with transfers.spool(), transfers.spool():  # Time enough to have started.
            pass
        held[0].cancel()
        await sixth
    assert [line for line, _ in lines(log)[5:]] == [
        "canceled-upload",
        "cancelled-uploading",
        "uploading",
        "succeeded-uploading",
    ]
    for task in held:
        task.cancel()
    await asyncio.wait(held)


async def test_a_missing_file_is_an_error(transfers, blobs, work_dir):
    with pytest.raises(TransferError, match="No such file"):
        await transfers.upload(work_dir / "missing", blobs.url("upload"))
