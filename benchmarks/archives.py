"""Time and memory to vet an app of a usual size, and of ten times that, under a cap on memory.

The baseline is `tarfile`, reading the same tgz and checking nothing.
"""

import io
import random
import resource
import subprocess
import sys
import tarfile
import tempfile
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.support.figure import Figure
from rep.executor.transfers.archive.convert import to_tar

FILES = (20_000, 200_000)
FILE_BYTES = 5000
CAP_BYTES = 512 * 2**20


def figures() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory(prefix="rep-benchmark-") as directory:
        tgz, zipped = Path(directory, "app.tgz"), Path(directory, "app.zip")
        for files in FILES:
            _in_child("write", tgz, files)
            baseline_s = float(_in_child("tarfile", tgz).split()[0])
            for archive in (tgz, zipped):
                seconds, rss_mb = map(float, _in_child("rep", archive).split())
                work = f"{archive.suffix[1:]}, {files:,} files, {files * FILE_BYTES // 10**6:,} MB"
                yield Figure(work, seconds, "CPU s", "`tarfile`", baseline_s)
                yield Figure(f"{work}, peak RSS", rss_mb, "MB")


def _in_child(*arguments: object) -> bytes:
    command = [sys.executable, "-m", "benchmarks.archives", *map(str, arguments)]
    return subprocess.check_output(command)


def _app(files: int) -> Iterator[tuple[str, bytes]]:
    rng = random.Random(1)
    for n in range(files):
        content = rng.randbytes(FILE_BYTES // 5).ljust(FILE_BYTES)
        yield f"app/node_modules/package-{n // 20}/lib/file-{n}.js", content


def _write(tgz: Path, files: int) -> None:
    with (
        tarfile.open(tgz, "w:gz", compresslevel=1) as tar,
        zipfile.ZipFile(tgz.with_suffix(".zip"), "w", zipfile.ZIP_DEFLATED, True, 1) as zipped,
    ):
        for name, content in _app(files):
            info = tarfile.TarInfo(name)
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
            zipped.writestr(name, content)


def _read(reader: str, archive: Path) -> None:
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_AS, (CAP_BYTES, CAP_BYTES))
    started = time.process_time()
    if reader == "rep":
        to_tar(archive, archive.with_suffix(".tar"), lambda: None)
    else:
        with tarfile.open(archive) as tar:
            tar.getmembers()
    unit = 1 if sys.platform == "darwin" else 1024
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6
    print(time.process_time() - started, peak_mb)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["write", path, count]:
            _write(Path(path), int(count))
        case [name, path]:
            _read(name, Path(path))
