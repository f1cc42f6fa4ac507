"""What marks a task or an LRP as part of an app of `rep push`, and what follows from that."""

import json
from collections.abc import Mapping
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from rep.model.actions import Action, EnvironmentVariable, File
from rep.model.definitions import Definition, DesiredLRP

APP_PROPERTY = "rep.app"
"""In `network.properties`: the app's name, which is also the guid of its `web` LRP."""
RELEASE_PROPERTY = "rep.release"
"""Beside it, in an LRP: the blob that describes the push which the LRP is from."""
LIFECYCLE_DIR = "/tmp/rep-lifecycle"
"""Not Cloud Foundry's /tmp/lifecycle, whose launcher takes other arguments."""
LAUNCHER = f"{LIFECYCLE_DIR}/launcher"
"""Runs its arguments as a command in a droplet, after the droplet's profile scripts."""

_SECRET_VARIABLES = ".env/"


class Release(Struct, frozen=True, kw_only=True):
    """All that one push makes of an app, kept as a blob that its `web` LRP names.

    So that one LRP's history is the app's. It has no secret: the others get theirs from `web`.
    """

    others: tuple[DesiredLRP, ...] = ()
    """The LRPs of the process types other than `web`."""
    counted: tuple[str, ...] = ()
    """The guids of those whose instances the manifest gives. The rest keep what they have."""


def other_processes(lrps: Mapping[str, DesiredLRP], app: str) -> list[str]:
    """The guids of an app's LRPs other than `web`."""
    return [guid for guid, lrp in lrps.items() if guid != app and app_of(lrp) == app]


def cache_prefix(app: str) -> str:
    """An app has a buildpack cache for each stack. Its blob's name is this and the stack's."""
    return f"buildpack-cache.{app}."


def app_of(definition: Definition) -> str:
    """The name of the app that a definition belongs to, or ""."""
    return definition.network.properties.get(APP_PROPERTY, "") if definition.network else ""


def release_of(definition: Definition) -> str:
    return definition.network.properties.get(RELEASE_PROPERTY, "") if definition.network else ""


def secret_variable(name: str, value: str) -> File:
    """A variable of an app's, in the form of a file, so that it is masked wherever files are."""
    return File(_SECRET_VARIABLES + name, value)


def split_secrets(definition: Definition) -> tuple[dict[str, str], tuple[File, ...]]:
    """Splits a definition's files into an app's secret variables, and the files to mount."""
    files = definition.volume_mounted_files
    if not app_of(definition):
        return {}, files
    variables = {
        file.path.removeprefix(_SECRET_VARIABLES): file.content
        for file in files
        if file.path.startswith(_SECRET_VARIABLES)
    }
    return variables, tuple(file for file in files if not file.path.startswith(_SECRET_VARIABLES))


def for_instance(action: Action, *, guid: str, index: int) -> Action:
    """Adds an instance's identity to `VCAP_APPLICATION`, for an app's command and its sidecars.

    Cloud Foundry's launcher does that, but a Docker app has no launcher here.
    """
    if action.codependent:
        actions = (for_instance(a, guid=guid, index=index) for a in action.codependent.actions)
        return replace(action, codependent=replace(action.codependent, actions=tuple(actions)))
    if not action.run:
        return action
    env = tuple(_identified(each, guid, index) for each in action.run.env)
    return replace(action, run=replace(action.run, env=env))


def _identified(variable: EnvironmentVariable, guid: str, index: int) -> EnvironmentVariable:
    if variable.name == "VCAP_APPLICATION":
        with suppress(ValueError, TypeError, RecursionError):
            fields = json.loads(variable.value) | {"instance_id": guid, "instance_index": index}
            return replace(variable, value=compact_json(fields))
    return variable


def compact_json(value: object) -> str:
    """JSON as Cloud Foundry puts it in a variable."""
    return json.dumps(value, separators=(",", ":"), sort_keys=True, ensure_ascii=False)
