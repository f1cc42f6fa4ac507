import io
import json
import subprocess

import pytest

from rep.cli.lager_generate import SCENARIOS as OFFERED
from rep.simulation.generate.scripts import SCENARIOS
from rep.simulation.generate.stage import generate
from rep.testing import assert_conforms
from tests.support.agent import REP

SIGNS = {
    "push": ("URLUploader.succeeded-uploading", 2),
    "crash-loop": ("process-completed-container.succeeded-deleting-container", 5),
    "failed-download": ("download-step.fetch-failed", 1),
    "timeout": ("timeout-step.timed-out", 1),
    "full-cell": ("container-allocation-failure", 2),
}


def log_of(scenario, seed, time_format="unix-epoch"):
    log = io.BytesIO()
    generate(scenario, seed=seed, time_format=time_format, sink=log)
    return log.getvalue()


def test_every_scenario_is_offered():
    assert list(OFFERED) == list(SCENARIOS) == list(SIGNS)


@pytest.mark.parametrize("scenario", SIGNS)
def test_a_scenario_shows_its_event_conforms_and_depends_on_the_seed_alone(scenario):
    log = log_of(scenario, 1)
    suffix, count = SIGNS[scenario]
    messages = [json.loads(line)["message"] for line in log.splitlines()]
    assert sum(message.endswith(suffix) for message in messages) == count
    command = [*REP, "lager", "generate", "--scenario", scenario, "--seed", "1"]
    assert subprocess.check_output(command) == log != log_of(scenario, 2)
    assert_conforms(log, strict=True)
    assert_conforms(log_of(scenario, 3, "rfc3339"), strict=True)
