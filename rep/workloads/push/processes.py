"""Defines an LRP for each of an app's process types."""

import hashlib
from dataclasses import dataclass

from msgspec.structs import replace

from rep.model import gojson
from rep.model.actions import Action, CodependentAction, ResourceLimits, RunAction
from rep.model.api import Image
from rep.model.apps import LAUNCHER, compact_json
from rep.model.definitions import Check as Probe
from rep.model.definitions import (
    CheckDefinition,
    DesiredLRP,
    HTTPCheck,
    LogRateLimit,
    MetricTagValue,
    TCPCheck,
)
from rep.model.masking import masked
from rep.workloads.errors import BadKeyError
from rep.workloads.notations import SHELL
from rep.workloads.push import common, routes
from rep.workloads.push.app import WEB, App, Check, Process, Sidecar, guid_for
from rep.workloads.push.droplet import Droplet
from rep.workloads.push.manifest import default_process

DOMAIN = "cf-apps"
PORT = 8080
ANNOUNCE = "--announce"
"""Has the launcher print its progress, as Cloud Foundry's does."""


def define_processes(
    app: App, setting: common.Setting, source: Droplet | Image
) -> list[DesiredLRP]:
    """The LRPs, with `web` first. Raises `BadKeyError` for a process that cannot run."""
    unversioned = _Definer(app, setting, source, version="").lrps()
    content = gojson.encode([replace(masked(lrp), instances=0) for lrp in unversioned])
    version = guid_for("version", hashlib.sha256(content).hexdigest())
    return _Definer(app, setting, source, version=version).lrps()


@dataclass(frozen=True, slots=True)
class _Definer:
    app: App
    setting: common.Setting
    source: Droplet | Image
    version: str

    def lrps(self) -> list[DesiredLRP]:
        described = self.app.processes
        staged = self.source.commands if isinstance(self.source, Droplet) else {}
        types = dict.fromkeys((WEB, *described, *staged))
        for sidecar in self.app.sidecars:
            if unknown := [name for name in sidecar.process_types if name not in types]:
                why = f'{sidecar.name} is for "{unknown[0][:100]}", which is no process type'
                raise BadKeyError("sidecars", f"{why}; the app has {', '.join(types)}")
        return [self._lrp(described.get(name) or default_process(name)) for name in types]

    def _lrp(self, process: Process) -> DesiredLRP:
        app, is_web = self.app, process.type == WEB
        fields = common.shared_fields(app, self.setting)
        fields["metric_tags"] |= {
            "process_id": MetricTagValue(static=self._guid(process)),
            "process_type": MetricTagValue(static=process.type),
            "process_instance_id": MetricTagValue(dynamic="INSTANCE_GUID"),
            "instance_id": MetricTagValue(dynamic="INDEX"),
        }
        if isinstance(self.source, Droplet):
            blob = self.source.blob
            fields["setup"] = common.download(blob, common.HOME, artifact="droplet", cached=True)
        listens = is_web or {process.health.type, process.readiness.type} != {"process"}
        ports = self._ports() if listens else ()
        checks = CheckDefinition(
            checks=_probes(process.health, ports),
            readiness_checks=_probes(process.readiness, ports),
            log_source="HEALTH",
        )
        return DesiredLRP(
            process_guid=app.workload_name(process.type),
            domain=DOMAIN,
            instances=_instances(process),
            action=self._action(process),
            start_timeout_ms=process.start_timeout_s * 1000,
            memory_mb=process.memory_mb,
            disk_mb=process.disk_mb,
            cpu_weight=common.cpu_weight(process.memory_mb),
            ports=ports,
            routes=routes.for_routers(app, ports[0]) if is_web else {"cf-router": []},
            check_definition=checks if checks.checks or checks.readiness_checks else None,
            log_source="CELL",
            metrics_guid=app.guid,
            log_rate_limit=LogRateLimit(process.log_bytes_per_second),
            **fields,
        )

    def _action(self, process: Process) -> Action:
        sidecars = self._sidecars(process)
        memory_mb = process.memory_mb - sum(each.memory_mb for each in sidecars)
        if memory_mb <= 0:
            why = f"those of {process.type} take all of its {process.memory_mb}M; give it more"
            raise BadKeyError("sidecars", why)
        source = f"APP/PROC/{process.type.upper()}"
        runs = [self._run(process, self._command(process), memory_mb, source)]
        runs += (
            self._run(
                process,
                self._in_shell(each.command),
                each.memory_mb or process.memory_mb,
                f"{source}/SIDECAR/{each.name.upper()}",
            )
            for each in sidecars
        )
        return Action(codependent=CodependentAction(actions=tuple(runs))) if sidecars else runs[0]

    def _sidecars(self, process: Process) -> list[Sidecar]:
        staged = self.source.sidecars if isinstance(self.source, Droplet) else ()
        by_name = {each.name: each for each in (*staged, *self.app.sidecars)}
        return [each for each in by_name.values() if process.type in each.process_types]

    def _command(self, process: Process) -> tuple[str, ...]:
        source, command = self.source, process.command
        if isinstance(source, Droplet):
            command = command or source.commands.get(process.type, "")
        elif not command and (own := (*source.entrypoint, *source.cmd)):
            return own
        if not command and _instances(process):
            where = "the buildpack or a Procfile" if isinstance(source, Droplet) else "the image"
            why = f"{process.type} has no start command from {where}; give it a command"
            raise BadKeyError("", why + (", or -c" if process.type == WEB else ""))
        return self._in_shell(command or "echo No start command was specified. >&2; exit 1")

    def _in_shell(self, command: str) -> tuple[str, ...]:
        if not isinstance(self.source, Droplet):
            return (*SHELL, command)
        if prefix := self.source.entrypoint_prefix:
            return (LAUNCHER, ANNOUNCE, "bash", "-c", f'exec {prefix} "$@"', "launcher", command)
        return (LAUNCHER, ANNOUNCE, "bash", "-c", command)

    def _run(self, process: Process, argv: tuple[str, ...], memory_mb: int, source: str) -> Action:
        port = self._ports()[0]
        application = common.vcap_application(
            self.app,
            self.setting,
            version=self.version,
            memory_mb=memory_mb,
            disk_mb=process.disk_mb,
        )
        application |= {"process_id": self._guid(process), "process_type": process.type}
        env = {
            "PORT": str(port),
            "MEMORY_LIMIT": f"{memory_mb}m",
            "VCAP_APPLICATION": compact_json(application | {"host": "0.0.0.0", "port": port}),
        }
        if isinstance(self.source, Droplet):
            env |= {"VCAP_APP_PORT": str(port), "VCAP_APP_HOST": "0.0.0.0"}
            user, directory = common.USER, ""
        else:
            user, directory = self.source.user or "root", self.source.workdir or "/"
        run = RunAction(
            path=argv[0],
            args=argv[1:],
            dir=directory,
            env=common.variables(env),
            user=process.user or user,
            resource_limits=ResourceLimits(nofile=common.OPEN_FILES),
            log_source=source,
        )
        return Action(run=run)

    def _ports(self) -> tuple[int, ...]:
        return (self.source.ports if isinstance(self.source, Image) else ()) or (PORT,)

    def _guid(self, process: Process) -> str:
        app = self.app
        return app.guid if process.type == WEB else guid_for("process", app.name, process.type)


def _instances(process: Process) -> int:
    if process.instances is not None:
        return process.instances
    return 1 if process.type == WEB else 0


def _probes(check: Check, ports: tuple[int, ...]) -> tuple[Probe, ...]:
    timeout_ms, interval_ms = check.timeout_s * 1000, check.interval_s * 1000
    if check.type == "http":
        http = HTTPCheck(
            port=ports[0],
            path=check.endpoint,
            request_timeout_ms=timeout_ms,
            interval_ms=interval_ms,
        )
        return (Probe(http_check=http),)
    return tuple(
        Probe(tcp_check=TCPCheck(port=port, connect_timeout_ms=timeout_ms, interval_ms=interval_ms))
        for port in (ports if check.type == "port" else ())
    )
