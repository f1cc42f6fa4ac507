"""Root filesystem URLs."""

import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from rep.base.errors import RepError

BUILTIN_STACK = "builtin"
"""In `preloaded_root_fs`, stands for the small stack that rep builds from its toolbox."""

PRELOADED_SCHEMES = ("preloaded", "preloaded+layer")

# What Go's url.Parse refuses: no scheme before the colon, control characters, bad escapes.
_UNPARSABLE = re.compile(r"^:|[\x00-\x1f\x7f]|%(?![0-9a-fA-F]{2})")


class RootFSError(RepError):
    pass


@dataclass(frozen=True, slots=True)
class Preloaded:
    stack: str


@dataclass(frozen=True, slots=True)
class DockerImage:
    reference: str
    """As the `docker` command takes it, always with a tag or a digest."""


@dataclass(frozen=True, slots=True)
class OtherRootFS:
    """A scheme that no backend knows. Diego accepts such work and fails it at creation."""

    scheme: str


RootFS = Preloaded | DockerImage | OtherRootFS


def parse_rootfs(url: str, *, default_stack: str) -> RootFS:
    if not url:
        return Preloaded(default_stack)
    try:
        if _UNPARSABLE.search(url):
            raise ValueError(url)
        parts = urlsplit(url)
    except ValueError:
        raise RootFSError("the rootfs is not a valid URL") from None
    if parts.scheme in PRELOADED_SCHEMES:
        return Preloaded(parts.path)
    if parts.scheme != "docker":
        return OtherRootFS(parts.scheme)
    name = f"{parts.netloc.rpartition('@')[2]}{parts.path}".strip("/")
    if parts.fragment:
        return DockerImage(name + ("@" if ":" in parts.fragment else ":") + parts.fragment)
    tagged = ":" in name.rpartition("/")[2]
    return DockerImage(name if tagged else f"{name}:latest")
