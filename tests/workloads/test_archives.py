"""Packing a local directory."""

import io
import os
import shutil
import tarfile

import pytest

from rep.workloads import archives
from rep.workloads.archives import Archive, Rules


def make(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def packed(archive):
    out = io.BytesIO()
    archive.write(out, lambda done, total: None)
    return out.getvalue()


def members(path, **options):
    with tarfile.open(fileobj=io.BytesIO(packed(Archive.of(path, **options)))) as tar:
        return {member.name: member for member in tar}


def test_the_same_tree_gives_the_same_bytes_and_any_checkout_the_same_digest(tmp_path):
    first = make(tmp_path / "a", {"b/ü.txt": "1", "a": "2"})
    copy = shutil.copytree(first, tmp_path / "b")
    assert packed(Archive.of(first)) == packed(Archive.of(copy))
    os.utime(copy / "a", (5, 5))
    (copy / "a").chmod(0o600)
    assert Archive.of(first).digest() == Archive.of(copy).digest()
    assert (members(copy)["a"].mtime, members(copy)["a"].mode) == (5, 0o644)


def test_every_real_change_changes_the_digest(tmp_path):
    file = make(tmp_path, {"a": "1"}) / "a"
    digests = [Archive.of(tmp_path).digest()]
    for change in (
        lambda: file.write_text("2"),
        lambda: file.chmod(0o744),
        lambda: file.rename(tmp_path / "b"),
        lambda: file.mkdir(),
        lambda: (file / "link").symlink_to("../b"),
    ):
        change()
        digests.append(Archive.of(tmp_path).digest())
    assert len(set(digests)) == 6
    assert members(tmp_path)["a/link"].linkname == "../b"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_ignore_file(tmp_path, encoding):
    rules = "*.log\r\n!keep.log\r\n# comment\r\n\r\n  .env  \r\n/build/\r\né\r\n".encode(encoding)
    names = [
        "a.log",
        "keep.log",
        ".env",
        "build/x",
        "src/build/x",
        ".git/HEAD",
        "rep.yml",
        "e\u0301",
    ]
    make(tmp_path, {".repignore": rules, **dict.fromkeys(names, "")})
    os.mkfifo(tmp_path / "fifo")
    kept = members(tmp_path, rules=Rules(without=frozenset([tmp_path / "rep.yml"])))
    assert list(kept) == ["keep.log", "src", "src/build", "src/build/x"]


def test_an_archive_goes_as_it_is_and_another_file_alone(tmp_path):
    make(tmp_path, {"a.zip": "PK", "run.sh": "x"})
    assert packed(Archive.of(tmp_path / "a.zip")) == b"PK"
    assert list(members(tmp_path / "run.sh")) == ["run.sh"]


def test_a_link_that_leaves_is_refused_with_a_remedy(tmp_path):
    (tmp_path / "out").symlink_to("../x")
    with pytest.raises(ValueError, match=r"out is a link to outside .* list it in \.repignore"):
        Archive.of(tmp_path)


def test_a_file_that_changes_meanwhile_is_not_sent_under_the_old_digest(tmp_path):
    archive = Archive.of(make(tmp_path, {"a": "1"}))
    (tmp_path / "a").write_text("22")
    with pytest.raises(ValueError, match="a changed while it was packed"):
        packed(archive)


def test_too_many_files(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "MAX_ENTRIES", 2)
    assert len(Archive.of(make(tmp_path, dict.fromkeys("ab", ""))).entries) == 2
    with pytest.raises(ValueError, match="over 2 files"):
        Archive.of(make(tmp_path, dict.fromkeys("abc", "")))
