import bz2
import gzip
import io
import lzma
import os
import random
import shutil
import stat
import struct
import subprocess
import sys
import tarfile
import tempfile
import tracemalloc
import zipfile
import zlib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rep.executor.transfers.archive import entry, read_zip, vet
from rep.executor.transfers.archive.convert import to_directory, to_tar
from rep.executor.transfers.archive.tar_header import gnu_header, parse_header
from rep.executor.transfers.protocol import TransferError
from tests.support.blobstore import make_tar, make_tgz, make_zip

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

LONG = "é" * 60 + "/" + "n" * 90
NOBODY = 65534


def member(name, kind=tarfile.REGTYPE, data=b"", **fields):
    info = tarfile.TarInfo(name)
    info.type, info.size = kind, len(data)
    for field, value in fields.items():
        setattr(info, field, value)
    return info, data


def file(name, data=b"x", **fields):
    return member(name, data=data, **fields)


def directory(name, **fields):
    return member(name, tarfile.DIRTYPE, **fields)


def symlink(name, target):
    return member(name, tarfile.SYMTYPE, linkname=target)


def hard_link(name, target):
    return member(name, tarfile.LNKTYPE, linkname=target)


def sparse(parts, *, size):
    return file("holes", pax_headers={"GNU.sparse.map": parts, "GNU.sparse.size": str(size)})


def tar_of(*members, **options):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", **options) as tar:
        for info, data in members:
            tar.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def zip_of(*members, system=3, method=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, mode, data in members:
            info = zipfile.ZipInfo(name, (2020, 2, 3, 4, 5, 6))
            info.create_system, info.external_attr = system, mode << 16 | 0x20
            archive.writestr(info, data, method)
    return buffer.getvalue()


def flipped(data, at):
    changed = bytearray(data)
    changed[at] ^= 0xFF
    return bytes(changed)


def convert(data, folder, to=to_tar):
    (folder / "in").write_bytes(data)
    to(folder / "in", folder / to.__name__, lambda: None)
    return folder / to.__name__


def listing(path):
    """By name: a file's mode and content, a directory's mode, or a link's target."""
    with tarfile.open(path) as tar:
        return {
            info.name: info.linkname
            or ((info.mode, tar.extractfile(info).read()) if info.isreg() else info.mode)
            for info in tar
        }


@pytest.mark.parametrize("make", [make_tar, make_tgz, make_zip])
@pytest.mark.parametrize(
    "files", [{}, {"PK\3\4": b"", LONG: b"long", "zeros": bytes(2**20 + 1)}], ids=["empty", "full"]
)
def test_formats_are_known_by_content(make, files, tmp_path):
    expected = {name: (0o755, data) for name, data in files.items()}
    assert listing(convert(make(files), tmp_path)) == expected


@pytest.mark.parametrize("dialect", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_every_tar_dialect_keeps_names_and_times(dialect, tmp_path):
    target = "t" * (100 if dialect == tarfile.USTAR_FORMAT else 200)
    members = file(LONG, mtime=1234.5), file("latin\udce9"), symlink("link", target)
    tar = convert(tar_of(*members, format=dialect, pax_headers={"comment": "git"}), tmp_path)
    assert listing(tar) == {LONG: (0o644, b"x"), "latin\udce9": (0o644, b"x"), "link": target}
    with tarfile.open(tar) as opened:
        assert opened.getmember(LONG).mtime == 1234


def test_entries_are_made_harmless(tmp_path):
    tar = convert(
        tar_of(
            directory("./", mode=0o700),
            directory("./locked/", mode=0o2555),
            file("./a//b/../su", mode=0o6755, uid=7, gid=8, uname="root"),
            member("null", tarfile.CHRTYPE),
            member("pipe", tarfile.FIFOTYPE),
        ),
        tmp_path,
    )
    assert listing(tar) == {"locked": 0o755, "a/su": (0o755, b"x")}
    with tarfile.open(tar) as opened:
        assert {(info.uid, info.gid, info.uname) for info in opened} == {(0, 0, "")}


def test_a_zip_keeps_modes_symlinks_and_times(tmp_path):
    data = zip_of(
        ("bin/", stat.S_IFDIR | 0o750, b""),
        ("bin/run", stat.S_IFREG | 0o711, b"#!"),
        ("run", stat.S_IFLNK | 0o777, b"bin/run"),
    )
    tar = convert(data, tmp_path)
    assert listing(tar) == {"bin": 0o750, "bin/run": (0o711, b"#!"), "run": "bin/run"}
    with tarfile.open(tar) as opened:
        assert opened.getmember("bin/run").mtime == 1580702706


def test_a_zip_from_windows_gets_slashes_modes_and_its_code_page(tmp_path):
    data = zip_of(("app\\", 0, b""), ("app\\cafX", 0, b"1"), system=0).replace(b"cafX", b"caf\x82")
    assert listing(convert(data, tmp_path)) == {"app": 0o755, "app/café": (0o755, b"1")}


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_zip_with_another_method(method, tmp_path):
    files = {"empty": b"", "noise": random.Random(1).randbytes(2**17), "zeros": bytes(2**20 + 1)}
    data = zip_of(*((name, 0o644, data) for name, data in files.items()), method=method)
    assert listing(convert(data, tmp_path)) == {name: (0o644, data) for name, data in files.items()}


def test_a_zips_extra_fields_give_the_true_name_and_time(tmp_path):
    legacy, name = "дом".encode("cp866"), "дом".encode()
    info = zipfile.ZipInfo("XXX")
    info.extra = struct.pack("<HHBI", 0x7075, 5 + len(name), 1, zlib.crc32(legacy)) + name
    info.extra += struct.pack("<HHBI", 0x5455, 5, 1, 1234567891)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(info, b"1")
    with tarfile.open(convert(buffer.getvalue().replace(b"XXX", legacy), tmp_path)) as tar:
        assert [(each.name, each.mtime) for each in tar] == [("дом", 1234567891)]


def test_absolute_names_start_at_the_target(tmp_path):
    data = tar_of(directory("/"), file("/etc/a"), hard_link("//b", "/etc/a"))
    assert listing(convert(data, tmp_path)) == {"etc/a": (0o644, b"x"), "b": "etc/a"}


def test_only_a_whole_name_that_ends_in_a_slash_makes_a_directory(tmp_path):
    cut_at_a_slash = "d" * 99 + "/file"
    members = member(cut_at_a_slash, tarfile.AREGTYPE, b"x"), member("old/", mode=0o755)
    tar = convert(tar_of(*members, format=tarfile.GNU_FORMAT), tmp_path)
    assert listing(tar) == {cut_at_a_slash: (0o644, b"x"), "old": 0o755}


def test_zip64(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    data = make_zip({"a": b"a" * 50, "b": b"b" * 60})
    assert b"PK\6\6" in data
    assert listing(convert(data, tmp_path)) == {"a": (0o755, b"a" * 50), "b": (0o755, b"b" * 60)}


DROPLET = tar_of(
    directory("app", mode=0o555),
    file(f"app/{LONG}", b"deep", mode=0o400),
    file("app/run", b"old"),
    file("app/run", b"new", mode=0o700),
    hard_link("app/run", "app/run"),
    hard_link("same", "./app/run"),
    symlink("deps/0/run", "../../app/run"),
    symlink("deps/0/run", "../../app/run"),
    symlink("python3", "/usr/bin/python3"),
    symlink("python", "python3"),
    symlink("loop", "loop"),
    symlink("app/env", "../../../usr/bin/env"),
)


def assert_is_the_droplet(root):
    assert (root / "app" / LONG).read_bytes() == b"deep"
    assert (root / "deps/0/run").read_bytes() == b"new"
    assert (root / "same").samefile(root / "app/run")
    assert (root / "python3").readlink() == Path("/usr/bin/python3")
    assert (root / "app/env").readlink() == Path("../../../usr/bin/env")


def test_an_ordinary_user_can_unpack_the_tar(tmp_path):
    """With busybox, as in a container, or else with this machine's tar."""
    command = ["busybox", "tar"] if shutil.which("busybox") else ["tar"]
    user = {"user": NOBODY, "group": NOBODY} if os.getuid() == 0 else {}
    with tempfile.TemporaryDirectory() as root, convert(DROPLET, tmp_path).open("rb") as tar:
        Path(root).chmod(0o777)
        subprocess.run([*command, "-xf", "-"], stdin=tar, cwd=root, check=True, **user)
        assert_is_the_droplet(Path(root))


def test_tarfile_can_unpack_the_tar(tmp_path):
    with tarfile.open(convert(DROPLET, tmp_path)) as tar:
        tar.extraction_filter = lambda info, _: info  # As before Python had filters.
        tar.extractall(tmp_path / "root")
    assert_is_the_droplet(tmp_path / "root")


def test_a_directory_is_readable_by_all_whatever_the_umask(tmp_path):
    umask = os.umask(0o077)
    try:
        root = convert(DROPLET, tmp_path, to_directory)
    finally:
        os.umask(umask)
    assert_is_the_droplet(root)
    names = [".", "app", "deps/0", "app/run", f"app/{LONG}"]
    assert [stat.S_IMODE((root / name).stat().st_mode) for name in names] == [0o755] * 4 + [0o644]


REFUSED = [
    ("'../x' is outside", [file("../x")]),
    ("'a/../../x' is outside", [file("a/../../x")]),
    ("'/../x' is outside", [file("/../x")]),
    ("'.' would replace the target", [symlink(".", "elsewhere")]),
    ("'h' is a hard link to outside", [hard_link("h", "../x")]),
    ("'h' is a hard link to no earlier file", [hard_link("h", "/x")]),
    ("'h' is a hard link to no earlier file", [symlink("s", "/x"), hard_link("h", "s/y")]),
    ("'s/x' would be written through", [symlink("s", "../.."), file("s/x")]),
    ("'h/x' would be written through", [symlink("s", ".."), hard_link("h", "s"), file("h/x")]),
    ("'s/x' would be written through", [symlink("s", "/x"), file("s/x")]),
    ("'s/x' would be written through", [directory("d"), symlink("s", "d"), file("s/x")]),
    ("'s' would be written through", [symlink("s", "/x"), file("s")]),
    ("'s' would be written through", [symlink("s", "/x"), directory("s")]),
    ("'d' conflicts", [file("d/x"), symlink("d", "/x")]),
    ("'f/x' conflicts", [file("f"), file("f/x")]),
    ("'s' is a symlink to nothing", [symlink("s", "")]),
    ("too long", [file("n" * 256)]),
    ("directories deep", [file("d/" * 300 + "x")]),
    ("has a NUL", [file("é\0")]),
    ("bad sparse map", [member("holes", tarfile.GNUTYPE_SPARSE)]),
    ("bad sparse map", [sparse("0,2", size=9)]),
    ("bad sparse map", [sparse("9,1", size=9)]),
    ("bad sparse map", [sparse("5,1,0,0", size=9)]),
    ("times its own size", [sparse("0,1", size=2**33)]),
    ("bytes of headers", [file("x", pax_headers={"comment": "c" * 2**20})]),
]


@pytest.mark.parametrize("to", [to_tar, to_directory])
@pytest.mark.parametrize(("error", "members"), REFUSED, ids=[error for error, _ in REFUSED])
def test_refusals_name_the_entry(error, members, to, tmp_path):
    with pytest.raises(TransferError, match=error):
        convert(tar_of(*members), tmp_path, to)
    assert {path.name for path in tmp_path.iterdir()} == {"in", to.__name__}


TWO = {"a": b"a" * 600, "b": b"b" * 600}
TAR, TGZ = tar_of(file("a", TWO["a"]), file("b", TWO["b"])), make_tgz(TWO)
ZIP = zip_of(("a", 0o644, b"content"))
JAR = zip_of(("lib/a.jar", 0o644, ZIP))
BZIP2_ZIP = zip_of(("a", 0o644, b"content"), method=zipfile.ZIP_BZIP2)
LZMA_ZIP = zip_of(("a", 0o644, b"content"), method=zipfile.ZIP_LZMA)
SCRIPT = b"#!/bin/sh\nexec java -jar $0\n"
BROKEN = {
    "no bytes": (b"", "unknown archive format: it is empty"),
    "zstd cut": (zstd.compress(TAR)[:-3], "ends early"),
    "zstd damaged": (flipped(zstd.compress(TAR), 4), "cannot be decompressed"),
    "a Git LFS pointer": (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    "gzip thrice": (gzip.compress(gzip.compress(TGZ)), "unknown archive format"),
    "xz cut": (lzma.compress(TAR, preset=0)[:-3], "ends early"),
    "bzip2 damaged": (flipped(bz2.compress(TAR), 40), "cannot be decompressed"),
    "jar cut after a library": (JAR[: JAR.rindex(b"PK\1\2")], "ends early"),
    "launchable jar cut after a library": (SCRIPT + JAR[: JAR.rindex(b"PK\1\2")], "ends early"),
    "launchable zip cut": (SCRIPT + ZIP[:40], "ends early"),
    "text": (b"<html>" * 200, "unknown archive format: it is a web page"),
    "gzipped text": (gzip.compress(b"<html>" * 200), "unknown archive format"),
    "tar cut in a file": (TAR[:700], "ends early"),
    "tar cut between entries": (TAR[:1536], "ends early"),
    "tar cut before its end marker": (TAR[:3072], "ends early"),
    "tar with a bad header": (flipped(TAR, 1540), "bad tar header"),
    "tar with a blanked header": (TAR[:1536] + bytes(512) + TAR[2048:], "blank header"),
    "gzip cut in its trailer": (TGZ[:-3], "ends early"),
    "gzip with a bad CRC": (flipped(TGZ, -6), "incorrect data check"),
    "zip cut": (ZIP[:-1], "ends early"),
    "zip with a bad CRC": (ZIP.replace(b"content", b"CONTENT"), "'a' is corrupt"),
    "zip with a bad count": (flipped(ZIP, -12), "incomplete"),
    "zip with method 255": (flipped(ZIP, ZIP.index(b"PK\1\2") + 10), "method 255"),
    "bzip2 zip with a bad CRC": (flipped(BZIP2_ZIP, BZIP2_ZIP.index(b"PK\1\2") + 16), "CRC"),
    "zip with a password": (flipped(ZIP, ZIP.index(b"PK\1\2") + 8), "'a' is encrypted"),
    "zip that climbs": (zip_of(("..\\x", 0, b""), system=0), "outside the target"),
    "zip that writes through a link": (
        zip_of(("s", stat.S_IFLNK, b".."), ("s/x", 0, b"")),
        "written through a symlink",
    ),
}


@pytest.mark.parametrize(("data", "error"), BROKEN.values(), ids=BROKEN)
def test_broken_archives_are_errors(data, error, tmp_path):
    with pytest.raises(TransferError, match=error):
        convert(data, tmp_path)


@pytest.mark.parametrize(
    ("limit", "needed", "members"),
    [
        ("MAX_ENTRIES", 3, [file("a")] * 3),
        ("MAX_ENTRIES", 3, [file("a/b/c")]),
        ("MAX_UNPACKED_BYTES", 1538, [file("a", b"12"), file("b", b"34")]),
        ("MAX_INDEX_BYTES", 4, [file("ab"), file("cd")]),
    ],
)
def test_limits(limit, needed, members, tmp_path, monkeypatch):
    module = vet if limit == "MAX_INDEX_BYTES" else entry
    monkeypatch.setattr(module, limit, needed)
    convert(tar_of(*members), tmp_path)
    monkeypatch.setattr(module, limit, needed - 1)
    with pytest.raises(TransferError, match=f"too large: more than {needed - 1} "):
        convert(tar_of(*members), tmp_path)


def path_of(size):
    return ("d" * 199 + "/") * (size // 200) + "f" * (size % 200)


@pytest.mark.parametrize(
    ("make", "limit", "error"),
    [
        (lambda n: file(path_of(n)), 4094, "over 4094 bytes"),
        (lambda n: directory(path_of(n - 1)), 4094, "over 4094 bytes"),
        (lambda n: symlink("s", path_of(n)), 4094, "over 4094 bytes"),
        (lambda n: file("n" * n), 255, "over 255 bytes"),
        (lambda n: file("/".join("d" * n)), 256, "more than 256 directories deep"),
    ],
    ids=["file", "directory", "link", "name", "depth"],
)
def test_the_longest_paths_that_pass_are_unpacked_by_tar(make, limit, error, tmp_path):
    command = ["busybox", "tar"] if shutil.which("busybox") else ["tar"]
    with tempfile.TemporaryDirectory() as root:
        tar = convert(tar_of(make(limit)), tmp_path)
        subprocess.run([*command, "-xf", tar, "-C", root], check=True)
        assert subprocess.check_output(["find", "."], cwd=root, text=True).count(
            make(limit)[0].name
        )
    with pytest.raises(TransferError, match=error):
        convert(tar_of(make(limit + 1)), tmp_path)


def test_a_path_that_the_cache_has_no_room_for_is_named(tmp_path):
    with pytest.raises(TransferError, match="too long, after the path of the cell's cache"):
        convert(tar_of(file(path_of(4094))), tmp_path, to_directory)


@pytest.mark.parametrize("form", ["xz", "zip", "zstd"])
def test_the_size_of_a_dictionary(form, tmp_path):
    def asking_for(size_mib):
        if form == "zip":
            return LZMA_ZIP.replace(b"]\0\0\x80\0", b"]" + struct.pack("<I", size_mib << 20))
        if form == "zstd":
            stream = zstd.ZstdCompressor()
            data = bytearray(stream.compress(TAR) + stream.flush())
            data[5] = {256: 0x90, 384: 0x94}[size_mib]
            return data
        data = bytearray(lzma.compress(TAR, preset=0))
        data[16] = {256: 32, 384: 33}[size_mib]
        data[20:24] = struct.pack("<I", zlib.crc32(data[12:20]))
        return data

    assert "a" in listing(convert(asking_for(256), tmp_path))
    with pytest.raises(TransferError, match=r"(?i)memory"):
        convert(asking_for(384), tmp_path)


def test_the_size_of_a_zips_directory(tmp_path, monkeypatch):
    size = ZIP.index(b"PK\5\6") - ZIP.index(b"PK\1\2")
    monkeypatch.setattr(read_zip, "_MAX_DIRECTORY_BYTES", size)
    convert(ZIP, tmp_path)
    monkeypatch.setattr(read_zip, "_MAX_DIRECTORY_BYTES", size - 1)
    with pytest.raises(TransferError, match="a directory of more than"):
        convert(ZIP, tmp_path)


def test_a_huge_entry_is_refused_on_its_header(tmp_path):
    header, _ = member("huge", size=2**40)
    with pytest.raises(TransferError, match="bytes unpacked"):
        convert(header.tobuf(), tmp_path)


@pytest.mark.parametrize("make", [make_tgz, make_zip])
def test_only_a_large_archive_is_held_to_the_expansion_limit(make, tmp_path, monkeypatch):
    zeros, noise = {"a": bytes(2**20)}, {"a": random.Random(1).randbytes(2**20)}
    convert(make(zeros), tmp_path)
    monkeypatch.setattr(entry, "FREE_EXPANSION_BYTES", 2**19)
    convert(make(noise), tmp_path)
    with pytest.raises(TransferError, match="more than 100 times its own size"):
        convert(make(zeros), tmp_path)
    assert (tmp_path / "to_tar").stat().st_size == 0


def test_headers_count_as_expansion(tmp_path, monkeypatch):
    monkeypatch.setattr(entry, "FREE_EXPANSION_BYTES", 2**20)
    padded = file("a", pax_headers={"comment": "c" * 2**19})
    with pytest.raises(TransferError, match="times its own size"):
        convert(gzip.compress(tar_of(*[padded] * 3)), tmp_path)


def test_a_zip_is_refused_before_its_first_entry_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(entry, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(TransferError, match="more than 1000 bytes unpacked"):
        convert(make_zip(TWO), tmp_path, to_directory)
    assert list((tmp_path / "to_directory").iterdir()) == []


def test_the_entries_of_a_zip_cannot_share_their_data(tmp_path):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("a", bytes(1000))
        archive.filelist *= 2
    with pytest.raises(TransferError, match="overlap"):
        convert(buffer.getvalue(), tmp_path)


def make_bzip2_zip(files):
    return zip_of(*((name, 0o644, data) for name, data in files.items()), method=zipfile.ZIP_BZIP2)


def make_zstd_tar(files):
    return zstd.compress(gzip.decompress(make_tgz(files)))


@pytest.mark.parametrize("make", [make_tgz, make_zip, make_bzip2_zip, make_zstd_tar])
def test_memory_does_not_grow_with_content(make, tmp_path):
    data = make({"zeros": bytes(24 * 2**20)})
    tracemalloc.start()
    try:
        convert(data, tmp_path)
        assert tracemalloc.get_traced_memory()[1] < 6 * 2**20
    finally:
        tracemalloc.stop()


@st.composite
def mutations(draw):
    linked = zip_of(("d/a", 0o644, b"a" * 99), ("s", stat.S_IFLNK, b"d/a"), method=8)
    tars = (DROPLET, tar_of(sparse("3,1", size=9)))
    samples = [*(tar.rstrip(b"\0") + bytes(2048) for tar in tars), TGZ, linked, SCRIPT + JAR]
    data = bytearray(draw(st.sampled_from([*samples, BZIP2_ZIP, LZMA_ZIP])))
    for _ in range(draw(st.integers(1, 4))):
        at = draw(st.integers(0, len(data) - 1))
        patch = draw(st.binary(min_size=1, max_size=8) | st.sampled_from([b"../", b"/", b"-"]))
        data[at : at + len(patch)] = patch
        start = at - at % 512
        if data[start + 257 : start + 262] == b"ustar":  # Or the checksum would catch them all.
            data[start + 148 : start + 156] = b" " * 8
            data[start + 148 : start + 155] = b"%06o\0" % sum(data[start : start + 512])
    return bytes(data[: draw(st.none() | st.integers(0, len(data)))])


def paths(*parts):
    return st.lists(st.sampled_from(parts), min_size=1, max_size=3).map("/".join)


NAMES, TARGETS = paths("a", "b", "c"), paths("a", "b", "..", ".")
TANGLES = st.lists(
    st.builds(symlink, NAMES, TARGETS)
    | st.builds(hard_link, NAMES, NAMES)
    | st.builds(file, NAMES | TARGETS),
    max_size=4,
).map(lambda members: tar_of(*members))


@settings(derandomize=True, database=None, deadline=None, max_examples=400)
@given(st.binary() | mutations() | TANGLES)
def test_any_bytes_give_a_vetted_tar_or_a_clean_error(data):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        try:
            tar = convert(data, folder)
        except TransferError:
            return
        with tarfile.open(tar) as opened:
            members = opened.getmembers()
        root = convert(tar.read_bytes(), folder, to_directory)
        for info in members:
            assert info.mode <= 0o777
            assert (root / info.name).parent.resolve() == (root / info.name).parent
            assert not {"", ".", ".."} & set(info.name.split("/"))


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    name=st.text("aé/\udce9", min_size=1, max_size=130).map("x{}x".format),
    link=st.text("bé", max_size=130),
    size=st.sampled_from([0, 1, 8**11 - 1, 8**11, 2**36]),
    mtime=st.sampled_from([0, 2**32 - 1]),
)
def test_a_header_is_written_as_tarfile_writes_it(name, link, size, mtime):
    fields = {"mode": 0o640, "mtime": mtime, "size": size}
    info, _ = member(name, linkname=link, **fields)
    written = gnu_header(entry.Entry(name=name, kind=entry.Kind.FILE, link=link, **fields))
    assert written == info.tobuf(tarfile.GNU_FORMAT, "utf-8", "surrogateescape")


@pytest.mark.parametrize(("size", "mtime"), [(0, 0), (8**11 - 1, -1), (2**36, 2**40)])
def test_a_headers_numbers_may_be_binary(size, mtime):
    header = parse_header(member("a", size=size, mtime=mtime)[0].tobuf(tarfile.GNU_FORMAT))
    assert (header.size, header.mtime) == (size, mtime)


def test_a_header_may_have_a_signed_checksum_and_spaces_in_its_numbers():
    block = bytearray(member("é")[0].tobuf(tarfile.USTAR_FORMAT, "utf-8"))
    block[100:108], block[124:136], block[148:156] = b"   755 \0", b" " * 12, b" " * 8
    block[148:155] = b"%6o\0" % sum(struct.unpack("512b", block))
    header = parse_header(bytes(block))
    assert (header.name, header.mode, header.size) == ("é", 0o755, 0)
    assert parse_header(bytes(block[:-1])) is None
