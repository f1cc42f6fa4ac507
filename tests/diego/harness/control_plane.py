"""Locket, the BBS and the auctioneer."""

import json
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

import aiohttp

from tests.diego.harness.cfdot import Cfdot
from tests.diego.harness.events import Events
from tests.diego.harness.programs import Program, diego_program, listens, reserved_port


class ControlPlane:
    """The programs have no defaults, so each setting that they need is spelled out."""

    def __init__(self, directory, ports, *, database, certificates, converge_every):
        self.database = database
        self.certificates = certificates
        self._directory = directory
        locket, bbs, health, auctioneer = (f"127.0.0.1:{port}" for port in ports)
        self.locket_address, self.bbs_url = locket, f"https://{bbs}"
        self.cfdot = Cfdot(bbs_url=self.bbs_url, locket_address=locket, certificates=certificates)
        access_log = directory / "bbs-access.log"
        self.events = Events(self.cfdot, directory, access_log=access_log)

        tls = certificates.keys
        storage = {
            **tls("ca_file", "cert_file", "key_file"),
            "database_driver": "postgres",
            "database_connection_string": database.url,
            "max_open_database_connections": 20,
        }
        client = {
            "locket_address": locket,
            **tls("locket_ca_cert_file", "locket_client_cert_file", "locket_client_key_file"),
            "rep_require_tls": True,
            **tls("rep_ca_cert", "rep_client_cert", "rep_client_key"),
            "communication_timeout": "10s",
        }
        self.locket = self._program(
            "locket", partial(listens, ports[0]), **storage, listen_address=locket
        )
        self.bbs = self._program(
            "bbs",
            self._bbs_answers,
            **storage,
            **client,
            uuid="bbs",
            listen_address=bbs,
            health_address=health,
            access_log_path=str(access_log),
            require_ssl=True,
            active_key_label="test",
            encryption_keys={"test": "a passphrase"},
            auctioneer_address=f"https://{auctioneer}",
            auctioneer_require_tls=True,
            **tls("auctioneer_ca_cert", "auctioneer_client_cert", "auctioneer_client_key"),
            converge_repeat_interval=converge_every,
            kick_task_duration=converge_every,
            expire_completed_task_duration="1h",
            expire_pending_task_duration="1h",
            max_task_retries=3,
            max_idle_database_connections=20,
            convergence_workers=4,
            update_workers=4,
            task_callback_workers=4,
        )
        self.auctioneer = self._program(
            "auctioneer",
            partial(listens, ports[3]),  # It does so only once it holds its lock.
            **client,
            uuid="auctioneer",
            listen_address=auctioneer,
            **tls("ca_cert_file", "server_cert_file", "server_key_file"),
            bbs_address=self.bbs_url,
            **tls("bbs_ca_cert_file", "bbs_client_cert_file", "bbs_client_key_file"),
            cell_state_timeout="10s",
            auction_runner_workers=4,
        )

    def _program(self, name, ready, **settings):
        path = self._directory / f"{name}.json"
        path.write_text(json.dumps({"log_level": "info", "report_interval": "1m", **settings}))
        return Program(name, [diego_program(name), "-config", path], self._directory, ready=ready)

    async def _bbs_answers(self):
        """Its health port would answer before the database is migrated."""
        url = f"{self.bbs_url}/v1/ping"
        tls = self.certificates.client_context(self.certificates)
        with suppress(aiohttp.ClientError):
            async with aiohttp.ClientSession() as http, http.post(url, ssl=tls) as reply:
                return reply.status == 200
        return False


@asynccontextmanager
async def running_control_plane(directory, **options):
    async with AsyncExitStack() as stack:
        ports = [stack.enter_context(reserved_port()) for _ in range(4)]
        plane = ControlPlane(directory, ports, **options)
        for program in (plane.locket, plane.bbs, plane.auctioneer, *plane.events.streams):
            stack.push_async_callback(program.stop)
            await program.start()
        yield plane
