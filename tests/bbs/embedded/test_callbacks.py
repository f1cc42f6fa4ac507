"""Tasks' callbacks, over real HTTP and TLS."""

import json
from functools import partial

import pytest
from aiohttp import web

from rep.bbs.embedded.callbacks import CallbackError
from rep.bbs.embedded.http_callbacks import HTTPCallbacks
from rep.config.tls import CELL_KEYS, callback_context, server_context
from rep.model.config import Config
from tests.bbs.embedded.harness import task_json
from tests.support.cluster import running_cluster
from tests.support.fake_diego import Certificates


@pytest.fixture
def owner():
    """A task's owner, and the list of the bodies that reach its `/done`."""
    heard = []

    async def hear(request):
        heard.append(await request.read())
        return web.Response()

    async def redirect(request):
        to = {"Location": request.query["to"]} if "to" in request.query else {}
        return web.Response(status=int(request.match_info["status"]), headers=to)

    app = web.Application()
    app.add_routes([web.post("/done", hear), web.post("/{status}", redirect)])
    return app, heard


@pytest.mark.parametrize("status", [307, 308])
async def test_a_redirect_gets_the_outcome_again(aiohttp_server, owner, status):
    app, heard = owner
    server = await aiohttp_server(app)
    assert await HTTPCallbacks().post(str(server.make_url(f"/{status}?to=/done")), b"42") == 200
    assert heard == [b"42"]


@pytest.mark.parametrize(
    ("path", "why"), [("/307", "no Location"), ("/307?to=ftp://a/b", "redirected to a URL")]
)
async def test_a_redirect_to_nowhere_is_no_delivery(aiohttp_server, owner, path, why):
    server = await aiohttp_server(owner[0])
    with pytest.raises(CallbackError, match=why):
        await HTTPCallbacks().post(str(server.make_url(path)), b"42")


@pytest.mark.parametrize(
    "keys",
    [
        ("ca_cert_file", "cert_file", "key_file"),
        ("path_to_tls_ca_cert", "path_to_tls_cert", "path_to_tls_key"),
    ],
)
async def test_an_owner_may_demand_mutual_tls(aiohttp_server, owner, tmp_path, keys):
    (app, heard), certificates = owner, Certificates(tmp_path)
    server = await aiohttp_server(app, ssl=certificates.server_context())
    url = f"https://127.0.0.1:{server.port}/done"
    with pytest.raises(CallbackError, match="certificate verify failed"):
        await HTTPCallbacks(partial(callback_context, Config())).post(url, b"42")
    files = map(str, (certificates.ca_file, *certificates.cell))
    config = Config(**dict(zip(keys, files, strict=True)))
    assert await HTTPCallbacks(partial(callback_context, config)).post(url, b"42") == 200
    assert heard == [b"42"]


async def test_a_cluster_with_tls_calls_back_with_its_own_certificate(aiohttp_server, owner):
    app, heard = owner
    async with running_cluster(cells=1, tls=True) as api:
        files = [
            api.served.cfdot_env[f"{key}_FILE"] for key in ("CA_CERT", "CLIENT_CERT", "CLIENT_KEY")
        ]
        context = server_context(Config(**dict(zip(CELL_KEYS, files, strict=True))))
        server = await aiohttp_server(app, ssl=context)
        url = f"https://127.0.0.1:{server.port}/307?to=/done"
        await api.call("POST", "/api/tasks", task_json(completion_callback_url=url))
        await api.until("/api/tasks", lambda tasks: not tasks)
    assert [json.loads(body)["task_guid"] for body in heard] == ["t"]
