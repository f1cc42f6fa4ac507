"""Parses the URL that says which root filesystem a container gets: a stack or an image."""

import re
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import parse_qs, urlsplit

from rep.base.errors import RepError

BUILTIN_STACK = "builtin"
"""In `preloaded_root_fs`, stands for the small stack that rep builds from its toolbox."""

DEFAULT_TOOLBOX = "busybox:1.37.0-musl"
"""The image from which rep takes a shell and basic tools, at one exact version.

Not 1.38, whose shell hangs in a `read` after a trapped signal: rep copes with that, but users'
scripts on the builtin stack may not.
"""

BUILT_IMAGES = "rep-build"
"""The repository of the images that `rep apply` builds. No registry is asked for them."""

PRELOADED_SCHEMES = ("preloaded", "preloaded+layer")

# What Go's url.Parse refuses: no scheme before the colon, control characters, bad escapes.
_UNPARSABLE = re.compile(r"^:|[\x00-\x1f\x7f]|%(?![0-9a-fA-F]{2})")
_PLATFORM = re.compile(
    r"(?:linux/)?(?!linux\b|windows\b|darwin\b)([a-z0-9_]{1,20})(/v[0-9.]{1,5})?"
)
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_SHORT_CHARS = 300


class RootFSError(RepError):
    pass


@dataclass(frozen=True, slots=True)
class Preloaded:
    """A stack: a root filesystem that the cell already has, under a name."""

    stack: str


@dataclass(frozen=True, slots=True)
class DockerImage:
    reference: str
    """The name as the `docker` command takes it, always with a tag or a digest."""
    platform: str = ""
    """As in `linux/amd64`, from the URL's `?platform=`. Empty leaves it to the cell."""


@dataclass(frozen=True, slots=True)
class OtherRootFS:
    """A scheme that no backend knows. Diego accepts such work and fails it at creation."""

    scheme: str


RootFS = Preloaded | DockerImage | OtherRootFS


def parse_rootfs(url: str, *, default_stack: str) -> RootFS:
    parse = _parse_short if len(url) <= _SHORT_CHARS else _parse
    return parse(url, default_stack)


def _parse(url: str, default_stack: str) -> RootFS:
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
    if version := parts.fragment:  # TAG, DIGEST or, from Cloud Controller, TAG@DIGEST.
        name += f"@{version}" if ":" in version.partition("@")[0] else f":{version}"
    elif ":" not in name.rpartition("/")[2]:
        name += ":latest"
    try:
        return DockerImage(name, parse_platform(parse_qs(parts.query).get("platform", [""])[0]))
    except ValueError as error:
        raise RootFSError(f"the rootfs's platform: {error}") from None


_parse_short = lru_cache(maxsize=64)(_parse)


def parse_platform(text: str) -> str:
    """Returns the usual spelling of what `docker run --platform` takes. Empty stays empty."""
    if not (text := text.strip()):
        return ""
    if not (match := _PLATFORM.fullmatch(text.lower())):
        raise ValueError(f'"{text[:100]}" is not a platform such as linux/amd64 or linux/arm64')
    return f"linux/{_ARCHITECTURES.get(match[1], match[1])}{match[2] or ''}"
