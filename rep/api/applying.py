"""Applies definitions and rolls them back. Each apply that changes something is a new version."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from rep.api.changes import changes
from rep.api.records import UNFINISHED
from rep.api.replies import APIError
from rep.api.volumes import require_mountable
from rep.bbs.embedded.lrps import redefinition
from rep.cluster.core import Cluster
from rep.cluster.pinning import Pinning
from rep.cluster.versions import Entry, Key
from rep.model.api import Applied, Change
from rep.model.attaching import wants_client
from rep.model.definitions import DesiredLRP
from rep.model.dependencies import check_dependencies, depends_on
from rep.model.masking import unmasked
from rep.model.placement import stored_rules
from rep.model.records import Task, TaskState
from rep.model.versions import Pins, VersionTag
from rep.store.protocol import StoreError

_CHANGES_KEPT = 20
_NAME_LENGTH = 100
_PLAIN_NAMES = (
    (re.compile(r"rootfs|image_id"), "image"),
    (re.compile(r"action\..*\b(path|args(\[\d+\])?)"), "command"),
    (re.compile(r".*\.(cache_key|from)"), "files"),
    (re.compile(r".*\brep\.depends_on"), "depends_on"),
    (re.compile(r".*\b(rep\.release|VCAP_APPLICATION\b.*)"), "release"),
)
"""The words of a workload file, for the fields of a definition that they turn into."""


class Applying:
    """Makes a definition the newest version of its workload. Callers commit the store."""

    def __init__(self, cluster: Cluster, pinning: Pinning) -> None:
        self._cluster = cluster
        self._bbs = cluster.bbs
        self._versions = cluster.versions
        self._pinning = pinning

    async def apply(
        self, definition: Task | DesiredLRP, *, dry_run: bool = False, image_id: str = ""
    ) -> Applied:
        """Creates a workload or brings it up to date. Masked secrets stand for the present ones.

        It pins `image_id`, or else the image that its rootfs names now.
        """
        key = Key.of(definition)
        if isinstance(definition, Task):
            definition = unmasked(definition, self._bbs.tasks.get(key.guid))
        else:
            definition = unmasked(definition, self._bbs.desired.get(key.guid))
        await self.admit(definition, may_lack_dependencies=dry_run)
        found = image_id or await self._pinning.image_id(definition)
        image_id, old = found or "", self._versions.newest(key)
        if old and not found and old.definition.rootfs == definition.rootfs:
            image_id = old.tag.pins.image_id
            if image_id and found is None:  # It may have been rebuilt.
                why = "the engine has not said whether its image is new; try again"
                raise APIError(503, f'"{key.guid}" is left as it was: {why}')
        if dry_run:
            return self._compare(old, definition, Pins(image_id))
        pins = Pins(image_id, await self._pinning.copy_blobs(definition))
        async with self._pinning.keeping(image_id):
            applied = self._make_version(definition, pins)
        await self._bbs.caught_up(key.guid)
        return applied

    async def roll_back(self, key: Key, number: int | None) -> Applied:
        """Applies an earlier version again. The default is the last good one that differs."""
        entry = self._earlier_version(key, number)
        definition, pins, number = entry.definition, entry.tag.pins, entry.tag.number
        # An LRP that is rolled back waits only for what still exists.
        await self.admit(definition, may_lack_dependencies=key.kind == "lrp")
        lacks = f'version {number} of "{key.guid}" cannot run:'
        if name := self._pinning.missing_blob(definition, pins):
            raise APIError(409, f'{lacks} the blob "{name}" has been removed')
        async with self._pinning.keeping(pins.image_id) as is_there:
            if not is_there and self._pinning.needs_exact_image(definition):
                raise APIError(409, f"{lacks} its image, {pins.image_id[:19]}, has been removed")
            self._earlier_version(key, number)  # It may have been removed meanwhile.
            self._bbs.check(definition := self._at_present_size(definition))
            applied = self._make_version(definition, pins, number)
        await self._bbs.caught_up(key.guid)
        return applied

    def run_again(self, task: Task) -> None:
        """Runs a finished task once more, as the same version."""
        if wants_client(task):
            why = "needs your stdin or terminal; start it again with `rep run`"
            raise APIError(409, f"{task.task_guid} {why}")
        self.require_store()
        self._replace_task(task, self._bbs.tag(task.task_guid, is_task=True))

    async def admit(
        self, definition: Task | DesiredLRP, *, may_lack_dependencies: bool = False
    ) -> None:
        """Raises if the cluster cannot take the definition."""
        self._bbs.check(definition)
        await require_mountable(self._cluster, definition)
        if names := depends_on(definition):
            optional = names if may_lack_dependencies else ()
            wanted = {name: () for name in optional if self._dependencies_of(name) is None}
            check_dependencies(wanted | {Key.of(definition).guid: names}, self._dependencies_of)
        for name in names:
            if (task := self._bbs.tasks.get(name)) and task.completion_callback_url:
                why = "is deleted once its completion_callback_url is called, so nothing can wait"
                raise APIError(400, f'depends_on: "{name}" {why} for it')

    def remove_task(self, task: Task) -> None:
        """Removes a finished task, and its output."""
        if task.state is TaskState.COMPLETED:
            self._bbs.resolving_task(task.task_guid)
        self._bbs.delete_task(task.task_guid)
        self._cluster.output.forget(task.task_guid)

    def require_store(self) -> None:
        """Refuses new work while the store cannot be written, as when the disk is full."""
        if problem := self._cluster.store.problem:
            raise StoreError(problem)

    def _dependencies_of(self, name: str) -> Sequence[str] | None:
        definition = self._bbs.desired.get(name) or self._bbs.tasks.get(name)
        return depends_on(definition) if definition else None

    def _make_version(
        self, definition: Task | DesiredLRP, pins: Pins, rollback_of: int = 0
    ) -> Applied:
        key = Key.of(definition)
        old = self._versions.newest(key)
        applied = replace(self._compare(old, definition, pins), rollback_of=rollback_of)
        if old and applied.outcome == "unchanged":
            if pins != old.tag.pins and not rollback_of:  # It was not created by an apply.
                self._bbs.pin(key.guid, pins, is_task=key.kind == "task")
            return applied
        self.require_store()
        tag = VersionTag(
            number=applied.version,
            applied_at=self._cluster.clock(),
            rollback_of=rollback_of,
            changes=_names(applied.changes),
            pins=pins,
        )
        if isinstance(definition, Task):
            self._replace_task(definition, tag)
        elif old:
            self._bbs.redefine_lrp(definition, tag)
        else:
            self._bbs.desire_lrp(definition, tag=tag)
        if old:
            self._versions.add(old)
        return applied

    def _compare(self, old: Entry | None, new: Task | DesiredLRP, pins: Pins) -> Applied:
        """Says what applying `new` over `old` would do. A new image of the same name counts."""
        if old is None:
            return Applied("created", version=1)
        must_replace = True
        if old.lrp and isinstance(new, DesiredLRP):
            new, must_replace = redefinition(old.lrp, new)
        found = changes(old.definition, new)
        if pins.has_other_image(old.tag.pins):
            must_replace = True
            if old.definition.rootfs == new.rootfs:
                found += (Change("image_id", old.tag.pins.image_id, pins.image_id),)
        if not found and (old.task or not must_replace):
            return Applied("unchanged", version=old.tag.number)
        if (task := old.task) and task.state in UNFINISHED and not self._waits(task):
            raise APIError(
                409,
                f'task "{task.task_guid}" has another definition, and has not finished. '
                "Wait for it, or remove it",
            )
        return Applied("replaced" if must_replace else "updated", found, old.tag.number + 1)

    def _waits(self, task: Task) -> bool:
        return self._bbs.holds_task(task.task_guid)

    def _replace_task(self, task: Task, tag: VersionTag) -> None:
        guid = task.task_guid
        with self._versions.replacing(Key.of(task)):
            if self._waits(task):
                self._bbs.cancel_task(guid)
            if old := self._bbs.tasks.get(guid):
                self.remove_task(old)
            self._bbs.desire_task(task, strict=True, tag=tag)

    def _earlier_version(self, key: Key, number: int | None) -> Entry:
        newest, earlier = self._versions.newest(key), self._versions.earlier(key)
        if newest is None:
            raise APIError(404, f'"{key.guid}" has been removed')
        if (number := self._versions.standby_number(key) if number is None else number) is not None:
            for entry in (newest, *earlier):
                if entry.tag.number == number:
                    return entry
            kept = ", ".join(str(each.tag.number) for each in reversed((newest, *earlier)))
            raise APIError(404, f'"{key.guid}" has no version {number}; it has {kept}')
        for entry in earlier:
            differs = changes(self._at_present_size(entry.definition), newest.definition)
            if entry.good and (differs or entry.tag.pins.has_other_image(newest.tag.pins)):
                return entry
        why = " that ran well and differs from this one; name a version" if earlier else ""
        raise APIError(409, f'"{key.guid}" has no earlier version{why}')

    def _at_present_size(self, definition: Task | DesiredLRP) -> Task | DesiredLRP:
        """The definition with the number of instances that its LRP has now."""
        if isinstance(definition, DesiredLRP):
            present = self._bbs.desired[definition.process_guid]
            if not stored_rules(present).is_global:
                return replace(definition, instances=present.instances)
        return definition


def _names(found: Sequence[Change]) -> tuple[str, ...]:
    """Names what has changed, with none of its values."""
    names = (
        next((name for field, name in _PLAIN_NAMES if field.fullmatch(each.field)), each.field)
        for each in found
    )
    return tuple(name[:_NAME_LENGTH] for name in dict.fromkeys(names))[:_CHANGES_KEPT]
