"""Turns a workload into a complete Diego definition, with defaults for all that was left out."""

import os
import re
from collections.abc import Iterator
from copy import deepcopy

from msgspec.structs import replace

from rep.config.definitions import MAX_DEFINITION_BYTES, check_size
from rep.model import gojson
from rep.model.api import Image
from rep.model.definitions import DesiredLRP
from rep.model.desire_validation import MAX_INSTANCES, validate_desire
from rep.model.guids import GUID_RULE, is_guid
from rep.model.placement import PREFIX, HostPort, parse_host_ports, rules_of
from rep.model.placement_table import to_properties
from rep.model.records import Task
from rep.model.rootfs import BUILT_IMAGES, parse_platform
from rep.model.routes import parse_route
from rep.model.signals import STOP_SIGNAL_PROPERTY, TERM, signal_number
from rep.workloads import notations
from rep.workloads.builds import recipe_of
from rep.workloads.errors import BadKeyError, blaming
from rep.workloads.order import set_dependencies
from rep.workloads.resolver import UNKNOWN_IMAGE, OfflineResolver, Resolver
from rep.workloads.settings import add_settings
from rep.workloads.transfers import Table, leaves, link_source, link_target
from rep.workloads.volumes import add_volumes, mounted_below
from rep.workloads.workload import CommandCheck, ShortLRP, ShortTask, Workload, located

DOMAIN = "default"
MEMORY_MB = 256
PORT = 8080
START_TIMEOUT_MS = 60_000
APP_DIR = "/app"

_OFF = ("none", "false", "no", "off")

_USES_PORT = re.compile(r"\$\{?PORT\b")


def check_workloads(workloads: list[Workload]) -> None:
    """Raises `WorkloadError` for any mistake that can be found without a cluster."""
    seen = set()
    for workload in workloads:
        definition_of(workload, OfflineResolver())
        with located(workload.origin):
            if workload.name in seen:
                raise BadKeyError("name", f'"{workload.name}" is used twice; give each its own')
        seen.add(workload.name)


def definition_of(workload: Workload, resolver: Resolver) -> Task | DesiredLRP:
    """Builds and validates a workload's definition.

    Raises `WorkloadError` for a mistake in it, and the resolver's own error if the cluster fails.
    """
    with located(workload.origin):
        fields = _Builder(workload, resolver).build()
        check_size(fields)
        definition: Task | DesiredLRP
        if workload.is_task:
            definition = gojson.convert(fields, Task)
        else:
            definition = gojson.convert(fields, DesiredLRP)
        validate_desire(definition)
        rules_of(definition)
    return definition


class _Builder:
    """Translates one workload's short keys into Diego's, and adds the defaults."""

    def __init__(self, workload: Workload, resolver: Resolver) -> None:
        self._workload = workload
        self._short = short = workload.short
        self._resolver = resolver
        self._fields = deepcopy(workload.given)
        self._choose_rootfs()
        self._choose_platform()
        self._image = self._inspect_image()
        # Root is the one user that every image has.
        self._user = short.user or self._image.user or ("root" if self._is_image else "vcap")
        workdir = "" if short.dir and self._image.workdir == "/" else self._image.workdir
        self._workdir = short.workdir or workdir or (APP_DIR if short.dir else "")
        if self._is_image:
            self._workdir = self._workdir or "/"

    def build(self) -> Table:
        fields, short = self._fields, self._short
        self._set_name()
        self._set_sizes()
        add_volumes(fields, self._workload)
        add_settings(fields, self._workload)
        self._check_copies()
        if "action" not in fields:
            fields["action"] = {"run": self._run_action()}
        self._complete_transfers_and_users()
        self._set_stop_signal()
        set_dependencies(self._workload, fields)
        if isinstance(short, ShortTask):
            self._complete_task(short)
            self._set_placement([])
        else:
            self._complete_lrp(short)
        return fields

    @property
    def _is_image(self) -> bool:
        return bool(self._fields["rootfs"].startswith("docker:"))

    def _choose_rootfs(self) -> None:
        fields, short = self._fields, self._short
        if recipe_of(self._workload) or short.image:
            with blaming("image"):  # Until it is built, an image may have no name of its own.
                fields["rootfs"] = notations.image_url(short.image or BUILT_IMAGES)
        elif short.stack:
            fields["rootfs"] = f"preloaded:{short.stack.removeprefix('preloaded:')}"
        elif not fields.get("rootfs"):
            fields["rootfs"] = self._resolver.default_rootfs
        elif not re.match(r"preloaded(\+layer)?:|[a-z][a-z0-9+.-]*://", fields["rootfs"]):
            why = (
                "must be preloaded:STACK or a docker:// URL; for a plain name, write image or stack"
            )
            raise BadKeyError("rootfs", why)

    def _choose_platform(self) -> None:
        """Adds the image's platform to the rootfs URL, which any BBS passes on unchanged."""
        fields, written = self._fields, self._short.platform
        if written and not self._is_image:
            raise BadKeyError("platform", "only an image has this; remove it, or name an image")
        url, hash_, version = fields["rootfs"].partition("#")
        if written and "?" in url:
            raise BadKeyError("platform", "is in the image's URL too; keep one")
        if not self._is_image or "?" in url:
            return
        try:
            platform = parse_platform(written or os.environ.get("DOCKER_DEFAULT_PLATFORM", ""))
        except ValueError as error:
            why = str(error) if written else f"DOCKER_DEFAULT_PLATFORM: {error}"
            raise BadKeyError("platform", why) from None
        if platform:
            fields["rootfs"] = f"{url}?platform={platform}{hash_}{version}"

    def _inspect_image(self) -> Image:
        """The image's own settings, such as its CMD and user. A stack has none."""
        if not self._is_image:
            return Image()
        login = (self._fields.get(key, "") for key in ("image_username", "image_password"))
        with blaming("image" if self._short.image else "rootfs"):
            return self._resolver.image(self._fields["rootfs"], *login)

    def _set_name(self) -> None:
        fields, name, is_task = self._fields, self._workload.name, self._workload.is_task
        key = "task_guid" if is_task else "process_guid"
        if not is_guid(name):
            why = f'"{name[:100]}" must be {GUID_RULE}' if name else 'is missing; add "name: web"'
            raise BadKeyError(key if key in fields else "name", why)
        fields[key] = name
        fields.pop("modification_tag", None)
        fields["domain"] = fields.get("domain") or DOMAIN
        fields.setdefault("log_guid", name)
        fields.setdefault("log_source", "TASK" if is_task else "APP")

    def _set_sizes(self) -> None:
        for key, text in (("memory", self._short.memory), ("disk", self._short.disk)):
            if text:
                with blaming(key):
                    self._fields[f"{key}_mb"] = notations.megabytes(text)
        self._fields.setdefault("memory_mb", MEMORY_MB)
        for key in ("memory_mb", "disk_mb", "max_pids", "instances"):
            if self._fields.get(key, 0) < 0:
                raise BadKeyError(key, "must be 0 or more")
        if self._fields.get("instances", 0) > MAX_INSTANCES:
            raise BadKeyError("instances", f"must be at most {MAX_INSTANCES:,}")

    def _check_copies(self) -> None:
        """Refuses a user and a directory that are too large once every action has a copy."""
        uploads = self._short.uploads if isinstance(self._short, ShortTask) else {}
        size = len(uploads) * len(self._user)
        size += sum(len(self._workdir) for path in uploads.values() if not path.startswith("/"))
        for key, action in self._actions():
            for kind, leaf, _ in leaves(action, key):
                size += 0 if leaf.get("user") else len(self._user)
                size += len(self._workdir) if kind == "run" and "dir" not in leaf else 0
        if size > MAX_DEFINITION_BYTES:
            limit = f"{MAX_DEFINITION_BYTES // 2**20} MiB"
            why = f"is over the limit of {limit}, once each action has its user and workdir"
            raise BadKeyError("definition", why)

    def _run_action(self) -> Table:
        """Builds the run action. As in Docker, a command replaces CMD, and an entrypoint both."""
        short, entrypoint, command = self._short, self._image.entrypoint, self._image.cmd
        if short.entrypoint is not None:
            with blaming("entrypoint"):
                entrypoint, command = notations.words(short.entrypoint), ()
        if short.command:
            with blaming("command"):
                command = notations.words(short.command)
        if entrypoint and command[:2] == notations.SHELL and str(short.command).startswith("-"):
            # Flags for the entrypoint, which only need the shell to expand them.
            entrypoint, command = (*notations.SHELL, f'exec "$0" "$@" {command[2]}'), entrypoint
        if not (argv := [*entrypoint, *command]) or not argv[0]:
            lacks = ", and the image has no ENTRYPOINT or CMD" if self._is_image else ""
            raise BadKeyError("command", f"is missing{lacks}; say what to run, such as echo hello")
        return {"path": argv[0], "args": argv[1:]}

    def _set_stop_signal(self) -> None:
        """Names the signal that stops the action, unless it is TERM."""
        written = self._short.stop_signal
        text = written or self._image.stop_signal or "TERM"
        with blaming("stop_signal" if written else "image"):
            if signal_number(text) != TERM:
                properties = self._fields.setdefault("network", {}).setdefault("properties", {})
                properties.setdefault(STOP_SIGNAL_PROPERTY, text)

    def _complete_transfers_and_users(self) -> None:
        """Gives each action its default user and directory, and turns local paths into URLs."""
        fields, workload, resolver = self._fields, self._workload, self._resolver
        for key, action in self._actions():
            for kind, leaf, path in leaves(action, key):
                leaf["user"] = leaf.get("user") or self._user
                if kind == "run":
                    leaf.setdefault("dir", self._workdir)
                elif kind == "download":
                    link_source(leaf, "from", f"{path}.from", workload, resolver)
                else:
                    link_target(leaf, f"{path}.to", resolver)
        for key, field in (("cached_dependencies", "from"), ("image_layers", "url")):
            for i, each in enumerate(fields.get(key, ())):
                link_source(each, field, f"{key}[{i}].{field}", workload, resolver)
        if fields.get("image_layers"):
            fields.setdefault("legacy_download_user", self._user)

    def _actions(self) -> Iterator[tuple[str, Table]]:
        for key in ("setup", "action", "monitor"):
            yield key, self._fields.get(key, {})
        for i, sidecar in enumerate(self._fields.get("sidecars", ())):
            yield f"sidecars[{i}].action", sidecar.get("action", {})

    def _copy_dir(self) -> list[Table]:
        """The action that copies `dir` into the container, in a list that is empty without one."""
        if not self._short.dir:
            return []
        is_known = self._short.workdir or self._image is not UNKNOWN_IMAGE
        covered = list(mounted_below(self._workdir, self._workload)) if is_known else []
        # Like a Dockerfile's COPY: the image's user often cannot write to its WORKDIR, and never
        # to the directories that the engine makes above a volume.
        user = "root" if covered or self._workdir == self._image.workdir else self._user
        download = {"artifact": "dir", "from": self._short.dir, "to": self._workdir, "user": user}
        link_source(download, "from", "dir", self._workload, self._resolver, except_for=covered)
        return [{"download": download}]

    def _complete_task(self, short: ShortTask) -> None:
        fields, uploads = self._fields, []
        for name, path in short.uploads.items():
            if not path:
                raise BadKeyError(f"uploads.{name}", "must be the path of a file in the container")
            upload = {
                "artifact": name,
                "from": self._in_workdir(path),
                "to": name,
                "user": self._user,
            }
            link_target(upload, f"uploads.{name}", self._resolver)
            uploads.append({"upload": upload})
        action = _serial([*self._copy_dir(), fields["action"], *uploads])
        with blaming("timeout"):
            if short.timeout and (timeout_ms := notations.milliseconds(short.timeout)):
                action = {"timeout": {"action": action, "timeout_ms": timeout_ms}}
        fields["action"] = action
        if fields.get("result_file"):
            fields["result_file"] = self._in_workdir(fields["result_file"])

    def _in_workdir(self, path: str) -> str:
        return path if path.startswith("/") or not self._workdir else f"{self._workdir}/{path}"

    def _complete_lrp(self, short: ShortLRP) -> None:
        fields = self._fields
        fields.setdefault("instances", 1)
        if setup := [*self._copy_dir(), *filter(None, [fields.get("setup")])]:
            fields["setup"] = _serial(setup)
        if not fields.get("metric_tags"):
            source = {"static": fields.get("metrics_guid") or self._workload.name}
            fields["metric_tags"] = {"source_id": source, "instance_id": {"dynamic": "INDEX"}}
        if short.start_timeout:
            with blaming("start_timeout"):
                fields["start_timeout_ms"] = notations.milliseconds(short.start_timeout)
        fields.setdefault("start_timeout_ms", START_TIMEOUT_MS)
        port = self._set_ports(short)
        if port and "action" not in self._workload.given:
            self._default_variable("PORT", str(port))
        if isinstance(short.check, CommandCheck):
            self._set_monitor(short.check)
        else:
            self._set_check(short.check, port)
        self._set_routes(short.route, port)
        self._set_internal_routes(short.internal_routes)

    def _set_ports(self, short: ShortLRP) -> int | None:
        """Sets the container's ports and the placement rules, and returns the first TCP port."""
        written: list[int | HostPort] = []
        for i, text in enumerate(short.ports or ()):
            with blaming(f"ports[{i}]"):
                written.append(notations.port(text))
        self._set_placement([each for each in written if isinstance(each, HostPort)])
        if short.ports is None:
            written += self._image.ports
        with blaming("placement.host_ports"):
            written += parse_host_ports(str(each).strip() for each in short.placement.host_ports)
        probed = isinstance(short.check, str) and short.check.lower() not in ("", *_OFF)
        serves = probed or short.route
        if short.ports is None and not written and (serves or self._mentions_port()):
            written = [PORT]
        numbers = (each if isinstance(each, int) else each.container for each in written)
        self._fields["ports"] = list(dict.fromkeys(numbers))
        for each in written:
            if isinstance(each, int) or each.protocol == "tcp":
                return each if isinstance(each, int) else each.container
        return None

    def _mentions_port(self) -> bool:
        return _USES_PORT.search(str(self._short.command)) is not None

    def _set_check(self, check: str, port: int | None) -> None:
        fields = self._fields
        checks = fields.get("check_definition", {})
        implied = port and not (fields.get("monitor") or checks.get("checks"))
        if check.lower() in _OFF or not (check or implied):
            return
        if check.startswith("/"):
            probe: Table = {"http_check": {"port": port, "path": check}}
        elif check.lower() in ("", "port"):
            probe = {"tcp_check": {"port": port}}
        else:
            why = "must be port, none, or a path to GET such as /health, or {command: COMMAND}"
            raise BadKeyError("check", why)
        if not port:
            raise BadKeyError("check", "needs a TCP port; add one to ports")
        fields["check_definition"] = {**checks, "checks": [probe]}

    def _set_monitor(self, check: CommandCheck) -> None:
        """Makes a command the health check. As in Docker, the entrypoint has no part in it."""
        if "monitor" in self._fields:
            raise BadKeyError("check", "cannot have a command beside monitor; keep one")
        with blaming("check.command"):
            if not (argv := notations.words(check.command)) or not argv[0]:
                raise ValueError("is missing; say what to run, such as pg_isready")
        run = {"path": argv[0], "args": argv[1:], "user": self._user, "dir": self._workdir}
        monitor: Table = {"run": run}
        with blaming("check.timeout"):
            if timeout_ms := notations.milliseconds(check.timeout):
                monitor = {"timeout": {"action": monitor, "timeout_ms": timeout_ms}}
        self._fields["monitor"] = monitor

    def _set_routes(self, names: list[str], port: int | None) -> None:
        """Adds host names for the LRP. It answers at NAME.localhost without any."""
        if not names:
            return
        if any(name.lower() in (*_OFF, "true") for name in names):
            raise BadKeyError("route", "only adds host names: an LRP with a port always has one")
        if not port:
            raise BadKeyError("route", "needs a TCP port; add one to ports")
        hostnames = []
        for name in names:
            if (route := parse_route(name, port)) is None:
                why = f'"{name[:100]}" is not a host name; write one such as shop, or shop/cart'
                raise BadKeyError("route", why)
            hostnames.append(route.name)
        routes = self._fields.setdefault("routes", {})
        if "cf-router" in routes:
            raise BadKeyError("route", "cannot be given with routes.cf-router; keep one")
        routes["cf-router"] = [{"hostnames": hostnames, "port": port}]

    def _set_internal_routes(self, names: list[str]) -> None:
        """Adds names by which containers reach the LRP. It answers at NAME without any."""
        if not names:
            return
        with blaming("internal_routes"):
            hostnames = dict.fromkeys(map(notations.internal_route, names))
            self._resolver.require_names()
        routes = self._fields.setdefault("routes", {})
        if routes.get("internal-router"):
            why = "cannot be given with routes.internal-router; keep one"
            raise BadKeyError("internal_routes", why)
        routes["internal-router"] = [{"hostname": hostname} for hostname in hostnames]

    def _set_placement(self, fixed: list[HostPort]) -> None:
        """Writes the placement rules, with the `fixed` host ports, into `network.properties`."""
        table = self._short.placement
        if self._workload.is_task and (table.host_ports or table.is_global):
            key = "host_ports" if table.host_ports else "global"
            raise BadKeyError(f"placement.{key}", "only an LRP has this; remove it")
        table = replace(table, host_ports=(*map(str, fixed), *table.host_ports))
        for key, value in to_properties(table).items():
            properties = self._fields.setdefault("network", {}).setdefault("properties", {})
            if properties.setdefault(key, value) != value:
                rule = key.removeprefix(PREFIX)
                raise BadKeyError("placement", f"{rule} is in network.properties too; keep one")

    def _default_variable(self, name: str, value: str) -> None:
        env = self._fields.setdefault("env", [])
        if not any(variable.get("name") == name for variable in env):
            env.append({"name": name, "value": value})


def _serial(actions: list[Table]) -> Table:
    return actions[0] if len(actions) == 1 else {"serial": {"actions": actions}}
