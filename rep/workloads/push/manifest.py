"""Reads `manifest.yml`, and lets the flags of `rep push` override it."""

import dataclasses
import os
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from rep.base.errors import did_you_mean
from rep.model.apps import compact_json
from rep.model.gojson import valid_text
from rep.workloads import notations
from rep.workloads.coercion import fields_of, folded
from rep.workloads.errors import BadKeyError, WorkloadError, blaming
from rep.workloads.files import read_documents
from rep.workloads.push import routes
from rep.workloads.push.app import (
    DEFAULT_STACK,
    STACK_NAME,
    WEB,
    App,
    Binding,
    Check,
    Docker,
    Process,
    Sidecar,
    guid_for,
)
from rep.workloads.push.attributes import (
    AppKeys,
    Attributes,
    DockerKeys,
    ManifestKeys,
    ProcessEntryKeys,
    ProcessKeys,
    RouteKeys,
    ServiceKeys,
    SidecarKeys,
    bytes_per_second,
    megabytes,
    required,
)
from rep.workloads.push.buildpacks import reference
from rep.workloads.push.kept_flags import LETTERS, kept_form
from rep.workloads.push.placeholders import filled_in
from rep.workloads.workload import located

MAX_NAME_LENGTH = 63
PROCESS_TYPE = re.compile(r"[A-Za-z0-9_-]{1,63}")

_FILES = ("manifest.yml", "manifest.yaml")
# How cf's users say that a command or a buildpack is back to its default.
_UNSET = ("", "null", "default")


@dataclass(frozen=True, slots=True, kw_only=True)
class Flags:
    """What the command line says about an app. Its paths start at the working directory."""

    path: str = ""
    buildpacks: tuple[str, ...] = ()
    stack: str = ""
    docker_image: str = ""
    no_route: bool = False
    web: dict[str, Any] = field(default_factory=dict)
    """Fields of `ProcessKeys`."""


@dataclass(frozen=True, slots=True)
class Manifest:
    apps: list[App]
    ignored: list[str]
    """A remark on each attribute that means nothing here."""
    has_services: bool
    """Whether any application binds a service, even one that is not among `apps`."""


def find_manifest(given: Path | None) -> Path | None:
    """The file that `-f` names, or else the one in the working directory, if there is one."""
    if given and not given.is_dir():
        return given
    found = next((path for name in _FILES if (path := (given or Path()) / name).exists()), None)
    if given and not found:
        raise WorkloadError(f"there is no {_FILES[0]} in {given}")
    return found


def read_apps(
    path: Path | None, *, name: str, flags: Flags, variables: Mapping[str, object]
) -> Manifest:
    """Reads all of a manifest's applications, or the one called `name`. Raises `WorkloadError`."""
    if not (path or name):
        raise WorkloadError(f"there is no {_FILES[0]} here; name the app, as in: rep push hello")
    attributes = Attributes()
    entries = _entries(path, variables, attributes) if path else [{}]
    shown = str(path or "")
    read = []
    for n, entry in enumerate(entries, 1):
        with located(origin := f"{shown}, application {n}" if len(entries) > 1 else shown):
            read.append((origin, entry, attributes.read(entry, AppKeys)))
    chosen = read
    if name and len(read) > 1:
        names = [keys.name for _, _, keys in read]
        if not (chosen := [each for each in read if each[2].name == name]):
            hint = did_you_mean(name, names) or f"; it has {', '.join(names[:20])}"
            raise WorkloadError(f'{shown}: has no application "{name}"{hint}')
    if len(chosen) > 1 and flags != Flags(no_route=flags.no_route):
        raise WorkloadError(f"{shown}: has several applications; name the one that flags are for")
    apps: dict[str, App] = {}
    for origin, entry, keys in chosen:
        with located(origin):
            reader = _AppReader(keys, flags, attributes, base=path.parent if path else Path())
            app = reader.app(name or keys.name, origin, written=entry)
            if apps.setdefault(app.name, app) is not app:
                raise BadKeyError("name", f'"{app.name}" is used twice; give each its own')
    has_services = any(keys.services for _, _, keys in read)
    return Manifest(list(apps.values()), list(attributes.ignored.values()), has_services)


def default_process(process_type: str) -> Process:
    """How a process type runs if the manifest does not describe it."""
    return _process(process_type, ProcessKeys(), "")


def _entries(path: Path, variables: Mapping[str, object], attributes: Attributes) -> list[Any]:
    documents = read_documents(path, str(path), yaml_fractions=True)
    with located(str(path)):
        if len(documents) > 1:
            raise BadKeyError("", "holds several YAML documents; list the apps under applications")
        document = filled_in(documents[0], variables, str(path)) if documents else {}
        for key in document if isinstance(document, dict) else ():
            if folded(key) in map(folded, fields_of(AppKeys)):
                attributes.ignore("", key, ": move it into each of the applications")
        keys = attributes.read(document, ManifestKeys)
        if keys.version != 1:
            raise BadKeyError("version", "must be 1")
        if not keys.applications:
            raise BadKeyError("applications", 'must list at least one, such as "- name: hello"')
    return keys.applications


class _AppReader:
    """Checks one application's attributes, and fills in the defaults."""

    def __init__(self, keys: AppKeys, flags: Flags, attributes: Attributes, *, base: Path) -> None:
        self._keys = keys
        self._flags = flags
        self._attributes = attributes
        self._base = base

    def app(self, title: str, origin: str, *, written: Mapping[str, object]) -> App:
        keys, flags = self._keys, self._flags
        name = _name(title := required(title, "name"))
        if not STACK_NAME.fullmatch(stack := flags.stack or keys.stack or DEFAULT_STACK):
            raise BadKeyError("stack", f"must be a name such as {DEFAULT_STACK}")
        app = App(
            title=title,
            name=name,
            origin=origin,
            path=Path(flags.path) if flags.path else self._base / keys.path,
            buildpacks=self._buildpacks(),
            stack=stack,
            docker=self._docker(),
            env=_env(keys.env),
            routes=self._routes(name),
            services=self._services(),
            processes=self._processes(written),
            sidecars=self._sidecars(),
        )
        return self._noting_flags(app, written)

    def _noting_flags(self, app: App, written: Mapping[str, object]) -> App:
        """Tells an app which flags to keep, and which of those that it kept no longer count."""
        flags = self._flags
        flagged: dict[str, tuple[str, ...]] = {
            key: (value,) for key, value in flags.web.items() if key in LETTERS
        }
        if flags.web.get("command") in _UNSET:
            flagged["command"] = ()
        if flags.stack:
            flagged["stack"] = (flags.stack,)
        if flags.buildpacks:
            flagged["buildpacks"] = tuple(map(kept_form, app.buildpacks))
        described = self._described(written)
        kept = {key: values for key, values in flagged.items() if values and key not in described}
        return dataclasses.replace(app, given=frozenset((*described, *flagged)), flags=kept)

    def _described(self, written: Mapping[str, object]) -> set[str]:
        """Of the attributes whose flags are kept, those that the manifest has, even as null."""
        web = next((each for each in self._keys.processes if each.get("type") == WEB), written)
        keys = set(map(folded, web)) | ({"buildpacks", "stack"} & set(map(folded, written)))
        if "buildpack" in map(folded, written):
            keys.add("buildpacks")
        return {key for key in LETTERS if folded(key) in keys}

    def _buildpacks(self) -> tuple[str | Path, ...]:
        keys = self._keys
        if keys.buildpack and keys.buildpacks:
            raise BadKeyError("buildpack", "cannot be given with buildpacks; keep one")
        written = self._flags.buildpacks or keys.buildpacks or [keys.buildpack]
        if len(written) == 1 and written[0] in _UNSET:
            return ()
        base = Path() if self._flags.buildpacks else self._base
        with blaming("buildpacks"):
            return tuple(reference(each, base) for each in written)

    def _docker(self) -> Docker | None:
        keys, flags = self._keys, self._flags
        if keys.lifecycle == "cnb":
            why = "cnb, for Cloud Native Buildpacks, is not supported; build an image with `pack`"
            raise BadKeyError("lifecycle", f"{why}, and name it in docker.image")
        docker = self._attributes.read(keys.docker or {}, DockerKeys, "docker")
        image = flags.docker_image or docker.image
        if not (image or docker.username or keys.lifecycle == "docker"):
            return None
        image = required(image, "docker.image")
        excluded = {
            "path": flags.path or keys.path,
            "buildpacks": self._buildpacks(),
            "lifecycle: buildpack": keys.lifecycle == "buildpack",
        }
        if other := next((key for key, given in excluded.items() if given), None):
            raise BadKeyError("docker", f"cannot be given with {other}; keep one")
        password = os.environ.get("CF_DOCKER_PASSWORD", "") if docker.username else ""
        if docker.username and not password:
            raise BadKeyError("docker.username", "needs the password in $CF_DOCKER_PASSWORD")
        with blaming("docker.image"):
            return Docker(notations.image_url(image), docker.username, password)

    def _routes(self, name: str) -> tuple[str, ...]:
        keys = self._keys
        if keys.no_route or self._flags.no_route:
            return ()
        found = []
        for i, entry in enumerate(keys.routes):
            table = {"route": entry} if isinstance(entry, str) else entry
            route = self._attributes.read(table, RouteKeys, f"routes[{i}]")
            with blaming(f"routes[{i}]"):
                found.append(routes.parse(route.route, protocol=route.protocol))
        return tuple(dict.fromkeys(found)) or (routes.default(name, random=keys.random_route),)

    def _services(self) -> tuple[Binding, ...]:
        found = {}
        for i, entry in enumerate(self._keys.services):
            table = entry if isinstance(entry, dict) else {"name": entry}
            service = self._attributes.read(table, ServiceKeys, f"services[{i}]")
            name = required(service.name, f"services[{i}].name")
            found[name] = Binding(name, service.binding_name)
        return tuple(found.values())

    def _processes(self, written: Mapping[str, object]) -> dict[str, Process]:
        tables: dict[str, tuple[ProcessKeys, str]] = {}
        for i, entry in enumerate(self._keys.processes):
            keys = self._attributes.read(entry, ProcessEntryKeys, path := f"processes[{i}]")
            if not PROCESS_TYPE.fullmatch(required(keys.type, f"{path}.type")):
                raise BadKeyError(f"{path}.type", 'must be up to 63 letters, digits, "-" or "_"')
            if keys.type in tables:
                raise BadKeyError(f"{path}.type", f'"{keys.type}" is described twice; keep one')
            tables[keys.type] = keys, f"{path}."
        if WEB in tables:
            replaced = set(map(folded, fields_of(ProcessKeys)))
            for key in (key for key in written if folded(key) in replaced):
                self._attributes.ignore("", key, ": move it into the web entry of processes")
        web, prefix = tables.get(WEB, (self._keys, ""))
        if self._flags.web.get("health_check_type", "http") != "http":
            web = replace(web, health_check_http_endpoint="")
        tables[WEB] = replace(web, **self._flags.web), prefix
        return {name: _process(name, keys, prefix) for name, (keys, prefix) in tables.items()}

    def _sidecars(self) -> tuple[Sidecar, ...]:
        found: dict[str, Sidecar] = {}
        for i, entry in enumerate(self._keys.sidecars):
            keys = self._attributes.read(entry, SidecarKeys, path := f"sidecars[{i}]")
            if (name := required(keys.name, f"{path}.name")) in found:
                raise BadKeyError(f"{path}.name", f'"{name[:100]}" is used twice; keep one')
            if not keys.process_types:
                raise BadKeyError(f"{path}.process_types", "is missing; write [web]")
            with blaming(f"{path}.memory"):
                found[name] = Sidecar(
                    name=name,
                    command=required(keys.command, f"{path}.command"),
                    process_types=tuple(keys.process_types),
                    memory_mb=megabytes(keys.memory) if keys.memory else 0,
                )
        return tuple(found.values())


def _name(title: str) -> str:
    """An app's name in the alphabet of guids: `My café.v2` is `My-cafe-v2`."""
    plain = "".join(c for c in unicodedata.normalize("NFKD", title) if not unicodedata.combining(c))
    name = re.sub(r"[^A-Za-z0-9_-]+", "-", plain).strip("-")
    if len(name) > MAX_NAME_LENGTH:
        raise BadKeyError("name", f"must have at most {MAX_NAME_LENGTH} characters")
    if any(c.isalnum() and not c.isascii() for c in plain):  # Such names must not all be alike.
        return f"{name[:50] or 'app'}-{guid_for('name', valid_text(title))[:6]}"
    return required(name, "name")


def _env(written: Mapping[str, object]) -> dict[str, str]:
    for name in written:
        if name == "PORT" or name.startswith("VCAP_"):
            raise BadKeyError(f"env.{name[:100]}", "is set by the platform; remove it")
        if not name or "=" in name:
            raise BadKeyError("env", f'"{name[:100]}" cannot name a variable')
    return {
        name: valid_text(value) if isinstance(value, str) else compact_json(value)
        for name, value in written.items()
        if value is not None
    }


def _process(process_type: str, keys: ProcessKeys, prefix: str) -> Process:
    with blaming(f"{prefix}memory"):
        memory_mb = megabytes(keys.memory)
    with blaming(f"{prefix}disk_quota"):
        disk_mb = megabytes(keys.disk_quota)
    with blaming(f"{prefix}log-rate-limit-per-second"):
        log_bytes_per_second = bytes_per_second(keys.log_rate_limit_per_second)
    return Process(
        type=process_type,
        command="" if keys.command in _UNSET else keys.command,
        instances=keys.instances,
        memory_mb=memory_mb,
        disk_mb=disk_mb,
        log_bytes_per_second=log_bytes_per_second,
        start_timeout_s=keys.timeout,
        health=_check(
            f"{prefix}health-check",
            keys.health_check_type or ("port" if process_type == WEB else "process"),
            keys.health_check_http_endpoint,
            keys.health_check_invocation_timeout,
            keys.health_check_interval,
        ),
        readiness=_check(
            f"{prefix}readiness-health-check",
            keys.readiness_health_check_type or "process",
            keys.readiness_health_check_http_endpoint,
            keys.readiness_health_check_invocation_timeout,
            keys.readiness_health_check_interval,
        ),
        user=keys.user,
    )


def _check(
    key: str, kind: str, endpoint: str, timeout_s: int | None, interval_s: int | None
) -> Check:
    if endpoint and kind != "http":
        raise BadKeyError(f"{key}-http-endpoint", f"needs {key.rpartition('.')[2]}-type: http")
    if endpoint and not endpoint.startswith("/"):
        raise BadKeyError(f"{key}-http-endpoint", "must be a path, such as /health")
    return Check(
        type="process" if kind == "none" else kind,
        endpoint=endpoint or "/",
        timeout_s=timeout_s or 0,
        interval_s=interval_s or 0,
    )
