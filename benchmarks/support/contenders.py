"""Our cell and what it is measured against, each in a process of its own, behind mutual TLS."""

import asyncio
import json
import ssl
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from http.client import HTTPSConnection
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.support.garden import garden_stand_in
from tests.diego.harness.certificates import Certificates
from tests.diego.harness.control_plane import running_control_plane
from tests.diego.harness.postgres import running_postgres
from tests.diego.harness.programs import Program, diego_program, listens, reserved_port
from tests.support.agent import REP
from tests.support.engine import TOOLBOX
from tests.support.waiting import eventually
from tests.support.work import ROOTFS, lrp, sh, work

SLOTS = 249
_SIZES = {"memory_mb": 16, "disk_mb": 16, "max_pids": 32}


@dataclass(frozen=True)
class Contender:
    name: str
    program: Program
    port: int
    tls: ssl.SSLContext
    is_cell: bool = True

    def connect(self) -> HTTPSConnection:
        return HTTPSConnection("127.0.0.1", self.port, context=self.tls, timeout=30)

    def call(self, path: str, body: bytes | None = None) -> bytes:
        connection = self.connect()
        try:
            return exchange(connection, path, body)
        finally:
            connection.close()

    async def holds(self, instances: int) -> None:
        """Waits until it runs that many, and nothing else."""

        async def probe() -> bool:
            state = json.loads(await asyncio.to_thread(self.call, "/state"))
            states = [each["state"] for each in state["LRPs"] + state["Tasks"]]
            return states == ["RUNNING"] * instances

        await eventually(probe, timeout_s=600, interval_s=0.2)


class Contest(NamedTuple):
    ours: Contender
    theirs: Contender
    certificates: Certificates
    shrink: Callable[[int], Awaitable[None]]
    """Both start full. This leaves them so many instances."""
    start_bare: Callable[[], Awaitable[Contender]] | None = None
    """Starts a server that only returns our present `/state`."""
    fill_on_docker: Callable[[], Awaitable[Contender]] | None = None
    """Starts one more of ours, with real containers."""


def exchange(connection: HTTPSConnection, path: str, body: bytes | None = None) -> bytes:
    connection.request("GET" if body is None else "POST", path, body)
    reply = connection.getresponse()
    if reply.status >= 300:
        raise SystemExit(f"{path} gave {reply.status}")
    return reply.read()


@asynccontextmanager
async def against_stock(directory: Path) -> AsyncIterator[Contest]:
    """Both cells join one real Diego, and placement tags give each its own instances."""
    certificates = Certificates(directory)
    async with AsyncExitStack() as stack:
        database = stack.enter_context(running_postgres())
        plane = await stack.enter_async_context(
            running_control_plane(
                directory, database=database, certificates=certificates, converge_every="30s"
            )
        )
        await stack.enter_async_context(garden_stand_in(directory / "garden.sock"))
        joined = {
            "bbs_address": plane.bbs_url,
            "locket_address": plane.locket_address,
            **certificates.keys(
                "locket_ca_cert_file", "locket_client_cert_file", "locket_client_key_file"
            ),
        }
        start = partial(_start_cell, stack, directory, certificates)
        ours = await start("ours", REP, joined | _identity(1, "ours") | _our_settings(directory))
        stock = await start(
            "stock rep",
            [diego_program("rep")],
            joined | _identity(2, "stock") | _stock_settings(directory),
        )

        async def scale(tag: str, cell: Contender, instances: int) -> None:
            await plane.cfdot("update-desired-lrp", tag, {"instances": instances})
            await cell.holds(instances)

        async def shrink(instances: int) -> None:
            await scale("ours", ours, instances)
            await scale("stock", stock, instances)

        async def fill(tag: str, cell: Contender) -> Contender:
            await plane.cfdot.desire(_app(tag))
            await cell.holds(SLOTS)
            return cell

        async def fill_on_docker() -> Contender:
            settings = joined | _identity(3, "docker") | _our_settings(directory, "docker")
            cell = await start("docker", REP, settings)
            # A slow engine needs longer to empty than a program is given to exit.
            stack.push_async_callback(scale, "docker", cell, 0)
            return await fill("docker", cell)

        await fill("ours", ours)
        await fill("stock", stock)
        start_bare = partial(_start_bare, stack, directory, certificates, ours)
        yield Contest(ours, stock, certificates, shrink, start_bare, fill_on_docker)


@asynccontextmanager
async def against_bare(directory: Path) -> AsyncIterator[Contest]:
    """Ours has its embedded BBS. The other only returns the bytes that ours does."""
    certificates = Certificates(directory)
    async with AsyncExitStack() as stack:
        ours = await _start_cell(
            stack, directory, certificates, "ours", REP, _our_settings(directory)
        )
        sizes = {"MemoryMB": 8, "DiskMB": 8}
        items = [lrp("ours", index=index, item=sizes) for index in range(SLOTS)]
        ours.call("/work", json.dumps(work(*items)).encode())
        await ours.holds(SLOTS)
        bare = await _start_bare(stack, directory, certificates, ours)

        async def shrink(instances: int) -> None:
            for each in json.loads(ours.call("/state"))["LRPs"][instances:]:
                ours.call(f"/v1/lrps/ours/instances/{each['instance_guid']}/stop", b"")
            await ours.holds(instances)

        yield Contest(ours, bare, certificates, shrink)


async def _start_bare(
    stack: AsyncExitStack, directory: Path, certificates: Certificates, ours: Contender
) -> Contender:
    (directory / "state.json").write_bytes(ours.call("/state"))
    port = stack.enter_context(reserved_port())
    command = [sys.executable, "-m", "benchmarks.support.bare", str(directory), str(port)]
    bare = await _start(stack, directory, certificates, "bare aiohttp", command, port)
    return replace(bare, is_cell=False)


async def _start_cell(
    stack: AsyncExitStack,
    directory: Path,
    certificates: Certificates,
    name: str,
    program: Any,
    settings: dict[str, object],
) -> Contender:
    admin, port = (stack.enter_context(reserved_port()) for _ in range(2))
    common = {
        "listen_addr": f"127.0.0.1:{admin}",
        "listen_addr_securable": f"127.0.0.1:{port}",
        **certificates.keys("ca_cert_file", "cert_file", "key_file"),
        "memory_mb": "4096",
        "disk_mb": "16384",
        "zone": "z1",
        "log_level": "info",
        "time_format": "unix-epoch",
        "max_data_string_length": 640,
    }
    path = directory / f"{name}.json"
    path.write_text(json.dumps(common | settings))
    return await _start(stack, directory, certificates, name, [*program, "-config", path], port)


async def _start(
    stack: AsyncExitStack,
    directory: Path,
    certificates: Certificates,
    name: str,
    command: list[Any],
    port: int,
) -> Contender:
    program = Program(name, command, directory, ready=partial(listens, port))
    stack.push_async_callback(program.stop)
    await program.start()
    return Contender(name, program, port, certificates.client_context(certificates))


def _identity(n: int, tag: str) -> dict[str, object]:
    """Diego dials <cell_id>.<advertise_domain>, and each of these spells 127.0.0.1."""
    parts = ["127", "0", "0", "1"]
    cell_id, domain = ".".join(parts[:n]), ".".join(parts[n:])
    return {"cell_id": cell_id, "advertise_domain": domain, "placement_tags": [tag]}


def _our_settings(directory: Path, backend: str = "sim") -> dict[str, object]:
    state_dir = str(directory / f"state-{backend}")
    return {"backend": backend, "state_dir": state_dir, "toolbox_image": TOOLBOX}


def _stock_settings(directory: Path) -> dict[str, object]:
    """It has no defaults. Where ours has one, this is the same."""
    (directory / "rootfs.tar").touch()
    pools = {"create": 32, "delete": 32, "read": 64, "metrics": 8, "healthcheck": 64}
    return {
        **{f"{name}_work_pool_size": size for name, size in pools.items()},
        "session_name": "rep",
        "garden_network": "unix",
        "garden_addr": str(directory / "garden.sock"),
        "preloaded_root_fs": [f"cflinuxfs4:{directory / 'rootfs.tar'}"],
        "cache_path": str(directory / "cache"),
        "temp_dir": str(directory / "tmp"),
        "max_cache_size_in_bytes": 10**10,
        "max_concurrent_downloads": 5,
        "container_owner_name": "executor",
        "healthcheck_container_owner_name": "executor-health-check",
        "container_max_cpu_shares": 1024,
        "enable_unproxied_port_mappings": True,
        "garden_healthcheck_process_path": "/bin/true",
        "garden_healthcheck_process_user": "root",
        "garden_healthcheck_interval": "10m",
        "garden_healthcheck_timeout": "10m",
        "garden_healthcheck_emission_interval": "30s",
        "garden_healthcheck_command_retry_pause": "1s",
        "lock_ttl": "15s",
        "lock_retry_interval": "5s",
        "communication_timeout": "10s",
        "polling_interval": "30s",
        "evacuation_polling_interval": "10s",
        "evacuation_timeout": "10m",
        "graceful_shutdown_interval": "10s",
        "envoy_config_reload_duration": "5s",
        "healthy_monitoring_interval": "30s",
        "unhealthy_monitoring_interval": "2s",
        "reserved_expiration_time": "1m",
        "container_reap_interval": "1m",
        "container_metrics_report_interval": "15s",
        "report_interval": "1m",
    }


def _app(tag: str) -> dict[str, object]:
    return {
        "process_guid": tag,
        "domain": "tests",
        "rootfs": ROOTFS,
        **_SIZES,
        "instances": SLOTS,
        "placement_tags": [tag],
        "ports": [8080],
        "metric_tags": {"source_id": {"static": tag}},
        "action": sh("exec sleep 3600"),
    }
