"""Archives, from the server to the files in a real container."""

import hashlib
import io
import tarfile
from urllib.parse import urlencode

from tests.support.blobstore import make_zip
from tests.support.work import download, serial, sh, task


async def test_a_jar_with_a_launch_script_is_unpacked(agent, blobs):
    jar = b"#!/bin/sh\nexec java -jar $0\n" + make_zip({"BOOT-INF/greeting": b"hello"})
    action = serial(download(blobs.put("app.jar", jar), to="app"), sh("cat app/BOOT-INF/greeting"))
    assert not (await agent.run(task("t", action)))["failed"]
    assert await agent.output("t") == "hello"


async def test_the_longest_path_and_link_that_are_allowed(agent, backend, blobs):
    longest = ("d" * 199 + "/") * 20 + "f" * 94
    link = tarfile.TarInfo("link")
    link.type, link.linkname = tarfile.SYMTYPE, longest
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as tar:
        tar.addfile(link)
        tar.addfile(tarfile.TarInfo(longest))
    action = serial(download(blobs.put("app", buffer.getvalue()), to="."), sh("test -f link"))
    reason = (await agent.run(task("t", action)))["failure_reason"]
    # On `process`, the path of the host's directory counts too.
    assert reason == "" if backend == "docker" else "File name too long" in reason


async def test_a_droplet_as_the_rootfs_layer_keeps_a_link_that_climbs_out(agent, blobs):
    link = tarfile.TarInfo("app/env")
    link.type, link.linkname = tarfile.SYMTYPE, "../../../usr/bin/env"
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as tar:
        tar.addfile(link)
    layer = {
        "layer": blobs.put("droplet", buffer.getvalue()),
        "layer_path": "/home/vcap",
        "layer_digest": hashlib.sha256(buffer.getvalue()).hexdigest(),
    }
    rootfs = {"RootFs": f"preloaded+layer:cflinuxfs4?{urlencode(layer)}"}
    assert not (await agent.run(task("t", sh("readlink app/env"), item=rootfs)))["failed"]
    assert await agent.output("t") == "../../../usr/bin/env\n"
