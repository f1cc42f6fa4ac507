"""Turns the BBS's definitions into the executor's run requests."""

import dataclasses
from contextlib import suppress
from itertools import filterfalse
from typing import Any

from rep.backends.protocol import FixedPort
from rep.base.memo import once_per_object
from rep.executor.container import RunRequest
from rep.executor.log_rate import UNLIMITED
from rep.model import layers
from rep.model.actions import Action
from rep.model.apps import app_of, for_instance, split_secrets
from rep.model.attaching import wants_client
from rep.model.attachments import certificate_properties, egress_rules, volume_mounts
from rep.model.auction import LRPItem
from rep.model.definitions import CheckDefinition, Definition, DesiredLRP
from rep.model.mounted_files import by_directory
from rep.model.placement import host_ports
from rep.model.records import Task
from rep.model.signals import STOP_SIGNAL_PROPERTY, TERM, signal_number
from rep.model.validation import check_error, check_problems


def for_task(task: Task) -> RunRequest:
    """The run request of a task. Raises `InvalidDefinitionError`."""
    return _request(
        task,
        setup=None,
        result_file=task.result_file,
        created_at_ns=task.created_at,
        attached=wants_client(task),
    )


def for_lrp(desired: DesiredLRP, item: LRPItem) -> RunRequest:
    """The run request of an instance. Only an app's differs from one instance to the next.

    Raises `InvalidDefinitionError`: a real BBS stores host ports without reading them.
    """
    if desired.action and app_of(desired):
        action = for_instance(desired.action, guid=item.instance_guid, index=item.index)
        return dataclasses.replace(_for_every_instance(desired), action=action)
    return _for_every_instance(desired)


@once_per_object
def _for_every_instance(desired: DesiredLRP) -> RunRequest:
    return _request(
        desired,
        setup=desired.setup,
        long_running=True,
        monitor=desired.monitor,
        checks=desired.check_definition and _valid_checks(desired.check_definition),
        sidecars=tuple(sidecar.action for sidecar in desired.sidecars if sidecar.action),
        eager_checks=bool(app_of(desired)),
        start_timeout_s=desired.start_timeout_ms / 1000,
        ports=tuple(dict.fromkeys(desired.ports)),
        fixed_ports=tuple(FixedPort(p.host, p.container, p.protocol) for p in host_ports(desired)),
        least_cpu_weight=1,
    )


def metric_tags(desired: DesiredLRP, item: LRPItem) -> dict[str, str]:
    """An instance's metric tags. Instances may share the result, so it must not be altered."""
    if (shared := _tags_for_every_instance(desired)) is not None:
        return shared
    dynamic = {"INDEX": str(item.index), "INSTANCE_GUID": item.instance_guid}
    return {name: dynamic.get(tag.dynamic, tag.static) for name, tag in desired.metric_tags.items()}


@once_per_object
def _tags_for_every_instance(desired: DesiredLRP) -> dict[str, str] | None:
    """An LRP's metric tags, unless one is dynamic."""
    tags = desired.metric_tags
    if any(tag.dynamic for tag in tags.values()):
        return None
    return {name: tag.static for name, tag in tags.items()}


def task_tags(task: Task) -> dict[str, str]:
    """A task's metric tags. It has neither an index nor an instance guid for a dynamic one."""
    return {name: tag.static for name, tag in task.metric_tags.items() if tag.static}


def unsupported(definition: Definition) -> tuple[str, ...]:
    """The keys that ask for something which the cell does not do, and can run without."""
    keys = []
    properties = certificate_properties(definition)
    # `rep push` always sets them, for the cells that issue certificates.
    if properties and properties.organizational_unit and not app_of(definition):
        keys.append("certificate_properties")
    if not _stop_signal(definition):
        keys.append(STOP_SIGNAL_PROPERTY)
    if isinstance(definition, DesiredLRP) and definition.check_definition:
        keys += [problem.path for problem in check_problems(definition.check_definition)]
    return tuple(keys)


def _stop_signal(definition: Definition) -> int | None:
    """The number of the signal that stops the action, or None if the definition's is no signal."""
    if not definition.network or STOP_SIGNAL_PROPERTY not in definition.network.properties:
        return TERM
    with suppress(ValueError):
        return signal_number(definition.network.properties[STOP_SIGNAL_PROPERTY])
    return None


def _valid_checks(definition: CheckDefinition) -> CheckDefinition:
    """Leaves out any invalid check that the BBS let through, as Diego does."""
    return CheckDefinition(
        checks=tuple(filterfalse(check_error, definition.checks)),
        log_source=definition.log_source,
        readiness_checks=tuple(filterfalse(check_error, definition.readiness_checks)),
    )


def _request(
    definition: Definition,
    *,
    setup: Action | None,
    least_cpu_weight: int = 0,
    **more: Any,
) -> RunRequest:
    """What tasks and LRPs have in common. Shared layers are mounted, and others downloaded."""
    log_rate, (secrets, files) = definition.log_rate_limit, split_secrets(definition)
    setup = layers.after_rootfs_layer(definition, layers.after_exclusive_layers(definition, setup))
    return RunRequest(
        rootfs=definition.rootfs,
        action=definition.action or Action(),
        setup=setup,
        env={each.name: each.value for each in definition.env or ()} | secrets,
        cached_dependencies=layers.dependencies(definition),
        mounted_files=by_directory(files),
        certificates_path=definition.trusted_system_certificates_path,
        certificate_properties=certificate_properties(definition),
        egress_rules=egress_rules(definition),
        volume_mounts=volume_mounts(definition),
        cpu_weight=max(least_cpu_weight, definition.cpu_weight),
        privileged=definition.privileged,
        image_username=definition.image_username,
        image_password=definition.image_password,
        log_source=definition.log_source or "LOG",
        log_bytes_per_second=log_rate.bytes_per_second if log_rate else UNLIMITED,
        metrics_guid=definition.metrics_guid,
        log_guid=definition.log_guid,
        stop_signal=_stop_signal(definition) or TERM,
        unsupported=unsupported(definition),
        **more,
    )
