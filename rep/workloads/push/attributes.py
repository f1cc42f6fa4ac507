"""The attributes that a manifest may have, and the notations of their values."""

import re
from decimal import Decimal
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct, field

from rep.base.errors import did_you_mean
from rep.model.desire_validation import MAX_INSTANCES
from rep.workloads import notations
from rep.workloads.coercion import coerce_table, fields_of, folded
from rep.workloads.errors import BadKeyError

S = TypeVar("S", bound=Struct)

_Seconds = Annotated[int, Meta(ge=1, le=10**9)]
_CheckType = Literal["port", "http", "process", "none"]
_RATE = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?)\s*(?:([kmg])(?:i?b)?|b)", re.IGNORECASE)
_BYTES_IN = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30}
_ROUTES_INSTEAD = "write routes, as cf has required since version 7"
# Cloud Foundry's attributes that have no counterpart here, by their folded names.
_WHY_IGNORED = {
    "metadata": "nothing here reads labels or annotations",
    "features": "there are no switches; `rep exec` stands for SSH, and always works",
    "parameters": "there is no service broker to pass them to",
    "options": "the router always takes the instances in turn",
    "inherit": "use YAML's anchors, or variables",
    **dict.fromkeys(("host", "hosts", "domain", "domains", "nohostname"), _ROUTES_INSTEAD),
}


class ManifestKeys(Struct, kw_only=True):
    version: int = 1
    applications: list[Any] = []


class ProcessKeys(Struct, kw_only=True, rename="kebab"):
    """What a `processes` entry shares with the app itself, where it describes `web`."""

    command: str = ""
    instances: Annotated[int, Meta(ge=0, le=MAX_INSTANCES)] | None = None
    memory: str = "1G"
    disk_quota: str = field(name="disk_quota", default="1G")
    log_rate_limit_per_second: str = "-1"
    timeout: _Seconds = 60
    health_check_type: _CheckType | None = None
    health_check_http_endpoint: str = ""
    health_check_invocation_timeout: _Seconds | None = None
    health_check_interval: _Seconds | None = None
    readiness_health_check_type: _CheckType | None = None
    readiness_health_check_http_endpoint: str = ""
    readiness_health_check_invocation_timeout: _Seconds | None = None
    readiness_health_check_interval: _Seconds | None = None
    user: str = ""


class ProcessEntryKeys(ProcessKeys, kw_only=True):
    type: str = ""


class AppKeys(ProcessKeys, kw_only=True, rename="kebab"):
    name: str = ""
    path: str = ""
    buildpacks: list[str] = []
    buildpack: str = ""
    stack: str = ""
    docker: Any = None
    lifecycle: Literal["buildpack", "docker", "cnb"] | None = None
    env: dict[str, Any] = {}
    routes: list[Any] = []
    no_route: bool = False
    random_route: bool = False
    default_route: bool = False
    services: list[Any] = []
    processes: list[Any] = []
    sidecars: list[Any] = []


class DockerKeys(Struct, kw_only=True):
    image: str = ""
    username: str = ""


class RouteKeys(Struct, kw_only=True):
    route: str = ""
    protocol: str = "http1"


class ServiceKeys(Struct, kw_only=True):
    name: str = ""
    binding_name: str = ""


class SidecarKeys(Struct, kw_only=True):
    name: str = ""
    command: str = ""
    process_types: list[str] = []
    memory: str = ""


class Attributes:
    """Reads a manifest's tables, and notes each attribute that means nothing here."""

    def __init__(self) -> None:
        self.ignored: dict[str, str] = {}
        """A remark for each such attribute, however many tables have it."""

    def read(self, table: object, into: type[S], path: str = "") -> S:
        fields = fields_of(into)
        if isinstance(table, dict):
            known = set(map(folded, fields))
            for key in (key for key in table if folded(key) not in known):
                why = _WHY_IGNORED.get(folded(key))
                self.ignore(path, key, f": {why}" if why else did_you_mean(key, fields))
            table = {key: value for key, value in table.items() if folded(key) in known}
        return msgspec.convert(coerce_table(table, fields, path), into)

    def ignore(self, path: str, key: str, why: str) -> None:
        name = f"{path.partition('[')[0]}.{key[:100]}".lstrip(".")
        self.ignored.setdefault(name, f"{name} is ignored{why}")


def required(value: str, key: str) -> str:
    if not value.strip():
        raise BadKeyError(key, "is missing")
    return value.strip()


def megabytes(text: str) -> int:
    """Parses a size, which in Cloud Foundry needs a unit. Raises `ValueError`."""
    if (number := text.strip()).replace(".", "").isdigit():
        raise ValueError(f'"{number[:100]}" needs a unit, as in 256M or 1G')
    if not (size_mb := notations.megabytes(text)):
        raise ValueError("must be more than 0")
    return size_mb


def bytes_per_second(text: str) -> int:
    """Parses a log rate limit. Raises `ValueError`."""
    if (text := text.strip()).lower() in ("-1", "-1b", "0"):
        return int(text.lower().removesuffix("b"))
    if not (match := _RATE.fullmatch(text)):
        raise ValueError(f'"{text[:100]}" is not a size such as 512B or 16K, or -1 for no limit')
    return int(Decimal(match[1]) * _BYTES_IN[(match[2] or "").lower()])
