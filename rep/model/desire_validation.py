"""Validates a task or an LRP that a client submits ("desires"), as the BBS does."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, groupby, islice

from rep.model import gojson
from rep.model.attachments import egress_rules, volume_mounts
from rep.model.definitions import RECREATE, ROLLING, DesiredLRP
from rep.model.egress import egress_problems
from rep.model.guids import GUID_RULE, is_guid
from rep.model.mounted_files import file_problems
from rep.model.records import Task
from rep.model.validation import MAX_PROBLEMS_SHOWN, InvalidDefinitionError, Problem, problems
from rep.model.volumes import ONE_WRITER, own_mounts, target_of, why_invalid, writes_alone

MAX_INSTANCES = 250_000
MAX_ROUTES_BYTES = 128 * 1024
MAX_FILES_BYTES = 2**20

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:[^\x00-\x1f\x7f]*")
_TASK_ORDER = """task_guid domain rootfs action memory_mb disk_mb log_rate_limit max_pids annotation
    egress_rules image_username image_password cached_dependencies image_layers"""
_LRP_ORDER = """volume_mounted_files domain rootfs instances memory_mb disk_mb annotation max_pids
    routes metric_tags process_guid setup action monitor env egress_rules cached_dependencies
    image_layers legacy_download_user sidecars volume_mounts image_username image_password
    check_definition"""

# Diego names some parts before it lists what is wrong inside them.
_HEADINGS = {
    **{name: name for name in ("setup", "action", "monitor", "metric_tags", "check_definition")},
    "cached_dependencies": "cached_dependency",
    "image_layers": "image_layer",
    "egress_rules": "egress_rules",
    "sidecars": "sidecars, Invalid field: action",
}


def validate_desire(work: Task | DesiredLRP) -> None:
    """Raises `InvalidDefinitionError` if it breaks the rules here, or those of `validation`."""
    if found := list(islice(chain(_problems(work), problems(work)), MAX_PROBLEMS_SHOWN)):
        order = (_TASK_ORDER if isinstance(work, Task) else _LRP_ORDER).split()
        rank = {name: i for i, name in enumerate(order)}
        found.sort(key=lambda problem: rank.get(_top_field(problem), len(rank)))
        raise InvalidDefinitionError.of(*found)


def in_diegos_words(error: InvalidDefinitionError) -> str:
    """What the BBS says of the same problems. It names the fields, but seldom says why."""
    return ", ".join(_messages(error.problems)) or str(error)


def _messages(found: Sequence[Problem]) -> Iterator[str]:
    for _, within in groupby(found, _top_item):
        first, *others = within
        if _top_field(first) in _HEADINGS and first.diego and first.under_heading:
            yield f"Invalid field: {_HEADINGS[_top_field(first)]}"
        yield from (problem.diego or str(problem) for problem in (first, *others))


def _top_item(problem: Problem) -> str:
    """The first part of the problem's path, such as `sidecars[0]`."""
    return problem.path.partition(".")[0]


def _top_field(problem: Problem) -> str:
    """The top-level field that the problem is in, such as `sidecars`."""
    return _top_item(problem).partition("[")[0]


def _problems(work: Task | DesiredLRP) -> Iterator[Problem]:
    guid = "task_guid" if isinstance(work, Task) else "process_guid"
    if not is_guid(getattr(work, guid)):
        yield _invalid(guid, f"must be {GUID_RULE}")
    if not work.domain:
        yield _invalid("domain", "required")
    if not _URL.fullmatch(work.rootfs):
        yield _invalid("rootfs", "must be a URL, such as preloaded:STACK or docker:///IMAGE")
    for size in ("memory_mb", "disk_mb", "max_pids"):
        if getattr(work, size) < 0:
            yield _invalid(size, "must not be negative")
    for i, rule in enumerate(egress_rules(work)):
        yield from egress_problems(rule, f"egress_rules[{i}]")
    yield from file_problems(work.volume_mounted_files)
    yield from _own_mount_problems(work)
    if isinstance(work, DesiredLRP):
        yield from _lrp_problems(work)
        yield from _volume_problems(work)


def _lrp_problems(lrp: DesiredLRP) -> Iterator[Problem]:
    if lrp.instances < 0:
        yield _invalid("instances", "must not be negative")
    if lrp.instances > 1 and writes_alone(lrp):
        yield Problem("instances", ONE_WRITER)
    if lrp.instances > MAX_INSTANCES:
        yield Problem("instances", f"at most {MAX_INSTANCES}")
    if sum(len(gojson.encode(route)) for route in lrp.routes.values()) > MAX_ROUTES_BYTES:
        yield _invalid("routes", f"over {MAX_ROUTES_BYTES} bytes of JSON")
    if lrp.update_strategy not in (ROLLING, RECREATE):
        yield Problem("update_strategy", "must be 0 for rolling, or 1 for recreate")
    source = lrp.metric_tags.get("source_id")
    if not lrp.metric_tags:
        yield _invalid("metric_tags", 'needs a tag, such as {"source_id": {"static": "web"}}')
    elif lrp.metrics_guid not in ("", source and source.static):
        differs = "Invalid field: source_id should match metrics_guid"
        yield Problem("metric_tags.source_id", "its static value must match metrics_guid", differs)


def _own_mount_problems(work: Task | DesiredLRP) -> Iterator[Problem]:
    """The problems of its named volumes and host paths."""
    targets = set()
    for mount in own_mounts(work):
        if why := why_invalid(mount):
            yield Problem("volume_mounts", why)
        elif (target := target_of(mount)) in targets:
            yield Problem("volume_mounts", f"two volumes are mounted at {target[:300]}")
        targets.add(target_of(mount))


def _volume_problems(lrp: DesiredLRP) -> Iterator[Problem]:
    if sum(len(file.content.encode()) for file in lrp.volume_mounted_files) > MAX_FILES_BYTES:
        why = f"over {MAX_FILES_BYTES} bytes of content"
        yield Problem("volume_mounted_files", why, "Invalid field: volumeMountedFiles")
    for i, mount in enumerate(volume_mounts(lrp)):
        wrong = {}
        if not mount.driver:
            wrong["driver"] = "required"
        if mount.mode not in ("r", "rw"):
            wrong["mode"] = "must be r or rw"
        if mount.shared and not mount.shared.volume_id:
            wrong["shared.volume_id"] = "required"
        if mount.dedicated and not mount.dedicated.mounter_id:
            wrong["dedicated.mounter_id"] = "required"
        for key, why in wrong.items():
            name = key.rpartition(".")[2].replace("_", " ")
            yield Problem(f"volume_mounts[{i}].{key}", why, f"invalid volume_mount {name}")


def _invalid(name: str, why: str) -> Problem:
    return Problem(name, why, f"Invalid field: {name}", under_heading=False)
