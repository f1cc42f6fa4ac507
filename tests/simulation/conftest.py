import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from rep.cli import main

# An instance takes 4 s to create, and is healthy at its first check.
_INSTANT = dict.fromkeys(("download", "process", "destroy"), "0s")
_PROFILE = {"durations": {"create": "4s", **_INSTANT}}
_BASE = {"duration": "10m", "cells": 2, "memory_mb": 1024, "sim_profile": _PROFILE}


@pytest.fixture
def simulate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(scenario, *args, status=0):
        if isinstance(scenario, dict):
            Path("s.json").write_text(json.dumps(_BASE | scenario))
            scenario = "s.json"
        result = CliRunner().invoke(main, ["simulate", scenario, *args], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture
def runs(simulate):
    return lambda scenario, *args: json.loads(simulate(scenario, "--json", *args).stdout)["runs"]
