"""Our cell, started as an operator would start the stock one."""

import json
from contextlib import ExitStack, asynccontextmanager, suppress

import aiohttp

from tests.diego.harness.programs import Program, output_of, reserved_port
from tests.support.agent import REP
from tests.support.engine import TOOLBOX
from tests.support.reference import CAPTURES
from tests.support.waiting import eventually

# Diego dials <cell_id>.<advertise_domain>. These spell 127.0.0.1, and so need no DNS.
CELL_IDS = {"cell-1": "127", "cell-2": "127.0"}


class Cell(Program):
    def __init__(self, name, plane, directory, ports, *, rootfs, flags, changes):
        self.id = CELL_IDS[name]
        self.admin_port, self.port = ports
        self.config = directory / f"{name}.json"
        self._tls = plane.certificates.client_context(plane.certificates)
        files = plane.certificates.keys
        settings = {
            **json.loads((CAPTURES / "rep-config.json").read_text()),
            "cell_id": self.id,
            "advertise_domain": "127.0.0.1".removeprefix(f"{self.id}."),
            "listen_addr": f"127.0.0.1:{self.admin_port}",
            "listen_addr_securable": f"127.0.0.1:{self.port}",
            "bbs_address": plane.bbs_url,
            "locket_address": plane.locket_address,
            **files("ca_cert_file", "cert_file", "key_file"),
            **files("locket_ca_cert_file", "locket_client_cert_file", "locket_client_key_file"),
            "preloaded_root_fs": [f"cflinuxfs4:{rootfs}"],
            "cache_path": str(directory / name / "cache"),
            "temp_dir": str(directory / name / "tmp"),
            # The stock cell has no such keys.
            "state_dir": str(directory / name / "state"),
            "toolbox_image": TOOLBOX,
            "advertise_address": "127.0.0.1",
        }
        self.config.write_text(json.dumps(settings | changes, indent=1))
        super().__init__(name, [*REP, "-config", self.config, *flags], directory, ready=self.pings)

    async def pings(self):
        with suppress(aiohttp.ClientError):
            return await self._status_of("GET", "/ping") == 200
        return False

    async def evacuate(self):
        assert await self._status_of("POST", "/evacuate") == 202

    async def _status_of(self, method, path):
        url = f"https://127.0.0.1:{self.admin_port}{path}"
        async with aiohttp.ClientSession() as http, http.request(method, url, ssl=self._tls) as it:
            return it.status


@asynccontextmanager
async def running_cell(name, plane, directory, **options):
    """Leaving checks that the cell exits cleanly, and that each of its logs reads as Diego's."""
    with ExitStack() as stack:
        ports = [stack.enter_context(reserved_port()) for _ in range(2)]
        cell = Cell(name, plane, directory, ports, **options)
        try:
            await cell.start()
            yield cell
        finally:
            status = await cell.stop()
    assert (status, "Traceback" in cell.stderr) == (0, False), cell.stderr
    await output_of(*REP, "lager", "check", *cell.logs)  # A kill may end one amid its sessions.
    await output_of(*REP, "lager", "check", "--strict", cell.logs[-1])


async def containers(handle):
    """Those that run a task or an instance, by its guid."""
    return (await output_of("docker", "ps", "-q", "--filter", f"label=rep.handle={handle}")).split()


async def until_gone(handle):
    async def gone():
        return not await containers(handle)

    await eventually(gone, interval_s=0.3)
