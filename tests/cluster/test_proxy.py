"""The router, byte for byte. The test plays both the client and the app."""

import asyncio
import logging
import re
import socket
import struct
from contextlib import asynccontextmanager, closing

import pytest
import pytest_asyncio
from yarl import URL

from rep.cluster import proxy, router, upstreams
from rep.web import connections
from rep.web.listeners import MAX_LINE_BYTES
from rep.web.messages import MAX_HEAD_BYTES
from tests.support.cluster import desired_lrp, running_cluster
from tests.support.work import sh

pytestmark = pytest.mark.asyncio(loop_scope="module")

REQUEST_ID = rb"X-Vcap-Request-Id: [0-9a-f-]{36}\r\n"
FORWARDED = (
    rb"X-Forwarded-Proto: http\r\nX-Forwarded-For: 127.0.0.1\r\n%sX-Request-Start: \d{13}\r\n"
    rb"X-B3-TraceId: (\w{32})\r\nX-B3-SpanId: (\w{16})\r\nB3: \1-\2\r\n"
    rb"X-CF-ApplicationID: app\r\nX-CF-InstanceID: [\w-]+\r\nX-CF-InstanceIndex: 0\r\n"
) % REQUEST_ID
END = b""
"""In a conversation: the speaker closes its side."""


def request(line=b"GET / HTTP/1.1", *fields, host=b"app.localhost"):
    return b"\r\n".join([line, b"Host: " + host, *fields, b"", b""])


def response(*fields, line=b"HTTP/1.1 200 OK"):
    return b"\r\n".join([line, *fields, b"", b""])


def padded(make, size):
    """A head of exactly that size, most of it a cookie."""
    return make(b"Cookie: " + b"s" * (size - len(make(b"Cookie: "))))


GET, OK = request(), response(b"Content-Length: 2") + b"ok"
PING = request(b"GET /cells/cell-0/ping HTTP/1.1", host=b"localhost")
CHUNKED = b"Transfer-Encoding: chunked"
CHUNKS = b"2;note=x\r\nhi\r\nA\r\n0\r\n\r\n56789\r\n0\r\nDigest: abc\r\n\r\n"
WEBSOCKET = (b"Connection: Upgrade", b"Upgrade: websocket")
SWITCHING = b"HTTP/1.1 101 Switching Protocols"


def post(*fields):
    return request(b"POST / HTTP/1.1", *fields)


def frame(size):
    return b"\x82\x7f" + struct.pack(">Q", size) + bytes(size)


def asks(*args, **options):
    return [(">", request(*args, **options)), ("<", OK)]


def answers(*parts, to=GET):
    return [(">", to), *(("<", part) for part in parts)]


CONVERSATIONS = {
    "a long URL": asks(b"GET /?" + b"q" * 100_000 + b" HTTP/1.1"),
    "the largest request head": answers(
        OK, to=padded(lambda field: request(b"GET / HTTP/1.1", field), MAX_HEAD_BYTES)
    ),
    "the largest response head": answers(padded(response, MAX_HEAD_BYTES), b"body", END),
    "a thousand headers": asks(b"GET / HTTP/1.1", *(b"X-%d: y" % n for n in range(1000))),
    "a thousand cookies": answers(response(*[b"Set-Cookie: a=1"] * 1000), END),
    "an unknown method": asks(b"FROBNICATE / HTTP/1.1"),
    "a method in lower case": asks(b"get / HTTP/1.1"),
    "OPTIONS *": asks(b"OPTIONS * HTTP/1.1"),
    "an untidy path": asks(b"GET //a/../%zz%2f\xc3\xa9\xff|{}?#x? HTTP/1.1"),
    "an empty query": asks(b"GET /a? HTTP/1.1"),
    "untidy request headers": asks(b"GET / HTTP/1.1", b"x_y:\xe9\x01 ", b"A:", b"B: 1", b" 2"),
    "TE and Keep-Alive": asks(b"GET / HTTP/1.1", b"TE: trailers", b"Keep-Alive: timeout=5"),
    "untidy response headers": answers(
        response(b"Content-Disposition: \xe9", b"ETag: 1", b"etag: 2", line=b"HTTP/1.1 799 \xe9"),
        END,
    ),
    "no reason": answers(response(b"Content-Length: 0", line=b"HTTP/1.1 200")),
    "bare line feeds": answers(
        b"HTTP/1.1 200 OK\nContent-Length: 1\n\nx", to=b"GET / HTTP/1.1\nHost: app.localhost\n\n"
    ),
    "HTTP/1.0": answers(
        response(line=b"HTTP/1.0 200 OK"), b"all", END, to=request(b"GET / HTTP/1.0")
    ),
    "HEAD": answers(response(b"Content-Length: 9"), to=request(b"HEAD / HTTP/1.1")) * 2,
    "304 with a length": answers(response(b"Content-Length: 9", line=b"HTTP/1.1 304 Same")) * 2,
    "204": answers(response(line=b"HTTP/1.1 204 No Content")) * 2,
    "GET with a body": answers(OK, to=request(b"GET / HTTP/1.1", b"Content-Length: 1") + b"x") * 2,
    "a body that is not gzip": answers(
        OK, to=post(b"Content-Encoding: gzip", b"Content-Length: 1") + b"x"
    ),
    "chunks with trailers": [
        (">", request(b"PUT / HTTP/1.1", CHUNKED) + CHUNKS),
        ("<", response(b"Transfer-Encoding: gzip, chunked") + CHUNKS),
        *asks(),
    ],
    "an upload, piece by piece": [
        (">", post(b"Content-Length: 3")),
        *[(">", b"x")] * 3,
        ("<", OK),
    ],
    "a head long before its body": answers(response(CHUNKED), b"1\r\nx", b"\r\n0\r\n\r\n"),
    "100 Continue": [
        (">", post(b"Expect: 100-continue", b"Content-Length: 1")),
        ("<", response(line=b"HTTP/1.1 100 Continue")),
        (">", b"x"),
        ("<", OK),
    ],
    "an expectation refused": answers(
        response(b"Connection: close", line=b"HTTP/1.1 401 Who"),
        END,
        to=post(b"Expect: 100-continue", b"Content-Length: 1"),
    ),
    "another expectation": asks(b"GET / HTTP/1.1", b"Expect: tea"),
    "103 Early Hints": answers(response(b"Link: </a>", line=b"HTTP/1.1 103 Early Hints"), OK),
    "an upload that outlasts its answer": [
        *answers(OK, to=request(b"PUT / HTTP/1.1", b"Content-Length: 4")),
        (">", b"late"),
        *asks(),
    ],
    "a client that closes its side": [(">", GET), (">", END), ("<", OK), ("<", END)],
    "an upload that breaks off": [(">", post(b"Content-Length: 9") + b"x"), (">", END), ("<", OK)],
    "a download that breaks off": answers(response(CHUNKED) + b"9\r\nx", END),
    "a WebSocket": [
        (">", request(b"GET / HTTP/1.1", *WEBSOCKET, b"Sec-WebSocket-Extensions: x")),
        ("<", response(*WEBSOCKET, b"Set-Cookie: a=1", line=SWITCHING) + frame(1)),
        *((side, frame(size)) for size in (2**24, 2**24 + 1) for side in "><"),
        ("<", END),
        (">", b"last"),
        (">", END),
    ],
    "a WebSocket refused": [
        *answers(
            response(b"Location: /login", b"Content-Length: 2", line=b"HTTP/1.1 302 Found") + b"no",
            to=request(b"GET / HTTP/1.1", *WEBSOCKET),
        ),
        *asks(),
    ],
    "another protocol": [
        (">", request(b"GET / HTTP/1.1", b"Connection: Upgrade", b"Upgrade: h2c")),
        ("<", response(b"Upgrade: h2c", line=SWITCHING)),
        (">", b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"),
        ("<", b"\0\0\0\4"),
    ],
    "CONNECT": [*answers(response(), to=request(b"CONNECT db:1 HTTP/1.1")), (">", b"\0")],
}


class Peer:
    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer
        self.send, self.close = writer.write, writer.close

    async def head(self):
        return await self.reader.readuntil(b"\r\n\r\n")

    async def hears(self, said, added=b""):
        """Asserts that `said` arrives unchanged, but for one more piece that matches `added`."""
        heard = await self.reader.readexactly(len(said)) if said else await self.reader.read()
        if added:
            while not (found := re.search(added, heard)):
                heard += await self.reader.readexactly(1)
            heard = heard.replace(found[0], b"", 1)
            heard += await self.reader.readexactly(len(said) - len(heard))
        same = heard == said
        assert same, heard[:300]


class Stage:
    def __init__(self, api, actual):
        self.api = api
        self.app_port = actual["ports"][0]["host_port"]
        self.instance = b"X-Rep-Instance: app/0 on %s\r\n%s" % (
            actual["cell_id"].encode(),
            REQUEST_ID,
        )

    @asynccontextmanager
    async def playing(self):
        self._peers, self.accepted = [], asyncio.Queue()
        server = await asyncio.start_server(
            lambda *streams: self.accepted.put_nowait(self._peer(streams)),
            *("127.0.0.1", self.app_port),
        )
        try:
            async with asyncio.timeout(60):
                yield self
        finally:
            for each in (server, *self._peers):
                each.close()

    def _peer(self, streams):
        self._peers.append(peer := Peer(*streams))
        return peer

    async def connect(self, first=b""):
        port = URL(self.api.url).port
        client = self._peer(await asyncio.open_connection("127.0.0.1", port))
        client.send(first)
        return client

    async def asked(self):
        app = await self.accepted.get()
        await app.head()
        return app


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def cluster(tmp_path_factory):
    state_dir = str(tmp_path_factory.mktemp("state"))
    async with running_cluster("process", state_dir=state_dir, cells=1) as api:
        await api.apply(desired_lrp("app", 1, sh("exec sleep 600"), ports=[8080]))
        yield Stage(api, (await api.settled("app"))[0])


@pytest_asyncio.fixture(loop_scope="module")
async def stage(cluster):
    async with cluster.playing():
        yield cluster


@pytest.mark.parametrize("name", CONVERSATIONS)
async def test_each_side_hears_what_it_would_on_the_apps_own_port(stage, name):
    client, app = await stage.connect(), None
    for side, said in CONVERSATIONS[name]:
        speaker = client if side == ">" else app
        if said:
            speaker.send(said)
        else:
            speaker.writer.write_eof()
        app = app or await stage.accepted.get()
        if side == ">":
            await app.hears(said, FORWARDED if b"Host: " in said[:200_000] else b"")
        else:
            is_final = re.match(rb"HTTP/1.. (?!100|103)", said)
            await client.hears(said, stage.instance if is_final else b"")


async def test_a_proxys_headers_are_extended_and_its_url_shortened(stage):
    fields = (b"X-Forwarded-For: a", b"x-forwarded-proto: https", b"X-Forwarded-For: b")
    await stage.connect(request(b"GET http://app.localhost:1/x?y HTTP/1.1", *fields))
    added = FORWARDED.replace(b"For: ", b"For: a, b, ").replace(
        rb"X-Forwarded-Proto: http\r\n", b""
    )
    await (await stage.accepted.get()).hears(request(b"GET /x?y HTTP/1.1", fields[1]), added)


@pytest.mark.parametrize("pipelined", [False, True])
async def test_one_connection_carries_requests_for_apps_and_for_the_cluster(stage, pipelined):
    hidden = b"%x\r\n%s\r\n0\r\n\r\n" % (len(GET), GET)
    work = request(b"POST /cells/cell-0/work HTTP/1.1", CHUNKED, host=b"localhost") + hidden
    requests = [work, GET, PING, GET]
    client = await stage.connect(b"".join(requests) if pipelined else b"")
    for each in requests:
        client.send(b"" if pipelined else each)
        if each is GET:
            (await stage.asked()).send(OK)
            await client.hears(OK, stage.instance)
        else:
            head = await client.head()
            assert head.split()[1] == (b"400" if each is work else b"200")
            await client.reader.readexactly(int(re.search(rb"Length: (\d+)", head)[1]))


async def test_no_connection_lets_an_apps_request_reach_the_cluster(stage):
    client = await stage.connect(
        request(b"GET /cells/cell-0/ping HTTP/1.1", *WEBSOCKET, host=b"localhost")
    )
    assert b" 200 " in await client.head()
    client.send(request(b"GET /api/info HTTP/1.1"))
    assert b"HTTP/1.1 421 " in await client.reader.read()


async def test_an_answer_outlives_the_upload_that_it_refuses(stage):
    client = await stage.connect(post(b"Content-Length: 20000000") + bytes(20_000_000))
    app = await stage.asked()
    app.send(refused := response(b"Content-Length: 0", line=b"HTTP/1.1 413 Too Large"))
    app.close()
    await client.writer.drain()
    await client.hears(refused, stage.instance)
    await client.hears(END)


async def test_a_reset_is_not_passed_off_as_the_end_of_a_body(stage):
    client = await stage.connect(GET)
    (app := await stage.asked()).send(response() + b"half")
    await client.hears(response() + b"half", stage.instance)
    linger = struct.pack("ii", 1, 0)
    app.writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
    app.close()
    with pytest.raises(ConnectionResetError):
        await client.reader.read()


async def test_an_app_has_one_connection_for_a_client_and_none_once_it_has_left(stage, monkeypatch):
    client = await stage.connect(GET)
    (first := await stage.asked()).send(OK)
    await client.hears(OK, stage.instance)
    monkeypatch.setattr(upstreams, "FRESH_S", 3600)
    client.send(post())
    await first.head()
    first.send(OK)
    await client.hears(OK, stage.instance)
    monkeypatch.setattr(upstreams, "FRESH_S", 0)  # The app might be closing it just now.
    client.send(post())
    await first.hears(END)
    (second := await stage.asked()).send(OK)
    await client.hears(OK, stage.instance)
    client.close()
    await second.hears(END)


async def test_a_post_on_a_kept_connection_is_never_sent_twice(stage, monkeypatch):
    monkeypatch.setattr(upstreams, "FRESH_S", 3600)
    client = await stage.connect(GET)
    (app := await stage.asked()).send(OK)
    await client.hears(OK, stage.instance)
    client.send(post())
    await app.head()
    app.close()
    assert ((await client.head()).split()[1], stage.accepted.qsize()) == (b"502", 0)


@pytest.mark.parametrize("side", ["client", "app"])
async def test_a_side_that_does_not_read_holds_the_other_back(stage, side):
    client = await stage.connect(post(b"Content-Length: 999999999"))
    (app := await stage.asked()).send(response())
    writer = (app if side == "client" else client).writer

    async def flood():
        for _ in range(100):
            writer.write(bytes(2**20))
            await asyncio.wait_for(writer.drain(), 0.3)

    with pytest.raises(TimeoutError):
        await flood()
    writer.transport.abort()


@pytest.mark.parametrize(
    ("size", "repeated"),
    [(proxy.MAX_REPEATABLE_BYTES - 1, True), (proxy.MAX_REPEATABLE_BYTES, False)],
)
async def test_only_a_small_body_is_sent_again(stage, monkeypatch, size, repeated):
    monkeypatch.setattr(router, "INSTANCE_WAIT_S", 3600)
    put = request(b"PUT / HTTP/1.1", b"Content-Length: %d" % size) + b"x" * size
    client = await stage.connect(put)
    with closing(await stage.accepted.get()) as app:
        await app.hears(put, FORWARDED)
    if repeated:
        await (app := await stage.accepted.get()).hears(put, FORWARDED)
        app.send(OK)
    assert (await client.head()).split()[1] == (b"200" if repeated else b"502")


TOO_LARGE = b"the headers are over the limit of 1 MiB"
REFUSALS = {
    "a request head too large": (
        padded(lambda field: request(b"GET / HTTP/1.1", field), MAX_HEAD_BYTES + 1),
        *(None, 431, TOO_LARGE),
    ),
    "a response head too large": (GET, padded(response, MAX_HEAD_BYTES + 1), 502, TOO_LARGE),
    "two lengths": (post(b"Content-Length: 1", b"Content-Length: 2"), None, 400, b"Content-Length"),
    "a negative length": (post(b"Content-Length: -1"), None, 400, b"Content-Length"),
    "no length": (post(b"Transfer-Encoding: gzip"), None, 400, b"Transfer-Encoding"),
    "a bad chunk": (post(CHUNKED) + b"zz\r\n", END, 400, b"chunk's size"),
    "not HTTP": (GET, b"-ERR unknown command\r\n", 502, b"did not answer in HTTP"),
}


@pytest.mark.parametrize("name", REFUSALS)
async def test_what_cannot_be_passed_is_refused_with_its_cause(stage, name):
    asked, answered, status, why = REFUSALS[name]
    client = await stage.connect(asked)
    if answered is not None:
        (app := await stage.asked()).send(answered)
        if answered == END:
            await app.reader.read()
            app.close()
    heard = await client.reader.read()
    assert (int(heard.split()[1]), why in heard, b"sss" in heard) == (status, True, False)


async def test_only_silence_ends_an_exchange(stage, monkeypatch):
    monkeypatch.setattr(proxy, "SILENCE_S", 1.5)
    monkeypatch.setattr(connections, "FIRST_REQUEST_S", 1.5)

    async def begin(head):
        return await stage.connect(head), await stage.asked()

    unanswered, _ = await begin(GET)
    tunnel, far_end = await begin(request(b"GET / HTTP/1.1", *WEBSOCKET))
    far_end.send(response(line=SWITCHING))
    uploader, receiver = await begin(post(b"Content-Length: 20"))
    downloader, sender = await begin(GET)
    sender.send(response(b"Content-Length: 20"))
    for _ in range(20):
        await asyncio.sleep(0.1)
        uploader.send(b"x")
        sender.send(b"x")
    await receiver.hears(b"x" * 20)
    receiver.send(OK)
    await uploader.hears(OK, stage.instance)
    await downloader.hears(response(b"Content-Length: 20") + b"x" * 20, stage.instance)
    tunnel.send(b"still here")
    await far_end.hears(b"still here")
    assert re.search(rb"(?s) 502 .*within the limit of", await unanswered.reader.read())


async def test_an_idle_connection_is_closed(stage, monkeypatch):
    monkeypatch.setattr(connections, "IDLE_S", 0.05)
    client = await stage.connect(GET)
    (app := await stage.asked()).send(OK)
    await client.hears(OK, stage.instance)
    await client.hears(END)
    await app.hears(END)


@pytest.mark.parametrize(
    ("cookie", "status"),
    [
        (b"s" * (MAX_LINE_BYTES - len(b"Cookie: ")), b"200"),
        (b"s" * (MAX_LINE_BYTES + 1), b"400"),
        (b"sss\0sss", b"400"),
    ],
    ids=["large", "too large", "malformed"],
)
async def test_the_clusters_own_routes_log_no_cookie(stage, caplog, cookie, status):
    caplog.set_level(logging.DEBUG)
    client = await stage.connect(PING.removesuffix(b"\r\n") + b"Cookie: %s\r\n\r\n" % cookie)
    assert (await client.head()).split()[1] == status
    assert "sss" not in caplog.text


async def test_a_tls_handshake_is_refused_at_once(stage):
    client = await stage.connect(b"\x16\x03\x01\x02\x00")
    assert b" 400 " in await client.head()
