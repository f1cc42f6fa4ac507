"""Volume drivers whose volumes are directories: one of the tests' own, and Diego's sample."""

import asyncio
import json
import os
import socket as sockets
from collections import Counter
from contextlib import asynccontextmanager

import pytest
from aiohttp import web

from tests.support.waiting import eventually

_LOCALDRIVER = f"{os.environ.get('DIEGO_BIN')}/localdriver"
needs_localdriver = pytest.mark.skipif(
    not os.access(_LOCALDRIVER, os.X_OK), reason="DIEGO_BIN has no localdriver"
)


def share(volume, target="/data", mode="rw", *, driver="dirs", config=""):
    """An item of `volume_mounts`."""
    shared = {"volume_id": volume, "mount_config": config}
    return {"driver": driver, "container_dir": target, "mode": mode, "shared": shared}


class VolumeDriver:
    def __init__(self, directory):
        self.paths = directory / "drivers"
        self.root = directory / "volumes"
        self.settings = {"volman_driver_paths": str(self.paths)}
        self.counts = Counter()
        self.options = {}
        self.unmatched = []
        """The volumes that were unmounted more often than mounted."""
        self.replies = {}
        """Bodies that take the place of a call's own, by the call's name."""
        self.address = ""

    async def handle(self, request):
        call = request.match_info["call"].partition(".")[2]
        body = await request.json()
        if call in self.replies:
            return web.Response(text=self.replies[call], status=500)
        return web.json_response(self._answer(call, body.get("Name"), body.get("Opts")))

    def _answer(self, call, name, options):
        if call == "Activate":
            return {"Implements": ["VolumeDriver"]}
        if call == "List":
            return {"Volumes": [{"Name": each} for each in self.counts] or None}
        if call == "Create":
            self.options[name] = options
            (self.root / name).mkdir(parents=True, exist_ok=True)
            (self.root / name).chmod(0o777)
        elif call == "Mount":
            self.counts[name] += 1
            return {"Mountpoint": str(self.root / name), "Err": ""}
        elif not self.counts[name]:
            self.unmatched.append(name)
            return {"Err": "not mounted"}
        else:
            self.counts -= Counter([name])
        return {"Err": ""}


@asynccontextmanager
async def open_driver(directory, *, tls=None, socket=None, **spec):
    """Serves the driver `dirs` on loopback, or at `socket`. `spec` goes into its `.json` file."""
    driver, app = VolumeDriver(directory), web.Application()
    app.router.add_post("/{call}", driver.handle)
    runner = web.AppRunner(app)
    await runner.setup()
    try:
        driver.paths.mkdir(exist_ok=True)
        if socket:
            await web.UnixSite(runner, socket).start()
        else:
            await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
            driver.address = f"127.0.0.1:{runner.addresses[0][1]}"
            (driver.paths / "dirs.json").write_text(json.dumps({"Addr": driver.address, **spec}))
        yield driver
    finally:
        await runner.cleanup()


@asynccontextmanager
async def running_localdriver(directory, *, unique=False):
    """Runs Diego's `localdriver`, and gives the settings of a cell that finds it."""
    (paths := directory / "drivers").mkdir()
    with sockets.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    flags = {
        "listenAddr": f"127.0.0.1:{port}",
        "transport": "tcp-json" if unique else "tcp",
        "driversPath": paths,
        "mountDir": directory / "local",
        "uniqueVolumeIds": str(unique).lower(),
    }
    with (log := directory / "localdriver.log").open("wb") as out:
        arguments = (f"-{name}={value}" for name, value in flags.items())
        program = await asyncio.create_subprocess_exec(_LOCALDRIVER, *arguments, stdout=out)
    try:
        await eventually(lambda: "started" in log.read_text())
        yield {"volman_driver_paths": str(paths)}
    finally:
        program.terminate()
        await program.wait()
