import os
import sqlite3
from contextlib import closing

import pytest

from rep.agent.state_dir import open_state_dir
from rep.model.config import Config
from rep.store.protocol import StoreError


def owner(path, **settings):
    with open_state_dir(Config(state_dir=str(path), **settings)) as state:
        return state.owner


def test_a_cell_keeps_its_identity_and_another_gets_its_own(tmp_path):
    assert owner(tmp_path / "a") == owner(tmp_path / "a") != owner(tmp_path / "b")


def test_a_cell_and_a_cluster_never_share_one(tmp_path):
    owner(tmp_path)
    with (
        pytest.raises(StoreError, match="belongs to `rep serve`"),
        open_state_dir(Config(state_dir=str(tmp_path)), cluster=True),
    ):
        pass


def test_a_second_process_is_locked_out(tmp_path):
    with (
        open_state_dir(Config(state_dir=str(tmp_path))),
        pytest.raises(match=f"in use by process {os.getpid()}"),
    ):
        owner(tmp_path)


@pytest.mark.parametrize(("key", "value"), [("backend", "process"), ("cell_id", "other")])
def test_it_refuses_another_backend_or_cell(tmp_path, key, value):
    owner(tmp_path)
    with pytest.raises(match=f'belongs to {key} .*, not "{value}"'):
        owner(tmp_path, **{key: value})


@pytest.mark.parametrize(
    ("script", "message"),
    [("PRAGMA user_version = 99", "has format 99"), ("CREATE TABLE t (x)", "other program")],
)
def test_a_store_that_it_cannot_read_is_left_untouched(tmp_path, script, message):
    store = tmp_path / "rep.db"
    with closing(sqlite3.connect(store)) as db:
        db.executescript(script)
    before = store.read_bytes()
    with pytest.raises(match=message):
        owner(tmp_path)
    assert store.read_bytes() == before


def test_only_its_own_work_directory_is_wiped(tmp_path):
    config = Config(state_dir=str(tmp_path / "state"), temp_dir=str(tmp_path))
    (tmp_path / "theirs").touch()
    with open_state_dir(config) as state:
        (state.work_dir / "stale").touch()
    with open_state_dir(config) as state:
        assert not list(state.work_dir.iterdir())
    assert (tmp_path / "theirs").exists()
