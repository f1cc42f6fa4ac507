"""The extension that gives each instance with ports an Envoy proxy."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rep.backends import protocol as backends
from rep.executor.container import Container
from rep.executor.errors import CreateError
from rep.executor.extensions.extension import Extension, Plan, Site
from rep.executor.identity.extension import InstanceIdentity
from rep.executor.identity.protocol import IdentityError, Validity
from rep.executor.proxy import envoy
from rep.executor.proxy.certificates import Certificates
from rep.executor.proxy.checks import proxy_checks
from rep.executor.proxy.files import ProxyFiles
from rep.executor.proxy.settings import FEATURE
from rep.executor.proxy.step import SOURCE, ProxyStep
from rep.executor.steps.codependent import CodependentStep
from rep.executor.steps.journaled import JournaledStep
from rep.executor.steps.run import RunStep
from rep.executor.steps.step import Step
from rep.lager.logger import Logger
from rep.model import proxy
from rep.model.config import Config

_ADDRESS = "proxy"
"""Envoy's place in the tree of steps, and its process's id."""
_UIDS = range(50_000, 60_000)
"""Envoy runs as one of these. Linux lets one user watch files from only 128 places, by default."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Installation:
    """What the cell has found at its start, and needs for a new proxy."""

    directory: Path
    """Holds the program."""
    libraries: backends.Libraries | None
    trust: Mapping[str, bytes]
    """The file that says which clients get in, if any."""


class ContainerProxy(Extension):
    """Mounts Envoy and its files, publishes its ports, and runs it beside the action."""

    def __init__(
        self,
        config: Config,
        identity: InstanceIdentity,
        files: ProxyFiles,
        installation: Installation | None,
    ) -> None:
        """With no `installation`, it only looks after the proxies of adopted containers."""
        self._config = config
        self._identity = identity
        self._files = files
        self._installation = installation
        self._certificates: dict[Container, Certificates] = {}
        identity.on_renewal = self.update

    async def prepare(self, plan: Plan) -> None:
        if not (self._installation and (ports := plan.request.ports)):
            return
        try:
            proxy.admin_port(ports)
            plan.logger.info("adding-container-proxy-bindmounts")
            directory = await self._files.make_directory(plan.record.guid)
        except (ValueError, IdentityError) as error:
            raise CreateError(f"failed to create container: {error}") from error
        plan.needs.add(backends.Capability.PROXY)
        plan.libraries = libraries = self._installation.libraries
        plan.mounts += [
            backends.Mount(self._installation.directory, proxy.PROGRAM_MOUNT, foreign=True),
            backends.Mount(directory, proxy.CONFIG_MOUNT, live_for=FEATURE),
        ]
        plan.ports += [port for _, port in proxy.listeners(ports) if port != proxy.C2C_PORT]
        loader = libraries.loader if libraries else ()
        plan.notes[proxy.DIRECTORY_NOTE] = (str(directory),)
        plan.notes[proxy.COMMAND_NOTE] = (*loader, f"{proxy.PROGRAM_MOUNT}/{proxy.PROGRAM}")
        plan.notes[proxy.MEMORY_NOTE] = (str(self._config.proxy_memory_mb),)

    def around_action(self, action: Step, site: Site, logger: Logger) -> Step:
        record, request, config = site.record, site.request, self._config
        if proxy.DIRECTORY_NOTE not in record.notes:
            return action
        if request.checks.checks if request.checks else request.monitor:
            checks = proxy_checks(site, config, logger)
            action = CodependentStep([action, checks], exit_is_failure=False)
        subject = self._identity.subject_of(record, site.container)
        life = Validity(0, config.instance_identity_validity_period)
        self._certificates[record] = certificates = Certificates(
            record=record,
            subject=subject,
            credentials=self._identity.credentials,
            files=self._files,
            directory=Path(*record.notes[proxy.DIRECTORY_NOTE]),
            trust=self._installation.trust if self._installation else {},
            patience_s=life.end_s - life.renewal_s,
            meter=site.runtime.meter,
            logger=logger,
        )
        session = logger.session("proxy")
        return ProxyStep(
            action=action,
            envoy=self._envoy(site, session.session("run-step")),
            adopted=site.journal.had_begun(_ADDRESS),
            bootstrap=partial(
                envoy.bootstrap_file,
                config,
                guid=record.guid,
                address=subject.address,
                ports=request.ports,
            ),
            certificates=certificates,
            reload_s=config.envoy_config_reload_duration,
            retirement=site.journal.entry("proxy-stop"),
            logger=session.session("background-step"),
        )

    def update(self, record: Container) -> None:
        if certificates := self._certificates.get(record):
            certificates.outdated.set()

    async def release(self, record: Container, logger: Logger) -> None:
        self._certificates.pop(record, None)
        noted = record.notes.get(proxy.DIRECTORY_NOTE, ())
        if noted or (self._installation and record.request and record.request.ports):
            logger.info("removing-container-proxy-config-dir")
            try:
                await self._files.remove(record.guid, *map(Path, noted))
            except IdentityError as error:  # The next start sweeps it up.
                logger.error("failed-to-remove-credentials-directory", error)

    def _envoy(self, site: Site, logger: Logger) -> Step:
        guid, entry = site.record.guid, site.journal.entry(_ADDRESS)
        path, *args = site.record.notes[proxy.COMMAND_NOTE]
        uid = _UIDS[zlib.crc32(guid.encode()) % len(_UIDS)]
        spec = backends.ProcessSpec(
            id=_ADDRESS,
            path=path,
            args=(*args, *envoy.options(self._config)),
            user=f"{uid}:{uid}",
            dir="/",
            env={"LD_PRELOAD": "", "LD_AUDIT": ""},  # The image's are not for these libraries.
            is_auxiliary=True,
        )
        step = RunStep(
            container=site.container,
            runtime=site.runtime,
            entry=entry,
            spec=spec,
            process_guid=f"{guid}-envoy",
            output=site.app_log.output,
            app_log=site.app_log,
            log_source=SOURCE,
            stopwatches=(),
            stop_signal=backends.Signal.TERM,
            grace_s=self._config.graceful_shutdown_interval,
            logger=logger,
        )
        return JournaledStep(step, entry)
