"""A made-up droplet: a Node.js app with its packages, and a runtime beside it."""

import gzip
import io
import itertools
import random
import tarfile
from collections.abc import Iterator
from pathlib import Path

START = "app/start"

_FILES_IN_PACKAGE = 20
_PROGRAMS = 5
_MTIME = 1_700_000_000


def write_droplet(path: Path, files: int, size_bytes: int) -> None:
    """Writes a tgz as the lifecycle's builder does: by gzip's default, with each directory."""
    with (
        gzip.open(path, "wb", compresslevel=6) as compressed,
        tarfile.open(fileobj=compressed, mode="w", format=tarfile.GNU_FORMAT) as tar,
    ):
        made: set[Path] = set()
        for name, content in contents(files, size_bytes):
            for parent in reversed(Path(name).parents):
                if parent not in made:
                    made.add(parent)
                    tar.addfile(_header(str(parent), tarfile.DIRTYPE))
            tar.addfile(_header(name, tarfile.REGTYPE, len(content)), io.BytesIO(content))
        for n in range(_PROGRAMS):
            tar.addfile(_header(f"app/tool-{n}", tarfile.SYMTYPE, link=f"../deps/0/bin/tool-{n}"))
        tar.addfile(_header("deps/0/bin/node", tarfile.LNKTYPE, link="./deps/0/bin/tool-0"))


def contents(files: int, size_bytes: int) -> Iterator[tuple[str, bytes]]:
    """Each file's name and content. A few programs have a third of the bytes."""
    rng = random.Random(1)
    text = _text(rng)
    yield START, b"#!/bin/sh\necho started\nexec sleep 600\n"
    for n in range(_PROGRAMS):
        pieces = (_piece(rng, text, 3000) + rng.randbytes(1000) for _ in itertools.count())
        count = size_bytes // 3 // _PROGRAMS // 4000
        yield f"deps/0/bin/tool-{n}", b"".join(itertools.islice(pieces, count))
    weights = [rng.lognormvariate(0, 1.4) for _ in range(files - _PROGRAMS - 1)]
    scale = size_bytes * 2 / 3 / sum(weights)
    for n, weight in enumerate(weights):
        package, number = divmod(n, _FILES_IN_PACKAGE)
        nested = "".join(
            f"/node_modules/package-{package - up}" for up in range(package % 4, -1, -1)
        )
        folder = ("", "/lib", "/lib/internal/util", "/dist/esm")[number * 4 // _FILES_IN_PACKAGE]
        yield f"app{nested}{folder}/module-{number}.js", _piece(rng, text, int(weight * scale))


def _text(rng: random.Random) -> bytes:
    """Lines that gzip shrinks about as much as it does source code."""
    words = [rng.randbytes(rng.randint(1, 5)).hex() for _ in range(2000)]
    weights = list(itertools.accumulate(1 / rank for rank in range(1, len(words) + 1)))
    lines = [" ".join(rng.choices(words, cum_weights=weights, k=6)) for _ in range(3000)]
    weights = list(itertools.accumulate(1 / rank for rank in range(1, len(lines) + 1)))
    return "\n    ".join(rng.choices(lines, cum_weights=weights, k=100_000)).encode()


def _piece(rng: random.Random, text: bytes, size: int) -> bytes:
    start = rng.randrange(max(1, len(text) - size))
    return text[start : start + size]


def _header(name: str, kind: bytes, size: int = 0, link: str = "") -> tarfile.TarInfo:
    header = tarfile.TarInfo(f"./{name}".removesuffix("/."))
    header.type, header.size, header.linkname, header.mtime = kind, size, link, _MTIME
    header.mode = 0o644 if name.endswith(".js") else 0o755
    header.uid, header.gid, header.uname, header.gname = 2000, 2000, "vcap", "vcap"
    return header
