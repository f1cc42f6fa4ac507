"""Validates a definition's actions, variables, checks and downloads, by the BBS's rules.

The guid, domain, rootfs and sizes are left to the cell, or to `desire_validation`.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Self

from rep.base.errors import RepError
from rep.model.actions import (
    Action,
    ActionList,
    AnyAction,
    DownloadAction,
    EnvironmentVariable,
    RunAction,
    TimeoutAction,
    UploadAction,
    WrapperAction,
)
from rep.model.definitions import (
    CachedDependency,
    Check,
    CheckDefinition,
    Definition,
    DesiredLRP,
    ImageLayer,
)
from rep.model.gojson import DecodeError
from rep.model.records import internal_routes

MAX_ACTION_DEPTH = 50
MAX_ANNOTATION_BYTES = 10240
MAX_PROBLEMS_SHOWN = 20


@dataclass(frozen=True, slots=True)
class Problem:
    """One thing that is wrong with a definition: the path of the field, and why."""

    path: str
    why: str
    diego: str = ""
    """What Diego says, if it has this rule too."""
    under_heading: bool = True
    """Whether Diego first names the top-level field, if that is one that has a heading."""

    def __str__(self) -> str:
        return f"Invalid field: {self.path} ({self.why})"


class InvalidDefinitionError(RepError):
    """A definition cannot be run. `key` is the setting or the field that holds it, if any."""

    def __init__(self, text: str, problems: Sequence[Problem] = (), *, key: str = "") -> None:
        super().__init__(text)
        self.problems = problems
        self.key = key

    @classmethod
    def of(cls, *problems: Problem) -> Self:
        return cls(", ".join(map(str, problems)), problems)


def validate(definition: Definition) -> None:
    """Raises an `InvalidDefinitionError` that lists the problems, if there are any."""
    if found := list(islice(problems(definition), MAX_PROBLEMS_SHOWN)):
        raise InvalidDefinitionError.of(*found)


def check_problems(definition: CheckDefinition) -> Iterator[Problem]:
    """Yields a problem for each health check that is invalid."""
    for key in ("checks", "readiness_checks"):
        for i, check in enumerate(getattr(definition, key)):
            if why := check_error(check):
                part = "check" if check.tcp_check and check.http_check else "port"
                yield Problem(f"check_definition.{key}[{i}]", why, _invalid_field(part))


def check_error(check: Check) -> str | None:
    """Returns why a health check is invalid, or None if it is valid."""
    match [kind for kind in (check.tcp_check, check.http_check) if kind]:
        case [kind]:
            return None if 1 <= kind.port <= 65535 else "its port must be from 1 to 65535"
        case _:
            return "needs exactly one of tcp_check and http_check"


def problems(definition: Definition) -> Iterator[Problem]:
    yield from _action(definition.action, "action")
    yield from _env(definition.env or (), "env")
    if len(definition.annotation.encode()) > MAX_ANNOTATION_BYTES:
        yield Problem(
            "annotation", f"over {MAX_ANNOTATION_BYTES} bytes", _invalid_field("annotation")
        )
    if definition.log_rate_limit and definition.log_rate_limit.bytes_per_second < -1:
        yield Problem("log_rate_limit", "must be -1 or more", _invalid_field("log_rate_limit"))
    yield from _both_or_neither(definition, "", "image_username", "image_password")
    for i, dependency in enumerate(definition.cached_dependencies):
        yield from _required(dependency, f"cached_dependencies[{i}].", "from_", "to")
        yield from _checksum(dependency, f"cached_dependencies[{i}].")
    for i, layer in enumerate(definition.image_layers):
        yield from _layer(layer, f"image_layers[{i}].")
    if any(layer.layer_type == "EXCLUSIVE" for layer in definition.image_layers):
        yield from _required(definition, "", "legacy_download_user")
    for name, tag in definition.metric_tags.items():
        if bool(tag.static) == bool(tag.dynamic):
            why = "needs exactly one of static and dynamic"
            yield Problem(
                f"metric_tags.{name}",
                why,
                f"{_invalid_field('static')}, {_invalid_field('dynamic')}",
            )
    if isinstance(definition, DesiredLRP):
        yield from _lrp(definition)


def _lrp(desired: DesiredLRP) -> Iterator[Problem]:
    if desired.setup is not None:
        yield from _action(desired.setup, "setup")
    if desired.monitor is not None:
        yield from _action(desired.monitor, "monitor")
    for i, sidecar in enumerate(desired.sidecars):
        yield from _action(sidecar.action, f"sidecars[{i}].action")
    if desired.check_definition:
        yield from check_problems(desired.check_definition)
    if desired.start_timeout_ms < 0:
        yield Problem("start_timeout_ms", "must not be negative")
    if not all(1 <= port <= 65535 for port in desired.ports):
        yield Problem("ports", "must be from 1 to 65535")
    try:
        internal_routes(desired)
    except DecodeError as error:
        yield Problem("routes.internal-router", str(error))


def _action(action: Action | None, path: str, depth: int = 1) -> Iterator[Problem]:
    members = action.members() if action else {}
    if depth > MAX_ACTION_DEPTH:
        yield Problem(path.partition(".")[0], f"nested more than {MAX_ACTION_DEPTH} actions deep")
    elif not members:
        why = "invalid action type: needs one key such as run, download or serial"
        if action is not None:
            yield Problem(path, why, _invalid_field("inner-action"))
        elif depth > 1:
            yield Problem(path, why, _invalid_field("action"))
        else:
            yield Problem(path, why, "invalid action type", under_heading=False)
    elif len(members) > 1:
        yield Problem(path, f"holds {' and '.join(members)}: put them in a serial or a parallel")
    else:
        ((key, member),) = members.items()
        yield from _member(member, f"{path}.{key}.", depth)


def _member(action: AnyAction, prefix: str, depth: int) -> Iterator[Problem]:
    if isinstance(action, RunAction):
        yield from _run(action, prefix)
        return
    if isinstance(action, DownloadAction | UploadAction):
        yield from _required(action, prefix, "from_", "to", "user")
    if isinstance(action, DownloadAction):
        yield from _checksum(action, prefix)
    if isinstance(action, TimeoutAction) and action.timeout_ms <= 0:
        yield Problem(f"{prefix}timeout_ms", "must be positive", _invalid_field("timeout_ms"))
    if isinstance(action, WrapperAction):
        yield from _action(action.action, f"{prefix}action", depth + 1)
    if isinstance(action, ActionList):
        yield from _required(action, prefix, "actions")
        for i, child in enumerate(action.actions):
            yield from _action(child, f"{prefix}actions[{i}]", depth + 1)


def _run(run: RunAction, prefix: str) -> Iterator[Problem]:
    yield from _required(run, prefix, "path", "user")
    yield from _env(run.env, f"{prefix}env")
    if any("\0" in arg for arg in run.args):
        yield Problem(f"{prefix}args", "must not hold NUL")
    if run.resource_limits and (run.resource_limits.nofile or 0) < 0:
        yield Problem(f"{prefix}resource_limits.nofile", "must not be negative")


def _env(variables: Iterable[EnvironmentVariable], path: str) -> Iterator[Problem]:
    for i, variable in enumerate(variables):
        if not variable.name or "=" in variable.name or "\0" in variable.name:
            blank = "" if variable.name or path != "env" else "invalid field: name cannot be blank"
            yield Problem(f"{path}[{i}].name", 'must be set, and hold neither "=" nor NUL', blank)
        if "\0" in variable.value:
            yield Problem(f"{path}[{i}].value", "must not hold NUL")


def _layer(layer: ImageLayer, prefix: str) -> Iterator[Problem]:
    yield from _required(layer, prefix, "url", "destination_path", "layer_type", "media_type")
    yield from _both_or_neither(layer, prefix, "digest_algorithm", "digest_value")
    if layer.layer_type == "EXCLUSIVE":
        yield from _required(layer, prefix, "digest_value")


def _checksum(source: DownloadAction | CachedDependency, prefix: str) -> Iterator[Problem]:
    for problem in _both_or_neither(source, prefix, "checksum_algorithm", "checksum_value"):
        name = problem.path.removeprefix(prefix).replace("_", " ")  # As Diego spells these two.
        yield replace(problem, diego=_invalid_field(name))
    if source.checksum_algorithm.lower() not in ("", "md5", "sha1", "sha256"):
        why = "must be md5, sha1 or sha256"
        yield Problem(f"{prefix}checksum_algorithm", why, _invalid_field("invalid algorithm"))


def _required(value: object, prefix: str, *attributes: str) -> Iterator[Problem]:
    for attribute in attributes:
        if not getattr(value, attribute):
            name = attribute.rstrip("_")
            yield Problem(prefix + name, "required", _invalid_field(name))


def _both_or_neither(value: object, prefix: str, first: str, second: str) -> Iterator[Problem]:
    for present, absent in ((first, second), (second, first)):
        if getattr(value, present) and not getattr(value, absent):
            yield Problem(prefix + absent, f"required with {present}", _invalid_field(absent))


def _invalid_field(name: str) -> str:
    return f"Invalid field: {name}"
