"""Translates a service's `volumes`, `configs` and `secrets`."""

import os
import posixpath
import re
from collections import Counter
from pathlib import Path

from rep.workloads.compose.notes import Notes
from rep.workloads.compose.reading import Project
from rep.workloads.transfers import Table

_SECRETS_DIR = "/run/secrets"


def portable(path: str, project: Project) -> str:
    """Writes a path from the project's directory, or else from the home, if it is in one."""
    if not path.startswith(("/", "~")):
        path = posixpath.normpath(path)
        return path if path.partition("/")[0] in (".", "..") else f"./{path}"
    for base, prefix in ((project.directory, "."), (Path.home(), "~")):
        if base != Path("/") and Path(path).is_relative_to(base):
            return f"{prefix}/{Path(path).relative_to(base)}".removesuffix("/.")
    return path


def replicas(service: Table) -> int:
    deploy: Table = service.get("deploy") or {}
    return int(deploy["replicas"] if "replicas" in deploy else service.get("scale", 1))


class Mounts:
    """Translates the mounts of one project's services."""

    def __init__(self, project: Project, notes: Notes) -> None:
        self._project = project
        self._notes = notes
        self._writers: Counter[str] = Counter()
        for name, service in project.resolved["services"].items():
            for mount in service.get("volumes", ()):
                if mount["type"] == "volume" and not mount.get("read_only"):
                    self._writers[self._volume_name(name, mount)] += max(replicas(service), 1)

    def take(self, name: str, service: Table) -> tuple[list[str], dict[str, str]]:
        """Takes the mounts out of a service, and returns its `volumes` and its `secrets`."""
        volumes = [self._mount(name, dict(each)) for each in service.pop("volumes", ())]
        secrets = {}
        for kind, directory in (("configs", "/"), ("secrets", _SECRETS_DIR)):
            for use in map(dict, service.pop(kind, ())):
                source = use.pop("source")
                key = f"{name}.{kind}.{source}"
                target = posixpath.join(directory, use.pop("target", "") or source)
                self._notes.add_rest(key, use)
                if not (file := self._project.resolved[kind][source].get("file")):
                    self._notes.add(key, "left out; it must come from a file")
                elif posixpath.dirname(target) == _SECRETS_DIR:
                    secrets[posixpath.basename(target)] = portable(file, self._project)
                else:
                    volumes.append(self._host_path(key, file, f"{target}:ro"))
        return list(filter(None, volumes)), secrets

    def _mount(self, name: str, mount: Table) -> str:
        kind, target = mount["type"], mount["target"]
        key, read_only = f"{name}.volumes[{target}]", mount.get("read_only")
        if kind not in ("bind", "volume") or ":" in target + mount.get("source", ""):
            why = (
                f"rep has no {kind} mounts" if kind not in ("bind", "volume") else "it has a colon"
            )
            self._notes.add(key, f"left out; {why}")
            return ""
        self._notes.add_rest(key, {**(mount.get(kind) or {}), "create_host_path": None})
        if kind == "bind":
            return self._host_path(key, mount["source"], f"{target}:ro" if read_only else target)
        volume = self._volume_name(name, mount)
        if source := mount.get("source"):
            self._notes.add(f"volumes.{source}", "a new volume, without the data of Compose's")
            declared = self._project.resolved["volumes"][source]
            self._notes.add_rest(f"volumes.{source}", {**declared, "name": None})
        else:
            self._notes.add(key, "was anonymous, and is a named volume now")
        option = ":ro" if read_only else ":shared" if self._writers[volume] > 1 else ""
        return f"{volume}:{target}{option}"

    def _host_path(self, key: str, source: str, rest: str) -> str:
        path = portable(source, self._project)
        self._notes.add(key, "a host path, which needs `rep up --allow-host-path DIR`")
        if not (self._project.directory / os.path.expanduser(path)).exists():  # noqa: PTH111
            self._notes.add(key, "its host path is not there, and rep does not create it")
        return f"{path}:{rest}"

    def _volume_name(self, service: str, mount: Table) -> str:
        """As in Compose, it starts with the project's name: a volume outlives its workloads."""
        if source := mount.get("source"):
            name = self._project.resolved["volumes"][source]["name"]
        else:
            name = f"{self._project.resolved['name']}_{service}{mount['target']}"
        return re.sub(r"[^A-Za-z0-9_.-]+", "-", name)[-100:].lstrip("_.-")
