"""Typed forms of a definition's egress rules, volume mounts and certificate properties.

A definition keeps these three as the JSON that it was given, so that whatever was stored is
served back whole. Whoever acts on one reads it through this module.
"""

from typing import TypeVar

from msgspec import Struct

from rep.model import gojson
from rep.model.definitions import Definition
from rep.model.gojson import Int32, UInt32
from rep.model.validation import InvalidDefinitionError

T = TypeVar("T")


class PortRange(Struct, frozen=True):
    start: UInt32 = 0
    end: UInt32 = 0


class ICMPInfo(Struct, frozen=True):
    type: Int32 = 0
    code: Int32 = 0


class EgressRule(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Traffic that a container may send. Diego calls it a security group rule."""

    protocol: str = ""
    destinations: tuple[str, ...] = ()
    """Addresses, networks and ranges. One string may hold several, with commas."""
    ports: tuple[UInt32, ...] = ()
    port_range: PortRange | None = None
    icmp_info: ICMPInfo | None = None
    log: bool = False


class SharedDevice(Struct, frozen=True):
    """Names a volume to its driver."""

    volume_id: str = ""
    mount_config: str = ""
    """The driver's options, as JSON."""


class DedicatedDevice(Struct, frozen=True):
    """Names a volume that only one container mounts."""

    mounter_id: str = ""
    mount_config: str = ""
    device_config: str = ""


class VolumeMount(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A volume that a driver mounts in the container."""

    driver: str = ""
    container_dir: str = ""
    mode: str = ""
    """`r` or `rw`."""
    shared: SharedDevice | None = None
    dedicated: DedicatedDevice | None = None


class CertificateProperties(Struct, frozen=True):
    """What an instance's identity certificate is to say."""

    organizational_unit: tuple[str, ...] = ()


def egress_rules(definition: Definition) -> tuple[EgressRule, ...]:
    return _typed(definition, "egress_rules", tuple[EgressRule, ...]) or ()


def volume_mounts(definition: Definition) -> tuple[VolumeMount, ...]:
    return _typed(definition, "volume_mounts", tuple[VolumeMount, ...]) or ()


def certificate_properties(definition: Definition) -> CertificateProperties | None:
    return _typed(definition, "certificate_properties", CertificateProperties)


def _typed(definition: Definition, key: str, into: type[T]) -> T | None:
    """Converts a field, or gives None if it is empty. Raises `InvalidDefinitionError`."""
    if not (given := getattr(definition, key)):
        return None
    try:
        return gojson.convert(list(given) if isinstance(given, tuple) else given, into)
    except gojson.DecodeError as error:
        raise InvalidDefinitionError(f"{key}: {error}") from error
