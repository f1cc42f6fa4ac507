"""Hides a definition's secrets: its image's password, its files, and its volumes' options."""

from collections.abc import Callable
from typing import Any, TypeVar

from msgspec.structs import replace

from rep.model.actions import Action, ActionList, AnyAction, File, RunAction, WrapperAction
from rep.model.definitions import DesiredLRP, Opaque
from rep.model.records import Task
from rep.model.volumes import HOST, NAMED

D = TypeVar("D", bound=Task | DesiredLRP)

REDACTED = "*REDACTED*"

_Change = Callable[[File], File]


def masked(definition: D) -> D:
    """Returns the definition with its secrets hidden."""
    if definition.image_password:
        definition = replace(definition, image_password=REDACTED)
    return with_masked_files(_change_mount_configs(definition, lambda _, config: REDACTED))


def with_masked_files(definition: D) -> D:
    return _change_files(definition, lambda file: File(file.path, file.content and REDACTED))


def unmasked(definition: D, old: Task | DesiredLRP | None) -> D:
    """Puts the secrets of `old` back, so that a masked definition can be sent again."""
    if old is None:
        return definition
    if definition.image_password == REDACTED:
        definition = replace(definition, image_password=old.image_password)
    configs: dict[str, str] = {}
    _change_mount_configs(old, configs.setdefault)
    definition = _change_mount_configs(
        definition, lambda key, config: configs.get(key, config) if config == REDACTED else config
    )
    known: dict[str, File] = {}
    _change_files(old, lambda file: known.setdefault(file.path, file))
    known |= {file.path: file for file in old.volume_mounted_files}
    return _change_files(
        definition, lambda file: known.get(file.path, file) if file.content == REDACTED else file
    )


def _change_mount_configs(definition: D, change: Callable[[str, str], str]) -> D:
    """Changes the options of each volume of an outside driver, given a key for that volume."""

    def changed(mount: Opaque) -> Opaque:
        driver, shared = mount.get("driver"), mount.get("shared")
        if driver in (HOST, NAMED) or not (isinstance(shared, dict) and shared.get("mount_config")):
            return mount
        config = change(f"{driver} {shared.get('volume_id')}", shared["mount_config"])
        return mount | {"shared": shared | {"mount_config": config}}

    if not definition.volume_mounts:
        return definition
    return replace(definition, volume_mounts=tuple(map(changed, definition.volume_mounts)))


def _change_files(definition: D, change: _Change) -> D:
    """Applies `change` to the definition's files, and to those of its run actions."""
    fields: dict[str, Any] = {
        "volume_mounted_files": tuple(map(change, definition.volume_mounted_files)),
        "action": _in_action(definition.action, change),
    }
    if isinstance(definition, DesiredLRP):
        fields["setup"] = _in_action(definition.setup, change)
        fields["monitor"] = _in_action(definition.monitor, change)
        fields["sidecars"] = tuple(
            replace(each, action=_in_action(each.action, change)) for each in definition.sidecars
        )
    return replace(definition, **fields)


def _in_action(action: Action | None, change: _Change) -> Action | None:
    if action is None:
        return None
    members = ((name, getattr(action, name)) for name in action.__struct_fields__)
    return replace(action, **{name: _in_member(each, change) for name, each in members if each})


def _in_member(member: AnyAction, change: _Change) -> AnyAction:
    if isinstance(member, RunAction) and member.volume_mounted_files:
        return replace(member, volume_mounted_files=tuple(map(change, member.volume_mounted_files)))
    if isinstance(member, ActionList):
        return replace(member, actions=tuple(_in_action(each, change) for each in member.actions))
    if isinstance(member, WrapperAction):
        return replace(member, action=_in_action(member.action, change))
    return member
