import psutil
import pytest

from rep.cluster import log_files
from rep.cluster.log_files import LogFiles


def test_a_thousand_logs_hold_no_file_open(tmp_path):
    with LogFiles(tmp_path, on_loss=pytest.fail) as logs:
        for line in (b"one\n", b"two\n"):
            for n in range(1000):
                logs.sink(f"cell-{n}").write(line)
        assert logs.read("cell-999") == b"one\ntwo\n"
        assert not [file for file in psutil.Process().open_files() if str(tmp_path) in file.path]
        logs.sink("cell-0").write(b"last\n")
    assert (tmp_path / "cell-0.log").read_bytes() == b"one\ntwo\nlast\n"


def test_a_full_log_is_set_aside(tmp_path, monkeypatch):
    monkeypatch.setattr(log_files, "MAX_FILE_BYTES", 5)
    with LogFiles(tmp_path, on_loss=pytest.fail) as logs:
        for line in (b"a long line\n", b"new\n"):
            logs.sink("cell").write(line)
            logs.read("cell")
    assert [path.read_bytes() for path in sorted(tmp_path.iterdir())] == [
        b"new\n",
        b"a long line\n",
    ]


def test_a_loss_is_reported_once(tmp_path):
    (tmp_path / "cell.log").mkdir()
    losses = []
    with LogFiles(tmp_path, on_loss=losses.append) as logs:
        for _ in range(3):
            logs.sink("cell").write(b"line\n")
            logs.read("other")
    assert len(losses) == 1
