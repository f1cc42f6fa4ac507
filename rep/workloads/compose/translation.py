"""Turns each service of a Compose project into a workload that means the same."""

import math
import os
import re
from copy import deepcopy
from functools import partial
from graphlib import TopologicalSorter

from rep.model.rootfs import parse_platform
from rep.workloads import notations
from rep.workloads.builds import is_remote
from rep.workloads.compose.checks import over_tcp
from rep.workloads.compose.mounts import Mounts, portable, replicas
from rep.workloads.compose.notes import Notes
from rep.workloads.compose.reading import Project
from rep.workloads.compose.variables import Settings, Variables, names_in
from rep.workloads.compose.writing import as_yaml
from rep.workloads.definition import START_TIMEOUT_MS
from rep.workloads.errors import WorkloadError
from rep.workloads.transfers import Table

_SAME = {
    "working_dir": "workdir",
    "user": "user",
    "stop_signal": "stop_signal",
    "privileged": "privileged",
}
# These say what is so anyway, or what other keys have said.
_NEEDLESS = ("expose", "profiles", "links")
_ONLY_FOR_LRPS = ("ports", "healthcheck", "scale", "container_name", "hostname")
# A variable in any other key is no secret, and is replaced by its value.
_KEEP_VARIABLES = ("environment", "command", "entrypoint", "args", "test")
_FIXED_PORT = "a fixed host port gives each rollout downtime; without one, use NAME.localhost"


def translate(project: Project) -> tuple[str, Notes]:
    """The text of the workload file, and what did not carry over."""
    notes = Notes()
    if not (services := project.resolved.get("services")):
        raise WorkloadError("the project has no service, or none outside a profile")
    mounts, variables = Mounts(project, notes), Variables(notes)
    workloads = [
        _Service(name, project, notes, mounts, variables).workload()
        for name in _in_order(services)
        if _is_container(services[name])
    ]
    for name in project.written["services"]:
        if name not in services:
            notes.add(name, "left out; to import it, name its profile in COMPOSE_PROFILES")
        elif not _is_container(services[name]):
            notes.add(name, "left out; it has neither an image nor a build")
    used = dict.fromkeys(("name", "services", "networks", "volumes", "secrets", "configs"))
    notes.add_rest("", project.resolved | used)
    return as_yaml(workloads), notes


class _Service:
    """Translates one service. Each key that is dealt with is taken out, and the rest are noted."""

    def __init__(
        self, name: str, project: Project, notes: Notes, mounts: Mounts, variables: Variables
    ) -> None:
        self._name = name
        self._project = project
        self._notes = notes
        self._mounts = mounts
        self._variables = variables
        self._services: dict[str, Table] = project.resolved["services"]
        self._rest = deepcopy(self._services[name])
        self._written: Table = project.written["services"][name]
        self._is_task = self._is_awaited("service_completed_successfully")
        self._env = variables.settings(
            f"{name}.environment",
            self._written.get("environment"),
            self._rest.pop("environment", None),
        )

    def workload(self) -> Table:
        rest = self._rest
        volumes, secrets = self._mounts.take(self._name, rest)
        if _guid(self._name) != self._name:
            self._note("", f"is called {_guid(self._name)} now, as a name has no dot")
        workload = {
            "name": _guid(self._name),
            "kind": "task" if self._is_task else None,
            "image": rest.pop("image", None),
            "build": self._build(),
            "platform": self._platform(),
            "entrypoint": self._entrypoint(),
            "command": self._command(),
            **{ours: rest.pop(theirs, None) for theirs, ours in _SAME.items()},
            **self._limits(),
            **({} if self._is_task else self._serving()),
            "env": self._env or None,
            "env_file": self._env_files() or None,
            "secrets": secrets or None,
            "volumes": volumes or None,
            "depends_on": self._dependencies() or None,
        }
        self._note_the_rest()
        return {key: value for key, value in workload.items() if value is not None}

    def _note(self, key: str, remark: str) -> None:
        self._notes.add(f"{self._name}.{key}".rstrip("."), remark)

    def _is_awaited(self, condition: str) -> bool:
        return any(
            each.get("depends_on", {}).get(self._name, {}).get("condition") == condition
            for each in self._services.values()
        )

    def _build(self) -> str | Table | None:
        if (build := self._rest.get("build")) is None:
            return None
        if is_remote(context := build.pop("context", ".")):
            context = self._name
            self._note("build", f"rep builds from no URL; clone it to ./{context}")
        dockerfile = build.pop("dockerfile", "Dockerfile")
        if dockerfile.startswith("/") and not context.startswith("~"):
            dockerfile = os.path.relpath(dockerfile, self._project.directory / context)
        written = self._written["build"]
        table = {
            "context": portable(context, self._project),
            "dockerfile": dockerfile != "Dockerfile" and dockerfile,
            "args": _as_list(
                self._variables.settings(
                    f"{self._name}.build.args",
                    written.get("args") if isinstance(written, dict) else None,
                    build.pop("args", None),
                )
            ),
            "target": build.pop("target", None),
        }
        table = {key: value for key, value in table.items() if value}
        return table if len(table) > 1 else str(table["context"])

    def _platform(self) -> str | None:
        try:
            return parse_platform(self._rest.pop("platform", "")) or None
        except ValueError:
            self._note("platform", "left out; rep runs only Linux images")
            return None

    def _command(self) -> str | list[str] | None:
        argv = self._rest.pop("command", None)
        if not self._written.get("command"):
            if argv == [] and self._written.get("entrypoint") is None:
                self._note("command", "is empty; to drop the image's CMD, set `entrypoint`")
            return None
        return self._translated("command", self._written["command"], argv or []) or None

    def _entrypoint(self) -> str | list[str] | None:
        argv, written = self._rest.pop("entrypoint", None), self._written.get("entrypoint")
        if not written:
            return None if written is None else ""
        text = self._translated("entrypoint", written, argv or [])
        if isinstance(text, str) and names_in(written) and self._written.get("command"):
            is_script = (argv or [])[:2] in (["sh", "-c"], [*notations.SHELL])
            if "$" in text and not is_script:
                return [*notations.SHELL, f'exec {text} "$@"', "sh"]
        return text

    def _translated(self, key: str, written: str | list[str], argv: list[str]) -> str | list[str]:
        return self._variables.command(f"{self._name}.{key}", written, argv, self._env)

    def _limits(self) -> Table:
        limits = ((self._rest.get("deploy") or {}).get("resources") or {}).get("limits") or {}
        memory_bytes = int(limits.pop("memory", self._rest.pop("mem_limit", 0)))
        pids = int(limits.pop("pids", self._rest.pop("pids_limit", 0)))
        return {
            # Compose has no limit by default, and 0 says the same.
            "memory": f"{math.ceil(memory_bytes / 2**20)}M" if memory_bytes > 0 else 0,
            "max_pids": pids if pids > 0 else None,
        }

    def _serving(self) -> Table:
        """The keys that only an LRP has."""
        instances = replicas(self._rest)
        self._rest.pop("scale", None)
        (self._rest.get("deploy") or {}).pop("replicas", None)
        keys: Table = {"instances": None if instances == 1 else instances, "ports": self._ports()}
        if check := self._check():
            keys |= check
        elif self._is_awaited("service_healthy"):
            self._note("healthcheck", "an image's HEALTHCHECK is not run; its port is checked")
            keys["ports"] = keys["ports"] or None
        elif keys["ports"]:
            keys["check"] = "none"
            self._note("healthcheck", "has none; remove `check: none` to have its port checked")
        return keys | {"internal_routes": self._aliases() or None}

    def _ports(self) -> list[int | str]:
        ports: list[int | str] = []
        for port in self._rest.pop("ports", ()):
            target, published = port["target"], str(port.get("published", "0"))
            protocol = port.get("protocol", "tcp")
            if protocol == "tcp" and (published == "0" or not published.isdigit()):
                ports.append(target)
                if published != "0":
                    self._note("ports", "any free host port is used, in place of the range")
            elif protocol in ("tcp", "udp") and published.isdigit() and published != "0":
                ports.append(f"{published}:{target}{'/udp' if protocol == 'udp' else ''}")
                self._note("ports", _FIXED_PORT)
            else:
                self._note(
                    f"ports[{target}/{protocol}]", "not published; use a fixed TCP or UDP port"
                )
            if port.get("host_ip") != "127.0.0.1":
                self._note("ports", "published on 127.0.0.1, and on no other address")
        return list(dict.fromkeys(ports))

    def _check(self) -> Table:
        health = self._rest.get("healthcheck") or {}
        test = health.pop("test", None)
        if health.pop("disable", False) or test == ["NONE"]:
            health.clear()
            return {}
        if not test:
            return {}
        written = self._written["healthcheck"]["test"]
        written = ["CMD-SHELL", written] if isinstance(written, str) else written
        shell = [*notations.SHELL] if test[0] == "CMD-SHELL" else []
        command = self._translated("healthcheck", shell + written[1:], shell + test[1:])
        check = {
            "command": over_tcp(command, self._env, partial(self._note, "healthcheck")),
            **({"timeout": health.pop("timeout")} if "timeout" in health else {}),
        }
        for key in sorted(health.keys() & {"interval", "retries", "start_interval"}):
            self._note(f"healthcheck.{key}", "the cluster sets the pace, and one failure restarts")
        health.pop("start_interval", None)
        # As long as Compose would take to call it unhealthy.
        patience_ms = notations.milliseconds(health.pop("start_period", "0s"))
        interval_ms = notations.milliseconds(health.pop("interval", "30s"))
        patience_ms += interval_ms * (health.pop("retries", 0) or 3)
        longer = f"{math.ceil(patience_ms / 1000)}s" if patience_ms > START_TIMEOUT_MS else None
        return {"check": check, "start_timeout": longer}

    def _aliases(self) -> list[str]:
        """The other names under which services reach this one."""
        names = [self._name, self._rest.pop("container_name", ""), self._rest.pop("hostname", "")]
        for network in self._rest.get("networks", {}).values():
            names += (network or {}).pop("aliases", ())
        for other in self._services.values():
            links = (link.partition(":") for link in other.get("links", ()))
            names += [alias for name, _, alias in links if name == self._name]
        return [name for name in dict.fromkeys(names) if name not in ("", _guid(self._name))]

    def _env_files(self) -> list[str | Table]:
        files: list[str | Table] = []
        for each in self._rest.pop("env_file", None) or self._written.get("env_file", ()):
            file = {"path": each} if isinstance(each, str) else dict(each)
            path = portable(file.pop("path"), self._project)
            files.append(path if file.pop("required", True) else {"path": path, "required": False})
            self._notes.add_rest(f"{self._name}.env_file", file)
        return files

    def _dependencies(self) -> list[str]:
        names = self._rest.pop("depends_on", {})
        return [_guid(name) for name in names if _is_container(self._services.get(name, {}))]

    def _note_the_rest(self) -> None:
        rest = self._rest
        for key in _ONLY_FOR_LRPS if self._is_task else ():
            if rest.pop(key, None):
                self._note(key, "left out; this is a task now, as a service awaits its end")
        restart = rest.pop("restart", None)
        if self._is_task and restart not in (None, "no"):
            self._note("restart", "left out; a task runs once")
        elif not self._is_task and restart not in (None, "always", "unless-stopped"):
            self._note("restart", "it is always restarted; for a job, add `kind: task`")
        networks = rest.pop("networks", {})
        if networks.keys() - {"default"}:
            self._note("networks", "left out; every workload can reach every other")
        for name, network in networks.items():
            self._notes.add_rest(f"{self._name}.networks.{name}", network or {})
        for key in _NEEDLESS:
            rest.pop(key, None)
        for key, value in self._written.items():
            if key not in rest.keys() - {"build", "deploy", "healthcheck"} and _is_fixed(
                key, value
            ):
                self._note(key, "has the value that its variable has now")
        self._notes.add_rest(self._name, rest)


def _is_fixed(key: str, written: object) -> bool:
    """Whether a written value has a variable that the translation replaces by its value."""
    if key in _KEEP_VARIABLES or key.startswith("x-"):
        return False
    if isinstance(written, dict):
        return any(_is_fixed(inner, value) for inner, value in written.items())
    return bool(names_in(written))


def _is_container(service: Table) -> bool:
    return "image" in service or "build" in service


def _guid(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "-", name)


def _in_order(services: dict[str, Table]) -> list[str]:
    """The services' names, each after those that it depends on. Compose has refused a circle."""
    needs = {name: each.get("depends_on", ()) for name, each in services.items()}
    return [name for name in TopologicalSorter(needs).static_order() if name in services]


def _as_list(settings: Settings) -> list[str]:
    return [name if value is None else f"{name}={value}" for name, value in settings.items()]
