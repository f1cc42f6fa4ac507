import io
import os
import signal
import subprocess
import sys

import pytest
from click.testing import CliRunner

from rep.cli.lager_options import wants_color
from rep.cli.lager_view import pretty
from rep.lager import follow
from rep.lager.logger import Level
from rep.lager.pretty import PrettySink
from rep.lager.render import new_logger

COMMAND = [sys.executable, "-m", "rep", "lager", "pretty"]


def write_log(sink):
    root = new_logger("rep", sink, clock=lambda: 1_700_000_000_250_500_000, level=Level.DEBUG)
    operation = root.session("operation", {"container-guid": "task-1"})
    operation.info("starting")
    step = operation.session("run").session("step", {"to": "a b"})
    step.debug("running")
    step.error("failed", ValueError("\x1b[2J\nno"))
    for _ in range(9):
        other = root.session("operation", {"container-guid": "task-10"})
    other.info("finished")


@pytest.fixture
def log():
    write_log(sink := io.BytesIO())
    return sink.getvalue()


def shown(log, *args):
    result = CliRunner().invoke(pretty, ["-", *args], input=log)
    assert result.exit_code == 0
    return result.stdout


def test_a_line_says_what_the_sessions_above_it_have_not(log):
    assert shown(log).splitlines() == [
        "2023-11-14 (UTC)",
        "22:13:20.250 INFO  task-1   1 operation.starting container-guid=task-1",
        '22:13:20.250 DEBUG task-1       1.1.1 run.step.running to="a b"',
        r'22:13:20.250 ERROR task-1       1.1.1 run.step.failed error="\u001b[2J\nno" to="a b"',
        "22:13:20.250 INFO  task-10  10 operation.finished container-guid=task-10",
    ]


@pytest.mark.parametrize(
    ("args", "levels"),
    [
        (["--guid", "task-1"], "INFO DEBUG ERROR"),
        (["--session", "1"], "INFO DEBUG ERROR"),
        (["--session", "1.1"], "DEBUG ERROR"),
        (["--level", "info"], "INFO ERROR INFO"),
        (["--guid", "task-10", "--level", "error"], ""),
    ],
)
def test_selection(log, args, levels):
    lines = shown(b"a title\n" + log, *args).splitlines()[1:]
    assert " ".join(line.split()[1] for line in lines) == levels


def test_a_line_whose_parents_are_hidden_is_whole(log):
    assert "operation.run.step.failed container-guid=task-1" in shown(log, "--level", "error")


def test_control_characters_stay_text_wherever_they_are(log):
    for word in (b"task-1", b"starting", b"to", b"1.1.1"):
        log = log.replace(word, rb"\u001b\u009b\r\u202e")
    text = shown(b"panic: \x1b[2J\n" + log)
    assert text.startswith("panic: \\x1b[2J\n")
    assert text.replace("\n", "").isprintable()


def test_colour_is_for_terminals(log, monkeypatch):
    assert "\x1b[1;31mERROR" in shown(log, "--color", "always")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", "")
    assert wants_color()
    monkeypatch.setenv("NO_COLOR", "1")
    assert not wants_color()


def test_the_sink_writes_what_the_command_shows(log):
    write_log(PrettySink(live := io.BytesIO(), color=False))
    assert live.getvalue().decode() == shown(log)


def test_following_through_pieces_truncation_and_rotation(tmp_path, monkeypatch):
    path, rotated = tmp_path / "rep.log", tmp_path / "rep.log.1"

    def append(to, text):
        with to.open("a") as file:
            file.write(text)

    # One of these happens each time that the reader waits.
    happenings = [
        lambda: append(path, "ond line\n"),
        lambda: path.write_text("truncated, and already longer than before\n"),
        lambda: path.rename(rotated),
        path.touch,
        lambda: append(rotated, "a straggler\n"),
        lambda: (append(rotated, "the last\n"), append(path, "the new file\n")),
    ]
    monkeypatch.setattr(follow, "sleep", lambda _: happenings.pop(0)())
    path.write_text("the first line\nthe sec")
    lines = follow.follow_lines(path)
    assert [next(lines).text for _ in range(6)] == [
        b"the first line",
        b"the second line",
        b"truncated, and already longer than before",
        b"a straggler",
        b"the last",
        b"the new file",
    ]


@pytest.mark.parametrize("source", ["-", "rep.log"])
def test_lines_come_at_once_and_ctrl_c_is_quiet(log, tmp_path, source):
    (tmp_path / "rep.log").write_bytes(log)
    with subprocess.Popen(
        [*COMMAND, "--follow", source],
        cwd=tmp_path,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
    ) as process:
        try:
            process.stdin.write(log)
            process.stdin.flush()
            assert b"finished" in [process.stdout.readline() for _ in range(5)][-1]
        finally:
            process.send_signal(signal.SIGINT)
        assert (process.wait(), process.stderr.read()) == (130, b"")


def test_a_closed_pipe_is_quiet(log):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "wb") as pipe:
        done = subprocess.run([*COMMAND, "-"], input=log, stdout=pipe, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (0, b"")
