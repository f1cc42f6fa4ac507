"""Recognises the files of Compose and of Cloud Foundry, to name the command that reads them."""

import shlex
from pathlib import Path

COMPOSE_FILES = ("compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml")
_MANIFEST_FILES = ("manifest.yml", "manifest.yaml")


def advice_on_document(document: object, path: Path | None) -> str:
    """Says what to do with a parsed file that is another tool's. Empty if it is not."""
    if not isinstance(document, dict) or "workloads" in document:
        return ""
    if "applications" in document:
        return _use_push(path)
    services = document.get("services")
    # A list of services is what a manifest binds, or a slip for `workloads`.
    if isinstance(services, dict) or "include" in document:
        return _use_import(path)
    return advice_on_name(path) if "buildpacks" in document or "buildpack" in document else ""


def advice_on_name(path: Path | None) -> str:
    """Says what to do with a file that has the name of another tool's. Empty if it has not."""
    if path and path.name in COMPOSE_FILES:
        return _use_import(path)
    return _use_push(path) if path and path.name in _MANIFEST_FILES else ""


def advice_on_long_form(key: str, value: object) -> str:
    """Says how to write a value that has one of Compose's long forms. Empty if it has not."""
    items = value if isinstance(value, list) else [value]
    if key == "volumes" and any(isinstance(item, dict) for item in items):
        return "write each as SOURCE:PATH, with no space, as in [data:/db, ./src:/app/src:ro]"
    if key == "dependson" and any(isinstance(item, dict) for item in items):
        return "write only the names, as in [db, migrate]; an LRP must be ready, and a task succeed"
    is_nested = isinstance(value, dict) and any(isinstance(each, dict) for each in value.values())
    if key == "secrets" and (is_nested or isinstance(value, list)):
        return "write each name with its file, as in {db_password: ./db_password.txt}"
    return ""


def advice_on_directory(directory: Path) -> str:
    """Says what to do in a directory that has only another tool's file. Empty if it has none."""
    for name in (*COMPOSE_FILES, *_MANIFEST_FILES):
        if (path := directory / name).exists():
            return f"{name} {advice_on_name(path)}"
    return ""


def _use_import(path: Path | None) -> str:
    file, target = (_quoted(path), _quoted(path.with_name("rep.yml"))) if path else ("FILE", "")
    return f"is a Compose file; `rep import {file} > {target or 'rep.yml'}` translates it"


def _use_push(path: Path | None) -> str:
    file = _quoted(path) if path else "FILE"
    return f"is a Cloud Foundry manifest; `rep push -f {file}` pushes it"


def _quoted(path: Path) -> str:
    return shlex.quote(str(path))
