"""A large tar is unpacked in two parts at once, with the result of unpacking it whole."""

import io
import random
import tarfile

import pytest

from rep.backends.docker import tar_parts, unpacking
from rep.backends.docker.tar_parts import divide, read_part
from rep.backends.protocol import BackendError
from tests.backends.workloads import entry, script, stdout_of, write_tar

LONG = "deep/" + "n" * 150


def write_gnu_tar(path, entries):
    with tarfile.open(path, "w", format=tarfile.GNU_FORMAT) as tar:
        for info, content in entries:
            tar.addfile(info, content)
    return path


def app(folders=30):
    """Files, and far after them entries that depend on some: a newer version, and a hard link."""
    for folder in range(folders):
        yield entry(f"d{folder}", type=tarfile.DIRTYPE, mode=0o750)
        yield entry(f"d{folder}/{LONG}", b"old")
        yield from (entry(f"d{folder}/f{n}", b"%d\n" % n) for n in range(80))
    for folder in range(folders):
        yield entry(f"hard{folder}", type=tarfile.LNKTYPE, linkname=f"d{folder}/{LONG}")
        yield entry(f"again{folder}", type=tarfile.LNKTYPE, linkname=f"hard{folder}")
        yield entry(f"d{folder}/{LONG}", b"new")
        yield entry(f"soft{folder}", type=tarfile.SYMTYPE, linkname=f"d{folder}/{LONG}")


def members(data):
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        return [(m.name, m.linkname, m.isreg() and tar.extractfile(m).read()) for m in tar]


def members_of_parts(tar):
    with tar.open("rb") as file:
        return [members(b"".join(read_part(file, part, 3000))) for part in divide(tar)]


def test_the_parts_are_even_and_share_only_the_directories_that_both_need(tmp_path):
    tar = write_gnu_tar(tmp_path / "t", app())
    first, second = members_of_parts(tar)
    assert {*first, *second} == set(members(tar.read_bytes()))
    assert {content for _, _, content in {*first} & {*second}} == {False}
    assert abs(len(first) - len(second)) < 250
    for part in (first, second):
        seen = set()
        for name, _, _ in part:
            assert "/" not in name or name.partition("/")[0] in seen
            seen.add(name)


def test_a_tar_stays_whole_if_a_directory_is_listed_after_its_content(tmp_path):
    late = entry("d3/deep", type=tarfile.DIRTYPE, mode=0o700)
    assert divide(write_gnu_tar(tmp_path / "t", [*app(), late])) == []


@pytest.mark.parametrize("seed", range(5))
def test_entries_that_depend_on_each_other_stay_together_and_in_order(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(tar_parts, "_TURN_WORK", 0)
    monkeypatch.setattr(tar_parts, "_LEAST_WORK", 1)
    rng, entries = random.Random(seed), []
    for n in range(200):
        # Around the length at which a name needs a header of its own.
        new, earlier = f"{n}".ljust(rng.randint(98, 102), "x"), rng.choice(entries or [None])
        if earlier and rng.random() < 0.3:
            entries.append(entry(new, type=tarfile.LNKTYPE, linkname=earlier[0].name))
        else:
            name = earlier[0].name if earlier and rng.random() < 0.3 else new
            entries.append(entry(name, rng.randbytes(rng.choice([0, 1, 512, 513, 7000]))))
    tar = write_gnu_tar(tmp_path / "t", entries)
    first, second = members_of_parts(tar)
    for part in (first, second):
        names = {name for name, _, _ in part}
        assert part == [each for each in members(tar.read_bytes()) if each[0] in names]
        assert {link for _, link, _ in part if link} <= names


def test_a_tar_stays_whole_if_it_is_small_lopsided_or_of_another_format(tmp_path):
    assert divide(write_gnu_tar(tmp_path / "empty", [])) == []
    assert divide(write_gnu_tar(tmp_path / "small", app(folders=10))) == []
    assert divide(write_gnu_tar(tmp_path / "one", [entry("f", bytes(40 * 2**20))])) == []
    assert divide(write_tar(tmp_path / "pax", *app())) == []


@pytest.mark.docker
async def test_two_parts_give_what_the_whole_would(container, tmp_path, monkeypatch):
    tar, execute, keys, refused = write_gnu_tar(tmp_path / "t", app()), unpacking.execute, [], ()

    async def watched(engine, container_id, text, args, **options):
        keys.append(args[4][16:])
        if keys[-1] in refused:
            raise BackendError("can't fork")
        await execute(engine, container_id, text, args, **options)

    async def unpacked(to):
        keys.clear()
        await container.stream_in(tar, to=to, user="vcap")
        look = "find . | sort | xargs stat -c '%N %a %U %h'; find . -type f | sort | xargs cat"
        return await stdout_of(container, script(look, dir=to, id=to[:3]))

    monkeypatch.setattr(unpacking, "execute", watched)
    # The second part comes while the directory is made, and not yet given away.
    slow = unpacking._UNPACK.replace("$0 chown", "$0 sleep 0.3 && $0 chown")
    monkeypatch.setattr(unpacking, "_UNPACK", slow)
    in_parts = await unpacked("new/app")
    assert sorted(keys) == ["-0", "-1"]
    assert in_parts.count(b" 750 vcap ") == 30

    refused = ("-1",)
    assert await unpacked("again") == in_parts
    assert sorted(keys) == ["", "-0", "-1"]

    refused = ()
    with pytest.raises(BackendError, match=r"cannot unpack into /etc: .*Permission denied"):
        await container.stream_in(tar, to="/etc", user="vcap")

    monkeypatch.setattr(unpacking, "divide", lambda _: [])
    assert await unpacked("whole") == in_parts
