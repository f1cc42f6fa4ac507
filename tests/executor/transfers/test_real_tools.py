"""Archives that the usual tools make are unpacked to what the tools were given."""

import random
import shutil
import subprocess

import pytest

from rep.executor.transfers.archive.convert import to_directory

LAUNCH = "printf '#!/bin/sh\\nexec java -jar $0\\n'"
NEEDS_GNU = ("--format", "--sparse", "--label", "--listed")
RECIPES = [
    "tar -cf $OUT .",
    *(f"tar --format={form} -cf $OUT ." for form in ("v7", "oldgnu", "ustar", "pax")),
    "tar --format=gnu --sparse -czf $OUT .",
    *(f"tar --format=pax --sparse-version={v} -Scf $OUT ." for v in ("0.0", "0.1", "1.0")),
    "tar --label=backup -cf $OUT .",
    "tar --listed-incremental=$OUT.list -cf $OUT .",
    "tar -cf $OUT bin && tar -rf $OUT .",
    "busybox tar -czf $OUT .",
    "tar -c . | bzip2 >$OUT",
    "tar -c . | xz -1 >$OUT",
    "tar -c . | zstd >$OUT",
    "tar -c . | zstd --long=28 >$OUT",
    "tar -c . | pzstd -1 >$OUT",
    "tar -c . | gzip | gzip >$OUT",
    "{ tar -cz . && echo signature; } >$OUT",
    *(
        f"tar -cf $OUT.1 . && {{ head -c 100 $OUT.1 | {z}; tail -c +101 $OUT.1 | {z}; }} >$OUT"
        for z in ("gzip", "bzip2", "xz -1", "zstd")
    ),
    "zip -qr $OUT .",
    "zip -qrD0 $OUT .",
    "zip -qr -fz $OUT .",
    "zip -qr - . | cat >$OUT",
    "zip -qr -Z bzip2 $OUT .",
    "zip -qr - . | gzip >$OUT",
    "zip -qr $OUT . && echo comment | zip -qz $OUT",
    "zip -qr $OUT . && head -c 9000 /dev/zero >>$OUT",
    f"zip -qr $OUT.1 . && {LAUNCH} | cat - $OUT.1 >$OUT",
    f"zip -qr -fz $OUT.1 . && {LAUNCH} | cat - $OUT.1 >$OUT",
    f"zip -qr $OUT.1 . && {LAUNCH} | cat - $OUT.1 >$OUT && zip -qA $OUT",
    "zip -qr $OUT.1 . && cat /bin/sh $OUT.1 >$OUT",
    f"jar -cMf $OUT.1 . && {LAUNCH} | cat - $OUT.1 >$OUT",
]


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    root = tmp_path_factory.mktemp("tree")
    (root / "bin").mkdir()
    (root / "bin/run").write_bytes(random.Random(1).randbytes(70_000))
    (root / "empty").touch()
    with (root / "holes").open("wb") as file:
        for n in range(1, 60):  # More parts than one block of a sparse map holds.
            file.seek(n * 16384)
            file.write(b"part %d" % n)
        file.truncate(2**20)
    return root


def files_in(root):
    return {p.relative_to(root): p.is_dir() or p.read_bytes() for p in root.rglob("*")}


def is_gnu_tar():
    return b"GNU" in subprocess.run(["tar", "--version"], capture_output=True).stdout


@pytest.mark.parametrize("recipe", RECIPES)
def test_what_a_tool_packs_is_unpacked(recipe, tree, tmp_path):
    for tool in {"zip", "jar", "xz", "bzip2", "zstd", "pzstd", "busybox"}.intersection(
        recipe.split()
    ):
        if not shutil.which(tool):
            pytest.skip(f"no {tool}")
    if any(flag in recipe for flag in NEEDS_GNU) and not is_gnu_tar():
        pytest.skip("no GNU tar")
    archive = tmp_path / "archive.bin"
    subprocess.run(["sh", "-ec", f"OUT=$1; {recipe}", "sh", archive], cwd=tree, check=True)
    to_directory(archive, tmp_path / "out", lambda: None)
    assert files_in(tmp_path / "out") == files_in(tree)
