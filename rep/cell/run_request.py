"""Turns the BBS's definitions into the executor's run requests."""

from dataclasses import replace

from rep.executor.container import RunRequest
from rep.model.actions import Action, DownloadAction, ParallelAction, SerialAction
from rep.model.auction import LRPItem
from rep.model.definitions import CachedDependency, Definition, DesiredLRP, ImageLayer
from rep.model.records import Task

_UNSUPPORTED = (
    "check_definition",
    "completion_callback_url",
    "egress_rules",
    "trusted_system_certificates_path",
)


def for_task(task: Task) -> RunRequest:
    return replace(_common(task, setup=None), result_file=task.result_file)


def for_lrp(desired: DesiredLRP, item: LRPItem) -> RunRequest:
    request = _common(desired, setup=desired.setup)
    identity = {"INSTANCE_GUID": item.instance_guid, "INSTANCE_INDEX": str(item.index)}
    identity |= {f"CF_{name}": value for name, value in identity.items()}
    return replace(
        request,
        long_running=True,
        env={**identity, **request.env},
        monitor=desired.monitor,
        sidecars=tuple(sidecar.action for sidecar in desired.sidecars if sidecar.action),
        start_timeout_s=desired.start_timeout_ms / 1000,
        ports=tuple(dict.fromkeys(desired.ports)),
        cpu_weight=max(1, desired.cpu_weight),
    )


def metric_tags(desired: DesiredLRP, item: LRPItem) -> dict[str, str]:
    dynamic = {"INDEX": str(item.index), "INSTANCE_GUID": item.instance_guid}
    return {name: dynamic.get(tag.dynamic, tag.static) for name, tag in desired.metric_tags.items()}


def unsupported(definition: Definition) -> tuple[str, ...]:
    """The keys that ask for something which the cell does not do, and can run without."""
    keys = [key for key in _UNSUPPORTED if getattr(definition, key, None)]
    if any((definition.certificate_properties or {}).values()):
        keys.append("certificate_properties")
    if definition.log_rate_limit and definition.log_rate_limit.bytes_per_second != -1:
        keys.append("log_rate_limit")
    return tuple(keys)


def _common(definition: Definition, *, setup: Action | None) -> RunRequest:
    layers = definition.image_layers
    shared = tuple(_dependency(layer) for layer in layers if layer.layer_type == "SHARED")
    exclusive = tuple(
        _download(_dependency(layer), definition.legacy_download_user)
        for layer in layers
        if layer.layer_type == "EXCLUSIVE"
    )
    if exclusive:
        downloads = Action(parallel=ParallelAction(actions=exclusive))
        setup = Action(serial=SerialAction(actions=(downloads, setup))) if setup else downloads
    return RunRequest(
        rootfs=definition.rootfs,
        action=definition.action or Action(),
        setup=setup,
        env={variable.name: variable.value for variable in definition.env or ()},
        cached_dependencies=shared + definition.cached_dependencies,
        has_volume_mounts=bool(definition.volume_mounts),
        cpu_weight=definition.cpu_weight,
        privileged=definition.privileged,
        image_username=definition.image_username,
        image_password=definition.image_password,
        log_source=definition.log_source or "LOG",
        metrics_guid=definition.metrics_guid,
        unsupported=unsupported(definition),
    )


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


def _download(layer: CachedDependency, user: str) -> Action:
    return Action(
        download=DownloadAction(
            artifact=layer.name,
            from_=layer.from_,
            to=layer.to,
            cache_key=layer.cache_key,
            user=user,
            checksum_algorithm=layer.checksum_algorithm,
            checksum_value=layer.checksum_value,
        )
    )
