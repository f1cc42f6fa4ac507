import hashlib

import pytest

from rep.cluster import blobs
from rep.cluster.blobs import KEEP_UNUSED_NS, BlobStore
from tests.support.cluster import running_cluster


def address(data):
    return f"sha256-{hashlib.sha256(data).hexdigest()}"


async def chunks(*pieces):
    for piece in pieces:
        if isinstance(piece, Exception):
            raise piece
        yield piece


async def test_a_blob_comes_back_as_bytes_and_never_as_a_page():
    async with running_cluster() as api:
        page = b"<script>alert(1)</script>" * 100_000
        stored = await api.call("PUT", "/api/blobs/a.html", data=page)
        assert await api.get("/api/blobs") == [stored]
        async with api.http.get(f"{api.url}/api/blobs/a.html") as reply:
            assert (await reply.read(), reply.content_type) == (page, "application/octet-stream")
        unchanged = {"If-None-Match": reply.headers["ETag"]}
        await api.call("POST", "/api/blobs/a.html", data=page)
        assert (await api.request("GET", "/api/blobs/a.html", headers=unchanged))[0] == 304
        await api.call("PUT", "/api/blobs/a.html", data=b"new")
        assert await api.request("GET", "/api/blobs/a.html", headers=unchanged) == (200, "new")
        await api.call("DELETE", "/api/blobs/a.html")
        assert (await api.request("HEAD", "/api/blobs/a.html"))[0] == 404
        assert [each.name for each in (api.served.state_dir / "blobs").rglob("*")] == ["arriving"]


async def test_what_is_refused_leaves_nothing(monkeypatch):
    monkeypatch.setattr(blobs, "MAX_BLOB_BYTES", 10)
    monkeypatch.setattr(blobs, "MAX_TOTAL_BYTES", 15)
    async with running_cluster() as api:
        await api.call("PUT", f"/api/blobs/{address(b'12345678')}", data=b"12345678")
        for name, data, status in [
            (address(b"a"), b"b", 400),
            ("..%2Fescape", b"a", 400),
            (".hidden", b"a", 400),
            ("large", b"a" * 11, 413),
            ("unannounced", chunks(b"a" * 6, b"a" * 6), 413),
            ("last-straw", b"a" * 8, 507),
        ]:
            assert (await api.request("PUT", f"/api/blobs/{name}", data=data))[0] == status, name
        assert sum(path.is_file() for path in (api.served.state_dir / "blobs").rglob("*")) == 1


async def test_a_broken_upload_keeps_the_old_content_across_a_restart(tmp_path):
    store = BlobStore(tmp_path, lambda: 0)
    old = await store.put("drop.let", chunks(b"old"), size_bytes=None)
    with pytest.raises(ConnectionError):
        await store.put("drop.let", chunks(b"ne", ConnectionError()), size_bytes=None)
    again = BlobStore(tmp_path, lambda: 0)
    assert (again.blobs, again.path(old).read_bytes()) == ({"drop.let": old}, b"old")


async def test_only_unused_blobs_that_can_be_sent_again_are_swept(tmp_path):
    now_ns = 0
    store = BlobStore(tmp_path, lambda: now_ns)
    for name in ("upload", "tree-aa", "tree-bb", address(b"x")):
        await store.put(name, chunks(b"x"), size_bytes=1)
    await store.sweep([])
    assert len(store.blobs) == 4
    now_ns = KEEP_UNUSED_NS + 1
    await store.sweep([{"setup": {"download": {"from": store.blobs["tree-aa"].url}}}])
    assert list(store.blobs) == ["upload", "tree-aa"]
