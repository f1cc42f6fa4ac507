"""`env_file`, bare names in `env`, `secrets` and `volumes`, from a file to a definition."""

import os
import re

import pytest

from rep.model import volumes
from rep.model.api import Image
from rep.model.mounted_files import SECRETS, by_directory, content_of
from rep.workloads.archives import Archive, Rules
from rep.workloads.definition import check_workloads, definition_of
from rep.workloads.env_files import parse_env
from rep.workloads.errors import WorkloadError
from rep.workloads.resolver import UNKNOWN_IMAGE, OfflineResolver
from rep.workloads.workload import read_workloads

KNOWN = {"SET": "yes", "EMPTY": ""}
LINES = {
    "A=plain text  ": "plain text",
    "  export A = 1 # why": "1",
    "A: 1": "1",
    "A=": "",
    "A=a#b=c": "a#b=c",
    r"A=C:\new": r"C:\new",
    "A=it's": "it's",
    r"A='$SET \n # it\'s' # why": r"$SET \n # it's",
    r'A="$SET\t\"\$SET\" \\n \d"': 'yes\t"$SET" \\n \\d',
    'A="two\nlines"': "two\nlines",
    "A=${SET}/$SET/$$SET/5$/$1": "yes/yes/$SET/5$/$1",
    "A=${NO:-${EMPTY:-deep}}|${EMPTY-kept}|${SET:+alt}|${NO+alt}|${SET:?why}": "deep||alt||yes",
    "B=1\nA=$B": "1",
    "SET=mine\nA=$SET": "yes",
    "A=1\nA=2": "2",
    r'A="\0101"': "A",
}


@pytest.mark.parametrize("text", LINES)
def test_a_line_means_what_it_does_to_compose(text):
    assert parse_env(text, KNOWN)["A"] == LINES[text]


def test_a_bare_name_in_an_env_file_is_left_out_if_unset():
    assert parse_env("SET\nNO\n# A=1", KNOWN) == {"SET": "yes"}


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("my settings", "is not NAME=value"),
        ("=hunter2", "is not NAME=value"),
        ('A="hunter2\nB=1', 'its opening " is never closed'),
        ("A='hunter2'3", "has text after its closing '"),
        ("A=\u201chunter2\u201d", "has curly quotes"),
        ("A=hunter2$x", "$x is not set"),
        ("A=${EMPTY:?fill it in}", "$EMPTY is not set: fill it in"),
        ("A=${hunter2", "has a ${ that names no variable"),
        ("A=${NO:-hunter2", "has a ${ that is never closed"),
        ("A=hunter2\0", "has a NUL"),
        pytest.param("A=" + "${NO:-" * 600 + "}" * 600, "is nested too deeply", id="deep"),
    ],
)
def test_a_line_that_cannot_be_read_is_named_without_its_value(text, why):
    with pytest.raises(ValueError, match=re.escape(f"line 3: {why}")) as raised:
        parse_env(f"# Settings\n\n{text}", KNOWN)
    assert "hunter2" not in str(raised.value)


def test_variables_that_double_each_other_are_cut_short():
    with pytest.raises(ValueError, match="expands to over 4 MiB"):
        parse_env("A=x\n" + "A=$A$A\n" * 100, {})


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "rep.yml").write_text(f"name: web\ncommand: x\n{text}")
        (load.workload,) = workloads = read_workloads(str(tmp_path))
        check_workloads(workloads)
        return definition_of(workloads[0], OfflineResolver())

    return load


def env_of(definition):
    return {each.name: each.value for each in definition.env}


@pytest.mark.parametrize(
    ("encoding", "newline"),
    [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")],
)
def test_an_env_file_reads_alike_however_it_was_saved(load, tmp_path, encoding, newline):
    (tmp_path / ".env").write_text('A=é\n\nB="x\ny"\nC=3', encoding=encoding, newline=newline)
    assert env_of(load("env_file: .env")) == {"A": "é", "B": "x\ny", "C": "3"}


def test_later_files_win_and_env_wins_over_all(load, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "mine")
    (tmp_path / "a").write_text("A=1\nB=1\nTOKEN=1")
    (tmp_path / "b").write_text("B=${A}2\nC=$TOKEN$B")
    for env in ("[TOKEN]", "{TOKEN: }"):
        definition = load(f"env_file: [a, {{path: none, required: false}}, b]\nenv: {env}")
        assert env_of(definition) == {"A": "1", "B": "12", "C": "mine12", "TOKEN": "mine"}
    files = load.workload.short.settings_files(tmp_path)
    assert files == [tmp_path / name for name in ("a", "none", "b")]


def copied(directory, text, image=UNKNOWN_IMAGE):
    """The names of the files that the first workload's `dir` sends."""
    names = []

    class Packing(OfflineResolver):
        def image(self, *_):
            return image

        def send_files(self, path, *, without):
            entries = Archive.of(path, rules=Rules(without=without)).entries
            names.extend(entry.name for entry in entries)
            return super().send_files(path, without=without)

    (directory / "rep.yml").write_text(text)
    check_workloads(workloads := read_workloads(str(directory)))
    definition_of(workloads[0], Packing())
    return names


def test_dir_leaves_out_the_secrets_and_env_files_of_every_workload_in_the_file(tmp_path):
    (project := tmp_path / "project").mkdir()
    for path in (*map(project.joinpath, ("app", ".env", "key", "real")), tmp_path / "far"):
        path.write_text("A=1")
    (project / "near").symlink_to("real")
    (project / "out").symlink_to("../far")
    (tmp_path / "link").symlink_to(project)
    text = """
    - {name: web, command: x, dir: ., env_file: .env}
    - {name: db, command: x, secrets: {a: ./key, b: near, c: out}}
    """
    assert copied(tmp_path / "link", text) == ["app"]


def test_dir_is_not_copied_over_what_a_volume_holds(tmp_path):
    for name in ("app", "data/db", "lib/src/a", "lib/b"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    text = "command: x\nimage: i\ndir: .\nvolumes: [./lib/src:/srv/lib/src/, d:/srv/data, e:/app]"
    assert copied(tmp_path, text, Image(workdir="/srv")) == ["app", "lib", "lib/b"]
    with pytest.raises(WorkloadError, match=r"volumes\[2\]: covers /app, so `dir` would overwrite"):
        copied(tmp_path, text, Image())


def test_root_copies_dir_in_beside_a_volume(load):
    texts = "dir: .", "dir: .\nvolumes: d:/app/lib/data"
    assert [load(text).setup.download.user for text in texts] == ["vcap", "root"]


def test_a_secret_keeps_every_byte_even_from_a_pipe(load):
    reading, writing = os.pipe()
    os.write(writing, bytes(range(256)))
    os.close(writing)
    definition = load(f"secrets: {{key.der: /dev/fd/{reading}}}")
    os.close(reading)
    (file,) = by_directory(definition.volume_mounted_files)[SECRETS]
    assert (file.path, content_of(file, SECRETS)) == ("key.der", bytes(range(256)))


def test_secrets_may_have_768_kib(load, tmp_path):
    (tmp_path / "big").write_bytes(bytes(768 * 1024))
    load("secrets: {a: big}")
    with pytest.raises(WorkloadError, match="secrets may have 768 KiB in all"):
        load("secrets: {a: big, b: rep.yml}")


def test_volumes_become_diegos_volume_mounts(load, tmp_path):
    definition = load('volumes: [data:/db, "up:/up:rw,shared", ./rep.yml:/etc/rep.yml:ro, .:/app]')
    here = tmp_path.resolve()
    wanted = ["data:/db", "up:/up:shared", f"{here}/rep.yml:/etc/rep.yml:ro", f"{here}:/app"]
    assert volumes.written(definition) == wanted
    assert volumes.writes_alone(definition)


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("volumes: /data", 'volumes[0]: "/data" is not SOURCE:PATH'),
        ("volumes: data:db", '"db" is not an absolute path in the container'),
        ("volumes: data:/a/..", "nothing can be mounted at /"),
        ("volumes: data:/.rep/run", "nothing can be mounted at /.rep/run"),
        ("volumes: data:/db:share", 'unknown option "share"; did you mean "shared"?'),
        ("volumes: src/a:/a", "write ./src/a"),
        ("volumes: ./none:/a", 'cannot read "./none": No such file'),
        ("volumes: my data:/a", '"my data" cannot name a volume'),
        ("volumes: [a:/a, b:/a/]", "two volumes are mounted at /a"),
        ("volumes: a:/a\ninstances: 2", "instances: only one instance may write"),
        ("volumes: a:/a\nplacement: {global: true}", "only one instance may write"),
        ("volumes: [data: /db]", "volumes: write each as SOURCE:PATH, with no space"),
        ("volumes: [{type: bind, source: ., target: /a}]", "volumes: write each as SOURCE:PATH"),
        ("depends_on: {db: {condition: service_healthy}}", "depends_on: write only the names"),
        ("secrets: [key]", "secrets: write each name with its file"),
        ("secrets: {key: {file: key}}", "secrets: write each name with its file"),
        ('secrets: {a: "\\0"}', "secrets.a: embedded null"),
        ("env: [NO_SUCH_VARIABLE]", 'env[0]: has no value, and you have no variable "NO_SUCH_VA'),
        ("env_file: none", 'env_file[0]: cannot read "none": No such file'),
        ("env_file: /dev/zero", "/dev/zero: is over the limit of 1 MiB"),
        ("env_file: {file: a}", "env_file[0].file: unknown key"),
        ("secrets: {../a: rep.yml}", "a secret's name must be"),
        ("secrets: {a: hunter2}", "secrets.a: must name the file that holds the secret"),
    ],
)
def test_a_mistake_is_named(load, text, why):
    with pytest.raises(WorkloadError, match=re.escape(why)) as raised:
        load(text)
    assert "hunter2" not in str(raised.value)
