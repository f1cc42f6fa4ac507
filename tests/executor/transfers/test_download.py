import asyncio
import base64
import errno
import gzip
import hashlib
import ssl
import tarfile
import threading
from pathlib import Path

import pytest
import trustme
from aiohttp import web

from rep.executor.transfers import download, http
from rep.executor.transfers.client import Timing
from rep.executor.transfers.endpoint import Endpoint
from rep.executor.transfers.protocol import Source, TransferError
from tests.support.blobstore import Blobstore, make_tgz, make_zip
from tests.support.waiting import eventually

APP = make_tgz({"app": b"hello"})
BASIC = "Basic " + base64.b64encode(b"us@r:hunter2").decode()


async def fetch(transfers, url, **fields):
    async with transfers.fetch(Source(url=url, **fields)) as fetched:
        with tarfile.open(fetched.path, "r:") as tar:
            return tar.extractfile("app").read()


def with_password(url):
    return url.replace("://", "://us%40r:hunter2@")


def redirect(location):
    async def handler(request):
        return web.Response(status=302, headers={"Location": location})

    return handler


async def stall(request):
    response = web.StreamResponse(headers={"Content-Length": str(2**21)})
    await response.prepare(request)
    await response.write(bytes(2**20))
    await asyncio.Future()


async def end_early(request):
    request.transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2097152\r\n\r\n" + bytes(2**20))
    request.transport.close()
    return web.Response()


async def garble(request):
    request.transport.write(b"not HTTP\r\n\r\n")
    request.transport.close()
    return web.Response()


async def test_an_uncached_archive_lasts_as_long_as_its_context(transfers, blobs):
    async with transfers.fetch_directory(Source(url=blobs.put("app", APP))) as fetched:
        assert (fetched.path / "app").read_bytes() == b"hello"
        assert fetched.size_bytes == len(APP)
    assert not fetched.path.exists()


@pytest.mark.parametrize("algorithm", ["md5", "sha1", "SHA256"])
async def test_checksums_are_of_the_bytes_as_received(algorithm, transfers, blobs):
    url = blobs.put("app", APP, headers={"Content-Encoding": "gzip"})
    value = f'"{hashlib.new(algorithm, APP).hexdigest().upper()}"'
    got = await fetch(transfers, url, checksum_algorithm=algorithm, checksum_value=value)
    assert got == b"hello"


@pytest.mark.parametrize(
    ("algorithm", "value", "error", "requests"),
    [
        (
            "md5",
            "0" * 32,
            f"'checksum mismatch', expected '0+', got '{hashlib.md5(APP).hexdigest()}'",
            1,
        ),
        ("md5", "", "'checksum missing or invalid'", 0),
        ("sha512", "00", "'algorithm invalid'", 0),
        ("", "00", "'algorithm invalid'", 0),
    ],
)
async def test_checksum_errors_are_not_retried(algorithm, value, error, requests, transfers, blobs):
    url = blobs.put("app", APP)
    with pytest.raises(TransferError, match=f"^Checksum failed: {error}"):
        await fetch(transfers, url, checksum_algorithm=algorithm, checksum_value=value)
    assert len(blobs.requests) == requests


@pytest.mark.parametrize("original", [APP, make_zip({"app": b"hello"})], ids=["tgz", "zip"])
async def test_an_archive_that_the_server_has_compressed(original, transfers, blobs):
    sent = gzip.compress(original)
    url = blobs.put("app", sent, headers={"Content-Encoding": "gzip"})

    def summed(data):
        return {"checksum_algorithm": "md5", "checksum_value": hashlib.md5(data).hexdigest()}

    for fields in ({}, summed(original), summed(sent)):
        assert await fetch(transfers, url, **fields) == b"hello"
    with pytest.raises(TransferError, match="checksum mismatch"):
        await fetch(transfers, url, **summed(b"other"))
    with pytest.raises(TransferError, match="checksum mismatch"):
        await fetch(transfers, blobs.put("plain", sent), **summed(original))


def raw(response):
    async def handler(request):
        request.transport.write(response)
        return await hang_up(request)

    return handler


OK, SIZED = b"HTTP/1.1 200 OK\r\n", b"Content-Length: %d\r\n\r\n%s" % (len(APP), APP)
RESPONSES = {
    "HTTP/1.0 with no length": b"HTTP/1.0 200 OK\r\n\r\n" + APP,
    "no reason phrase": b"HTTP/1.1 200\r\n" + SIZED,
    "early hints": b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + OK + SIZED,
    "chunks and a trailer": OK
    + b"Transfer-Encoding: chunked\r\n\r\n%x;a=b\r\n%s\r\n0\r\nSum: 1\r\n\r\n" % (len(APP), APP),
    "an encoding that is none": OK + b"Content-Encoding: aws-chunked\r\n" + SIZED,
    "the wrong type": OK + b"Content-Type: text/html; charset=utf-8\r\n" + SIZED,
    "repeated headers": OK + b'ETag: "a"\r\nContent-Type: a/b\r\nServer: s\r\n' * 2 + SIZED,
    "Latin-1 in headers": OK + b'ETag: "\xe9"\r\nContent-Disposition: a; b=\xe9\r\n' + SIZED,
    "a long header": OK + b"Set-Cookie: a=%s\r\n" % (b"x" * 20_000) + SIZED,
    "bare line feeds": b"HTTP/1.1 200 OK\nContent-Length: %d\n\n%s" % (len(APP), APP),
}


@pytest.mark.parametrize("response", RESPONSES.values(), ids=RESPONSES)
async def test_what_servers_send(response, transfers, blobs):
    assert await fetch(transfers, blobs.intercept("app", raw(response)), cache_key="k") == b"hello"


@pytest.mark.parametrize("etag", ['W/"a"', "0x8DB5A1", '"9b2cf5-38"', '"a, b"', '"a-gzip"'])
async def test_an_etag_goes_back_as_it_came(etag, transfers, blobs):
    async def serve(request):
        if request.headers.get("If-None-Match") == etag:
            return web.Response(status=304)
        return web.Response(body=APP, headers={"ETag": etag})

    for signature in "12":
        url = f"{blobs.intercept('app', serve)}?X-Amz-Signature={signature}"
        assert await fetch(transfers, url, cache_key="k") == b"hello"
    assert [request.status for request in blobs.requests] == [200, 304]


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
async def test_a_redirect_to_a_signed_url(status, transfers, blobs):
    signed = "/a//b%2Fc+d~?X-Amz-Credential=K%2F2026%2Fs3&d=a%3B%20filename%3D%22%C3%A9%22&e=&f"
    moved = web.Response(status=status, headers={"Location": blobs.url(signed)})

    async def move(request):
        return moved

    blobs.put("a//b/c+d~", APP)
    assert await fetch(transfers, blobs.intercept("app", move)) == b"hello"
    assert blobs.requests[-1].target == signed


async def test_a_bad_archive_is_neither_retried_nor_cached(transfers, blobs, cache_path):
    with pytest.raises(TransferError, match="corrupt archive"):
        await fetch(transfers, blobs.put("app", APP[:-4], etag="1"), cache_key="key")
    assert len(blobs.requests) == 1
    assert list(cache_path.iterdir()) == []


async def test_four_attempts_with_a_pause_between_each_two(start, blobs, monkeypatch):
    pauses, sleep = [], asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda s: pauses.append(s) or sleep(0))
    async with start(**{n: getattr(Timing(), n) for n in ("download_pauses_s", "jitter_s")}) as t:
        with pytest.raises(TransferError, match=r"^Download failed: Status code 404$"):
            await fetch(t, blobs.url("missing"))
    assert len(blobs.requests) == 4
    assert [s for s in pauses if s] == pytest.approx([0.6, 1.1, 2.1], abs=0.1)


@pytest.mark.parametrize("fault", [500, 304, end_early, garble, stall])
async def test_a_failed_attempt_is_retried(fault, start, blobs):
    blobs.intercept("app", fault)
    async with start(idle_s=0.3) as transfers:
        assert await fetch(transfers, blobs.put("app", APP)) == b"hello"
    assert len(blobs.requests) > 1


async def say_nothing(request):
    await asyncio.Future()


async def hang_up(request):
    request.transport.close()
    return web.Response()


def cut(head):
    async def handler(request):
        request.transport.write(b"HTTP/1.1 200 OK\r\n" + head + APP[:-20])
        return await hang_up(request)

    return handler


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        (say_nothing, "/app timed out: it sent nothing for 0.2 s"),
        (stall, "/app timed out: it sent nothing for 0.2 s"),
        (hang_up, "/app closed the connection before it had answered"),
        (end_early, "/app ended early"),
        (cut(b"Set-Cookie: %s\r\n\r\n" % (b"s" * 70_000)), "/app are malformed or too large$"),
        (cut(b"Transfer-Encoding: chunked\r\n\r\nffff\r\n"), "/app ended early"),
        (cut(b"Connection: close\r\n\r\n"), "corrupt archive: it ends early"),
    ],
)
async def test_a_stream_that_stalls_or_ends_early_is_a_named_error(fault, error, start, blobs):
    idle_s = 0.2 if "timed out" in error else 60
    async with start(idle_s=idle_s, download_pauses_s=()) as transfers:
        with pytest.raises(TransferError, match=error):
            # aiohttp repeats a GET once by itself if the server hangs up.
            await fetch(transfers, blobs.intercept("app", fault, fault))


async def test_an_attempt_has_a_deadline(start, blobs):
    async with start(attempt_s=0.05, download_pauses_s=()) as transfers:
        with pytest.raises(TransferError, match=r"/app timed out: it took more than 0\.05 s"):
            await fetch(transfers, blobs.intercept("app", stall))


async def test_a_download_has_a_size_limit(transfers, blobs, monkeypatch):
    monkeypatch.setattr(download, "MAX_DOWNLOAD_BYTES", 1000)
    assert await fetch(transfers, blobs.put("full", APP.ljust(1000, b"\0"))) == b"hello"
    with pytest.raises(TransferError, match="larger than 1000 bytes"):
        await fetch(transfers, blobs.put("over", APP.ljust(1001, b"\0")))
    with pytest.raises(TransferError, match="larger than 1000 bytes"):
        await fetch(transfers, blobs.intercept("app", stall))


@pytest.mark.parametrize(
    "url",
    ["", "app.tgz", "file:///app.tgz", "http://", "http://u:hunter2/x@127.0.0.1", "http://[::1"],
)
async def test_a_bad_url_fails_at_once(url, start):
    async with start(download_pauses_s=(600,)) as transfers:
        with pytest.raises(TransferError, match=r"^Invalid URL") as caught:
            await fetch(transfers, url)
    assert "hunter2" not in str(caught.value)


async def test_urls_are_sent_as_written_also_after_a_redirect(transfers, blobs):
    signed = "/%61pp?sig=a%2Fb%3d+%7E&x=[1]"
    blobs.put("app", APP)
    blobs.intercept("é x", redirect(signed))
    assert await fetch(transfers, blobs.url("é x?sig=%2f#fragment")) == b"hello"
    assert [request.target for request in blobs.requests] == ["/%C3%A9%20x?sig=%2f", signed]


async def test_credentials_follow_redirects_only_within_their_origin(transfers, blobs):
    async with Blobstore() as other:
        blobs.intercept("second", redirect(other.put("app", APP)))
        url = blobs.intercept("first", redirect("second"))
        assert await fetch(transfers, with_password(url)) == b"hello"
    sent = [request.headers.get("Authorization") for request in blobs.requests + other.requests]
    assert sent == [BASIC, BASIC, None]


async def test_redirects_end(transfers, blobs):
    blobs.put("loop", APP)
    assert await fetch(transfers, blobs.intercept("loop", *[redirect("loop")] * 10)) == b"hello"
    with pytest.raises(TransferError, match="stopped after 10 redirects"):
        await fetch(transfers, blobs.intercept("loop", *[redirect("loop")] * 44))


@pytest.mark.parametrize("fault", [403, end_early, garble, redirect("ftp://u:hunter2@127.0.0.1")])
async def test_errors_hold_no_credentials(fault, transfers, blobs):
    url = with_password(blobs.intercept("app", *[fault] * 4)) + "?sig='hunter2'"
    with pytest.raises(TransferError) as caught:
        await fetch(transfers, url)
    assert "hunter2" not in str(caught.value)


async def test_tls_trusts_the_given_context_only(start):
    authority = trustme.CA()
    server, client = (
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
    )
    authority.issue_cert("127.0.0.1").configure_cert(server)
    async with Blobstore(ssl=server) as blobs, start(tls=client) as transfers:
        with pytest.raises(TransferError, match="certificate verify failed"):
            await fetch(transfers, blobs.put("app", APP))
        authority.configure_trust(client)
        assert await fetch(transfers, blobs.url("app")) == b"hello"


async def test_proxy_variables_are_honoured(start, blobs, monkeypatch):
    monkeypatch.setenv("http_proxy", with_password(blobs.url()))
    monkeypatch.setenv("no_proxy", "")
    blobs.put("app", APP)
    async with start() as transfers:
        assert await fetch(transfers, "http://blobs.invalid/app") == b"hello"
    assert blobs.requests[0].headers["Host"] == "blobs.invalid"
    assert blobs.requests[0].headers["Proxy-Authorization"] == BASIC


@pytest.mark.parametrize(
    ("host", "no_proxy", "proxied"),
    [
        ("blobs.test", "", True),
        ("localhost:8080", "", False),
        ("127.0.0.2", "", False),
        ("[::1]", "", False),
        ("blobs.test", "*", False),
        ("a.blobs.test", "other.test, .Blobs.test", False),
        ("myblobs.test", "blobs.test", True),
        ("blobs.test:81", "blobs.test:81", False),
        ("blobs.test", "blobs.test:81", True),
        ("192.0.2.7", "192.0.2.0/24", False),
    ],
)
def test_which_hosts_are_proxied(host, no_proxy, proxied):
    proxy = Endpoint.parse(f"http://{host}/").proxy({"http": "proxy.test:3128", "no": no_proxy})
    assert proxy == ("http://proxy.test:3128" if proxied else None)


async def test_cancelling_a_download_leaves_no_file(transfers, blobs, work_dir):
    task = asyncio.create_task(fetch(transfers, blobs.intercept("app", stall)))
    await eventually(lambda: list(work_dir.iterdir()))
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert list(work_dir.iterdir()) == []


@pytest.mark.parametrize("cache_key", ["", "key"])
async def test_cancelling_a_conversion_stops_its_thread(
    cache_key, transfers, blobs, cache_path, monkeypatch
):
    running, to_tar = threading.Event(), http.to_tar

    def endless(*arguments):
        try:
            while True:
                to_tar(*arguments)
                running.set()
        finally:
            running.clear()

    monkeypatch.setattr(http, "to_tar", endless)
    url = blobs.put("app", APP, etag="1")
    task = asyncio.create_task(fetch(transfers, url, cache_key=cache_key))
    await eventually(running.is_set)
    while not task.done():  # However often it is cancelled, it cleans up.
        task.cancel()
        await asyncio.sleep(0)
    assert task.cancelled()
    assert not running.is_set()
    assert list(cache_path.iterdir()) == []


@pytest.mark.parametrize("full_at", ["download", "content", "record"])
async def test_a_full_disk_is_an_error(full_at, transfers, blobs, cache_path, monkeypatch):
    real_open = Path.open

    def open_on_full_disk(path, *arguments, **options):
        if path.name.startswith(full_at):
            path.touch()
            raise OSError(errno.ENOSPC, "No space left on device")
        return real_open(path, *arguments, **options)

    monkeypatch.setattr(Path, "open", open_on_full_disk)
    with pytest.raises(TransferError, match="No space left on device"):
        await fetch(transfers, blobs.put("app", APP, etag="1"), cache_key="key")
    assert len(blobs.requests) == 1
    assert list(cache_path.iterdir()) == []
