"""`rep apply --watch`"""

import signal
from contextlib import contextmanager
from pathlib import Path

import pytest

from rep.cli.watched import Watched
from tests.cli.terminal import on_docker, until
from tests.support.engine import ensure_image


def save(name, text):
    """Saves as many editors do: to another file, which then takes the name."""
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(f"{name}~").write_text(text)
    Path(f"{name}~").replace(name)


@contextmanager
def watching(rep):
    """Yields a function that waits for some text, after whatever it last waited for."""
    log, read = Path("watch.log"), 0  # Among the watched files, as a user's may be.

    def expect(text):
        nonlocal read
        until(lambda: text in log.read_text()[read:] or process.poll() is not None)
        read = log.read_text().index(text, read) + len(text)

    command = ("apply", "--watch", "--wait")
    with log.open("w") as out, rep.spawn(*command, stdout=out, stderr=out) as process:
        yield expect
        expect("Watching for changes")
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130


def test_it_survives_a_broken_file_and_leaves_a_hopeless_wait(rep):
    save(".repignore", "watch.log")
    save("rep.yml", "name: [")
    with watching(rep) as expect:
        expect("invalid YAML")
        stuck = "name: w\ndir: .\ncommand: sleep 600\nports: [8080]\nstart_timeout: 1h"
        save("rep.yml", f"{stuck}\nenv_file: a.env")
        expect("a.env")
        save("a.env", "A=1")
        expect("w: created")
        save("rep.yml", "name: t\nkind: task\ndir: .\ncommand: cat a.env")
        expect("t: succeeded")
        save("a.env", "A=2")
        expect("Changed: a.env\nt: changed")
        expect("t: succeeded")
    assert rep("logs", "t").stdout.endswith("A=2")


@on_docker
def test_it_survives_a_broken_build_and_builds_only_what_has_changed(rep):
    base = ensure_image("rep-test/base:v1")
    save("app/Dockerfile", f"FROM {base}\nCOPY word /\n")
    save("rep.yml", "name: t\nkind: task\nbuild: app\ncommand: cat /word")
    with watching(rep) as expect:
        expect("build: failed for t")
        save("app/word", "one")
        expect("t: succeeded")
        save("rep.yml", "name: t\nkind: task\nbuild: app\ncommand: wc -c /word")
        expect("Changed: rep.yml\nt: changed")
        expect("t: succeeded")
    assert rep("logs", "t").stdout.endswith("3 /word\n")


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        *(("rep.yml", True), ("a.env", True), ("optional.env", True), ("key", True)),
        *(("src/deep/new.py", True), ("src/.repignore", True), ("extra/file", True)),
        *(("app/new", True), ("app/.dockerignore", True), ("app/logs/keep", True)),
        *(("dev.Dockerfile", True), ("dev.Dockerfile.dockerignore", True)),
        *(("src/a.log", False), ("app/logs/a", False), ("app/.git/index", False)),
        *(("src/.a.py.swp", False), ("app/4913", False), ("src/#a.py#", False), ("other", False)),
    ],
)
def test_what_counts_as_a_change(name, counts, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for each in ("a.env", "key", "dev.Dockerfile", "extra/file"):
        save(each, "")
    save("src/.repignore", "*.log")
    save("app/.dockerignore", "\ufefflogs\r\n!logs/keep\r\n")
    save(
        "rep.yml",
        "build: {context: app, dockerfile: ../dev.Dockerfile}\ndir: src\nsecrets: {key: key}\n"
        "env_file: [a.env, {path: optional.env, required: false}]\n"
        "setup: {download: {from: extra, to: /extra}}",
    )
    watched = Watched(["."])
    assert (watched.problem, watched.look()) == ("", watched.state)
    save(name, "A=1")
    assert (watched.look() != watched.state) is counts


def test_stdin_cannot_be_watched(rep):
    assert "stdin" in rep("apply", "--watch", "-", status=2).stderr
