"""Parses sizes, durations, ports, images and commands as people write them.

Each function raises `ValueError` for text that it cannot read.
"""

import math
import re
from decimal import Decimal

from rep.model import names
from rep.model.duration import parse_duration
from rep.model.placement import HostPort, parse_host_ports

SHELL = ("/bin/sh", "-c")

_SIZE = re.compile(r"([0-9]{1,12}(?:\.[0-9]{1,9})?)\s*(?:([kmgt])(?:i?b|i)?)?", re.IGNORECASE)
_KB_IN = {"k": 1, "m": 2**10, "g": 2**20, "t": 2**30}
_IMAGE = re.compile(
    r"(?:(localhost(?::[0-9]+)?|[\w-]+(?:\.[\w-]+)+(?::[0-9]+)?|[\w-]+:[0-9]+)/)?"
    r"([a-z0-9][a-z0-9._-]*(?:/[a-z0-9][a-z0-9._-]*)*)"
    r"(?::(\w[\w.-]{0,127}))?(?:@(sha(?:256|512):[0-9a-f]+))?",
    re.ASCII,
)
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:[^"\\]|\\.)*+\"""")
# Words as `shlex` finds them. Its own time grows with the square of a word's length.
_PIECE = re.compile(_QUOTED.pattern, re.DOTALL)
_WORD = re.compile(rf"""(?:[^ \t\r\n'"\\]++|{_QUOTED.pattern})++""", re.DOTALL)
_EXPANDS = re.compile(r'"[^$`]*[$`]')
_NEEDS_SHELL = re.compile(
    r"[$`|&;<>()*?\[~#\n]|^\w+=|^(?:[.:!]|cd|eval|exec|exit|export|read|set|trap|ulimit|umask)(?!\S)"
)


def megabytes(text: str) -> int:
    """Parses a size. Units are binary, as in Docker, and a bare number is in MB, as in Diego."""
    if not (match := _SIZE.fullmatch(text.strip())):
        raise ValueError(f'"{text[:100]}" is not a size such as 256M or 1.5G')
    size_mb = math.ceil(Decimal(match[1]) * _KB_IN[(match[2] or "m").lower()] / 1024)
    if size_mb >= (2**31 if match[2] else 2**22):
        raise ValueError(f'"{text}" is {size_mb:,} MB; write a size such as 256M or 1.5G')
    return size_mb


def milliseconds(text: str) -> int:
    """Parses a duration such as `90s` or `5m`. A bare number is in seconds."""
    text = text.replace(" ", "")[:100]
    seconds = parse_duration(f"{text}s" if re.fullmatch(r"[0-9.]+", text) else text)
    if not 0 <= seconds < 10**9:
        raise ValueError(f'"{text}" is out of range; write a duration such as 90s or 5m')
    return math.ceil(seconds * 1000)


def port(text: str) -> int | HostPort:
    """Parses a port: `8080` is published on any free host port, and `80:8080` on port 80."""
    text = text.strip().lower().removesuffix(".0")
    if not re.fullmatch(r"[0-9]+(:[0-9]+)?(/tcp|/udp)?", text):
        raise ValueError(f'"{text[:100]}" is not 8080 or 80:8080; list several as [8080, 9090]')
    (parsed,) = parse_host_ports([text])
    return parsed if ":" in text or parsed.protocol == "udp" else parsed.container


def image_url(name: str) -> str:
    """Turns an image's name into Diego's URL: `nginx:1.27` is `docker:///nginx#1.27`."""
    name = name.strip()
    if name.startswith("docker://"):
        return name
    if len(name) > 1000 or not (match := _IMAGE.fullmatch(name)):
        raise ValueError(
            f'"{name[:100]}" is not the name of an image, such as nginx:1.27 or example.com/app'
        )
    registry, repository, tag, digest = match.groups()
    version = digest or tag
    return f"docker://{registry or ''}/{repository}" + (f"#{version}" if version else "")


def words(command: str | list[str]) -> tuple[str, ...]:
    """Turns a command into a program and its arguments.

    As in `make`, text goes to a shell only if it needs one, since some images have none.
    """
    if not isinstance(command, str):
        return tuple(command)
    command = command.strip()
    unquoted = _QUOTED.sub(lambda found: "$" if _EXPANDS.match(found[0]) else "x", command)
    if _NEEDS_SHELL.search(unquoted):
        return (*SHELL, command)
    if _WORD.sub("", command).strip():
        raise ValueError("has a quote that is not closed; close it, or write a list")
    return tuple(_PIECE.sub(_unquoted, word) for word in _WORD.findall(command))


def _unquoted(piece: re.Match[str]) -> str:
    text = piece[0]
    if text.startswith("\\"):
        return text[1]
    return re.sub(r'\\(["\\])', r"\1", text[1:-1]) if text.startswith('"') else text[1:-1]


def internal_route(text: str) -> str:
    """Reads a host name. One without a dot is under `apps.internal`."""
    name = text.strip().lower().removesuffix(".")
    if not names.is_host_name(name):
        raise ValueError(f'"{text[:100]}" is not a host name; write one such as db')
    return name if "." in name else f"{name}.{names.DOMAIN}"
