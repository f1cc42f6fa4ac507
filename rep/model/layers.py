"""Turns a definition's layers into the cached dependencies and downloads that give their files."""

from collections.abc import Iterator
from typing import TypeVar
from urllib.parse import parse_qs, urlsplit

from msgspec.structs import replace

from rep.model.actions import (
    Action,
    ActionList,
    DownloadAction,
    ParallelAction,
    SerialAction,
    WrapperAction,
)
from rep.model.definitions import CachedDependency, Definition, DesiredLRP, ImageLayer
from rep.model.records import Task
from rep.model.validation import InvalidDefinitionError

D = TypeVar("D", Task, DesiredLRP)

_LAYERED = "preloaded+layer:"
_LAYER_KEYS = ("layer", "layer_path", "layer_digest")


def dependencies(definition: Definition) -> tuple[CachedDependency, ...]:
    """All that the container mounts from the cache: its shared layers, and then the rest."""
    shared = (layer for layer in definition.image_layers if layer.layer_type == "SHARED")
    return (*map(_dependency, shared), *definition.cached_dependencies)


def after_exclusive_layers(definition: Definition, action: Action | None) -> Action | None:
    """An action that downloads the container's own layers, and then does `action`."""
    exclusive = tuple(
        _download(layer, definition.legacy_download_user)
        for layer in definition.image_layers
        if layer.layer_type == "EXCLUSIVE"
    )
    if not exclusive:
        return action
    return _then(Action(parallel=ParallelAction(actions=exclusive)), action)


def after_rootfs_layer(definition: Definition, action: Action | None) -> Action | None:
    """An action that downloads the layer of a `preloaded+layer` rootfs, and then does `action`.

    Raises `InvalidDefinitionError` if the rootfs names only a part of its layer.
    """
    if not definition.rootfs.startswith(_LAYERED):
        return action
    if not (query := parse_qs(urlsplit(f"?{definition.rootfs.partition('?')[2]}").query)):
        return action
    for key in _LAYER_KEYS:
        if key not in query:
            raise InvalidDefinitionError(f"rootfs: no query parameter '{key}' found in URL")
    url, path, digest = (query[key][0] for key in _LAYER_KEYS)
    layer = ImageLayer(
        url=url, destination_path=path, digest_algorithm="SHA256", digest_value=digest
    )
    # The rootfs names no owner for the files, so they go to whoever will use them.
    user = definition.legacy_download_user or next(_users(definition.action), "root")
    return _then(_download(layer, user), action)


def without_layers(definition: D) -> D:
    """The same work for a client that predates `image_layers`, as the BBS's `.r2` routes give."""
    if not definition.image_layers:
        return definition
    first = "setup" if isinstance(definition, DesiredLRP) else "action"
    downloads = {first: after_exclusive_layers(definition, getattr(definition, first))}
    return replace(
        definition, image_layers=(), cached_dependencies=dependencies(definition), **downloads
    )


def _then(first: Action, second: Action | None) -> Action:
    return Action(serial=SerialAction(actions=(first, second))) if second else first


def _users(action: Action | None) -> Iterator[str]:
    """The user of each step of an action, in order."""
    for member in action.members().values() if action else ():
        if isinstance(member, ActionList):
            for inner in member.actions:
                yield from _users(inner)
        elif isinstance(member, WrapperAction):
            yield from _users(member.action)
        else:
            yield member.user


def _dependency(layer: ImageLayer) -> CachedDependency:
    algorithm = layer.digest_algorithm.lower()
    return CachedDependency(
        name=layer.name,
        from_=layer.url,
        to=layer.destination_path,
        cache_key=f"{algorithm}:{layer.digest_value}" if algorithm else layer.url,
        checksum_algorithm=algorithm,
        checksum_value=layer.digest_value,
    )


def _download(layer: ImageLayer, user: str) -> Action:
    source = _dependency(layer)
    return Action(
        download=DownloadAction(
            artifact=source.name,
            from_=source.from_,
            to=source.to,
            cache_key=source.cache_key,
            user=user,
            checksum_algorithm=source.checksum_algorithm,
            checksum_value=source.checksum_value,
        )
    )
