"""Binds services from a file of credentials, as `VCAP_SERVICES` and `DATABASE_URL`."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from rep.base.errors import did_you_mean
from rep.model.actions import File
from rep.model.apps import compact_json, secret_variable
from rep.model.gojson import valid_text
from rep.workloads.errors import WorkloadError
from rep.workloads.push.app import App, Binding, guid_for
from rep.workloads.push.secret_files import read_secret_file

DEFAULT_FILE = "services.yml"
MAX_FILE_BYTES = 2**20
MAX_VARIABLE_BYTES = 120 * 2**10
"""Linux takes no variable of 128 KiB."""

Service = dict[str, Any]

_EXAMPLE = '"db: {uri: postgres://user:password@host/name}"'
_DATABASE_SCHEMES = {
    "mysql": "mysql2",
    "mysql2": "mysql2",
    "postgres": "postgres",
    "postgresql": "postgres",
}


class Services:
    """The services in a file, by name. No error quotes the file, since it holds secrets."""

    def __init__(self, path: Path | None, *, must_exist: bool) -> None:
        self._path = path
        self._exists = must_exist or (path is not None and path.exists())
        self._services = dict(_services(_read(path), path)) if path and self._exists else {}

    def secrets_of(self, app: App) -> tuple[File, ...]:
        """The variables that give an app its services."""
        bindings = [self._bound(app, binding) for binding in app.services]
        by_label: dict[str, list[Service]] = {}
        for each in bindings:
            by_label.setdefault(str(each["label"]), []).append(each)
        text = valid_text(compact_json(by_label))
        if len(text.encode()) > MAX_VARIABLE_BYTES:
            limit = f"the limit of {MAX_VARIABLE_BYTES // 2**10} KiB"
            raise WorkloadError(f"{self._path}: the services of {app.name} are over {limit}")
        variables = {"VCAP_SERVICES": text}
        if url := next(filter(None, map(_database_url, bindings)), ""):
            variables["DATABASE_URL"] = url
        return tuple(secret_variable(name, value) for name, value in variables.items())

    def _bound(self, app: App, binding: Binding) -> Service:
        if (service := self._services.get(binding.name)) is None:
            start = f'{app.origin}: services: "{binding.name[:100]}" has no credentials'
            if not self._exists:
                remedy = f"write {self._path}, as in {_EXAMPLE}, or name a file with --services"
                raise WorkloadError(f"{start}; {remedy}")
            hint = did_you_mean(binding.name, self._services)
            raise WorkloadError(f"{start} in {self._path}{hint}")
        return {
            "tags": [],
            "instance_guid": guid_for("service", binding.name),
            "binding_guid": guid_for("binding", app.name, binding.name),
            "syslog_drain_url": None,
            "volume_mounts": [],
            **service,
            "label": service.get("label") or "user-provided",
            "name": binding.binding_name or binding.name,
            "instance_name": binding.name,
            "binding_name": binding.binding_name or None,
        }


def _read(path: Path) -> dict[str, Any]:
    documents = read_secret_file(path, limit_bytes=MAX_FILE_BYTES)
    if len(documents) > 1 or not all(isinstance(each, dict) for each in documents):
        raise WorkloadError(f"{path}: must map names to credentials, as in {_EXAMPLE}")
    document: dict[str, Any] = msgspec.to_builtins(documents[0]) if documents else {}
    inner = document.get("VCAP_SERVICES")
    return inner if isinstance(inner, dict) else document


def _services(document: Mapping[str, Any], path: Path) -> Iterator[tuple[str, Service]]:
    """Yields each service, from a table by name or from a list by label as in `VCAP_SERVICES`."""
    for key, value in document.items():
        where = f"{path}: {key[:100]}"
        if not isinstance(value, list):
            is_whole = isinstance(value, dict) and "credentials" in value
            yield key, _checked(value if is_whole else {"credentials": value}, where)
            continue
        for each in value:
            if not isinstance(each, dict) or not (each.get("instance_name") or each.get("name")):
                raise WorkloadError(f"{where}: each service in a list needs a name")
            name = str(each.get("instance_name") or each["name"])
            yield name, _checked({"label": key, "credentials": {}, **each}, where)


def _checked(service: Service, where: str) -> Service:
    credentials, tags = service["credentials"] or {}, service.get("tags") or []
    if not isinstance(credentials, dict):
        raise WorkloadError(f"{where}: the credentials must be a table, as in {_EXAMPLE}")
    if service.get("route_service_url") or service.get("volume_mounts"):
        raise WorkloadError(f"{where}: route services and volume services are not supported")
    return service | {
        "credentials": credentials,
        "tags": tags if isinstance(tags, list) else [tags],
    }


def _database_url(service: Service) -> str:
    scheme, colon, rest = str(service["credentials"].get("uri", "")).partition(":")
    known = _DATABASE_SCHEMES.get(scheme.lower())
    return f"{known}:{rest}" if known and colon else ""
