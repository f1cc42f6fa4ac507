"""Archives, from the server to the files in a real container."""

import io
import tarfile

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
