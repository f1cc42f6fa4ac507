"""Containers, scripts and archives for the backends' tests."""

import io
import tarfile

from rep.backends.protocol import ContainerSpec, ProcessSpec, Stream
from rep.model.rootfs import Preloaded
from tests.support.waiting import eventually

STACK = "cflinuxfs4"
MIB = 2**20


class Captured:
    """An `Output` that keeps what it is given."""

    def __init__(self):
        self.stdout = self.stderr = b""

    def __call__(self, stream, data):
        if stream is Stream.STDOUT:
            self.stdout += data
        else:
            self.stderr += data

    async def shows(self, text):
        await eventually(lambda: text in self.stdout)


def box(handle="box", **fields):
    defaults = {"rootfs": Preloaded(STACK), "memory_bytes": 64 * MIB, "max_pids": 64}
    return ContainerSpec(handle=handle, **defaults | fields)


def program(path, *args, **fields):
    return ProcessSpec(path=path, args=args, **{"id": "action", "user": "vcap"} | fields)


def script(text, *args, **fields):
    return program("/bin/sh", "-c", text, "sh", *args, **fields)


async def finish(container, spec):
    """The status and the output of a process, which is then forgotten."""
    output = Captured()
    process = await container.run(spec, output)
    status = await process.wait()
    await process.forget()
    return status, output


async def stdout_of(container, spec):
    status, output = await finish(container, spec)
    assert status == 0, output.stderr
    return output.stdout


def entry(name, content=b"", **fields):
    info = tarfile.TarInfo(name)
    info.size = len(content)
    for field, value in fields.items():
        setattr(info, field, value)
    return info, io.BytesIO(content)


def write_tar(path, *entries):
    with tarfile.open(path, "w") as tar:
        for info, content in entries:
            tar.addfile(info, content)
    return path
