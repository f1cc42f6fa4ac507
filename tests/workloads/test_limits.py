"""Files at each limit are read. Past it they are refused, however small they are."""

import json
import tomllib
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rep.config import tls
from rep.config.files import ConfigError, read_table
from rep.config.settings import load_config
from rep.config.toml_documents import toml_document
from rep.model.config import Config
from rep.workloads import workload
from rep.workloads.archives import Archive
from rep.workloads.definition import check_workloads
from rep.workloads.errors import WorkloadError
from rep.workloads.files import read_documents
from rep.workloads.workload import read_workloads


def listed(item, count):
    return f"[{','.join([item] * count)}]"


def aliased(value, times):
    return f"a: &a {value}\nb: {listed('*a', times)}\n"


def dotted(dots):
    return "".join(f"k{n}.a = 1\n" for n in range(dots))


def written(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    return tmp_path / name


@pytest.mark.parametrize(
    ("name", "make", "limit", "error"),
    [
        ("w.json", "{}".ljust, 4 * 2**20, "is over the limit of 4 MiB"),
        ("w.yml", lambda n: aliased(listed("1", 999), n), 500, "over 500,000 values"),
        ("w.yml", lambda n: aliased("x" * 2**14, n), 1024, "over 16 MiB of text"),
        ("w.toml", lambda n: ".".join("a" * n) + " = 1", 128, "more than 128 parts"),
        ("w.toml", lambda n: f"[{' . '.join(['a'] * n)}]", 128, "more than 128 parts"),
        ("w.toml", lambda n: "t = {" + "'a'." * (n - 1) + '"b" = 1}', 128, "more than 128 parts"),
        ("w.toml", dotted, 50_000, "line 50001: the keys so far have more than 50,000 dots"),
    ],
)
def test_both_sides_of_a_limit(name, make, limit, error, tmp_path):
    assert len(read_documents(written(tmp_path, name, make(limit)), name)) == 1
    with pytest.raises(WorkloadError, match=error):
        read_documents(written(tmp_path, name, make(limit + 1)), name)


TOWER = "a0: &a0 [x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} {'[' * 100}*a{n}{']' * 100}\n" for n in range(40)
)
UPLOADS = {"command": "x", "workdir": "/w" * 50_000, "uploads": dict.fromkeys(range(9000), "f")}
EXHAUSTING = {
    "long-alias.yml": (aliased("x" * 100_000, 30_000), "over 16 MiB of text"),
    "documents.yml": ("---\n".join([aliased(listed("1", 699), 700)] * 300), "line 5: the file"),
    "merges.yml": (f"a: &a {{b: {'x' * 99_999}}}\n<<: {listed('*a', 9999)}", "16 MiB of text"),
    "tower.yml": (TOWER + "kind: *a40", "nested too deeply"),
    "base-60.yml": ("instances: !!int " + "59:" * 9999 + "59", "number is too long"),
    "no-number.yml": ("instances: !!int ''", "does not fit its !! tag"),
    "key.toml": (".".join("a" * 20_000) + " = 1", "line 1: a key has more than 128 parts"),
    "unfinished.toml": (".".join("a" * 20_000), "more than 128 parts"),
    "hex.toml": ("instances = 0x" + "f" * 9999, "number is too long"),
    "exponent.json": ('{"instances": 1e99999999999999999999}', "out of range"),
    "workloads.json": (listed("{}", 10_001), "more than 10,000 workloads"),
    "workdir.json": (json.dumps(UPLOADS), "definition: is over the limit of 2 MiB"),
    "word.json": (json.dumps({"command": "x" * 3 * 2**20}), "is over the limit of 2 MiB"),
}


@pytest.mark.parametrize("name", EXHAUSTING)
def test_a_file_that_would_exhaust_the_reader_is_refused(name, tmp_path):
    text, error = EXHAUSTING[name]
    path = written(tmp_path, name, text)
    tracemalloc.start()
    try:
        with pytest.raises(WorkloadError, match=f"{name}.*{error}"):
            check_workloads(read_workloads(str(path)))
        assert tracemalloc.get_traced_memory()[1] < 40 * 2**20
    finally:
        tracemalloc.stop()


def test_the_number_of_workloads(tmp_path, monkeypatch):
    monkeypatch.setattr(workload, "MAX_WORKLOADS", 2)
    assert len(read_workloads(str(written(tmp_path, "w.json", "{}" * 2)))) == 2
    with pytest.raises(WorkloadError, match="more than 2 workloads"):
        read_workloads(str(written(tmp_path, "w.json", "{}" * 3)))


DOTS = "a." * 200 + "a = 1"


@given(st.lists(st.sampled_from(['"', "'", '"""', "'''", "\\", "\n", "#", DOTS]), max_size=6))
def test_dots_in_toml_strings_and_comments_are_no_keys(pieces):
    for quote in ('"', "'", '"""', "'''"):
        text = f"k = {quote}{''.join(pieces)}{quote} # {DOTS}\n"
        try:
            expected = tomllib.loads(text)
        except ValueError:
            continue
        if "a" not in expected:
            assert toml_document(text, float) == expected
        with pytest.raises(ValueError, match="more than 128 parts"):
            toml_document(text + DOTS, float)


def test_settings_have_the_same_guards(tmp_path):
    with pytest.raises(ConfigError, match="more than 128 parts"):
        read_table(written(tmp_path, "rep.toml", EXHAUSTING["key.toml"][0]))
    path = written(tmp_path, "rep.json", json.dumps(dict.fromkeys(range(50_050), 1)))
    with pytest.raises(ConfigError, match="and 50,000 more unknown keys"):
        load_config(path, environ={}, flags={}, warn=pytest.fail)


@pytest.mark.parametrize(
    ("unit", "limit", "error"), [("#", 2**20, "limit of 1 MiB"), ("\n", 10_000, "10,000 lines")]
)
def test_the_size_of_an_ignore_file(unit, limit, error, tmp_path):
    written(tmp_path, ".repignore", unit * limit)
    assert Archive.of(tmp_path).entries == ()
    written(tmp_path, ".repignore", unit * (limit + 1))
    with pytest.raises(ValueError, match=rf"\.repignore: .*{error}"):
        Archive.of(tmp_path)


def test_the_size_of_a_file_of_certificates(tmp_path, monkeypatch):
    monkeypatch.setattr(tls, "MAX_PEM_BYTES", 2**20)
    config = Config(path_to_ca_certs_for_downloads=str(written(tmp_path, "ca", "#" * 2**20)))
    assert len(tls._read(config, "path_to_ca_certs_for_downloads")) == 2**20
    written(tmp_path, "ca", "#" * (2**20 + 1))
    with pytest.raises(tls.TLSError, match="over the limit of 1 MiB"):
        tls._read(config, "path_to_ca_certs_for_downloads")
