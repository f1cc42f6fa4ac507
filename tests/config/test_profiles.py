import json
import random
import re

import pytest

from rep.config.profiles import load_profile
from rep.config.settings import ConfigError, load_config
from rep.lager.timeline.reader import read_containers
from rep.model.profile import Profile, Spread, draw_status
from tests.support.reference import REFERENCE


def test_fast_is_the_default_and_chaos_has_every_kind_of_trouble():
    assert load_profile("fast") == Profile()
    chaos = load_profile("chaos")
    assert {"vanish", "slow-state", "fail-state"} <= {fault.kind for fault in chaos.faults}
    assert chaos.crashes
    assert chaos.failures.download


@pytest.mark.reference
def test_realistic_spans_the_times_of_the_real_push():
    seen_s = {}
    for container in read_containers(str(REFERENCE / "cf-push.log")):
        for phase in container.phases:
            for each in (phase, *phase.parts):
                if each.outcome != "unfinished":
                    name = "action" if each.detail == "action" else each.name
                    seen_s.setdefault(name, []).append(round(each.duration_ns / 1e9, 3))
    durations = load_profile("realistic").durations
    for key in ("create", "download", "unpack", "action", "process", "upload", "destroy"):
        times_s = seen_s[{"download": "fetch", "process": "check"}.get(key, key)]
        assert getattr(durations, key) == Spread(min(times_s), max(times_s))


@pytest.mark.parametrize("given", ["slow.toml", {"durations": {"create": "1s .. 2s"}}])
def test_a_configuration_names_a_file_beside_it_or_holds_the_table(tmp_path, given):
    (tmp_path / "slow.toml").write_text('[durations]\ncreate = "1s..2s"\n')
    (path := tmp_path / "rep.json").write_text(json.dumps({"backend": "sim", "sim_profile": given}))
    config = load_config(path, environ={}, flags={}, warn=pytest.fail)
    assert config.sim_profile.durations.create == Spread(1, 2)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("caos", 'there is no profile or file "caos"; did you mean "chaos"?'),
        ("", "those shipped are chaos, fast, realistic"),
        (3, "must be a profile's name, a file or a table"),
        ({"durations": {"craete": "1s"}}, 'durations.craete: unknown key; did you mean "create"?'),
        ({"durations": {"create": 1}}, "durations.create: must be a duration or a range"),
        ({"durations": {"create": "3s..1s"}}, "must have the shorter duration first"),
        ({"durations": {"create": "-1s"}}, "must not be negative"),
        ({"durations": {"create": "999999h"}}, "at most ten years"),
        ({"failures": {"download": 5}}, "failures.download: Expected `float` <= 1"),
        ({"failures": {"download": float("nan")}}, "failures.download: Expected"),
        ({"exit_statuses": {"256": 1}}, '"256" is not a status from 0 to 255'),
        ({"exit_statuses": {"0": 0}}, "needs a status with a weight above 0"),
        ({"crashes": {"every": "0s"}}, "crashes.every: must be from 1ms"),
        ({"faults": [{"kind": "melt", "every": "1h"}]}, "use one of vanish, evacuate"),
        ({"faults": [{"kind": "vanish", "every": "1h"}]}, 'faults[0]: vanish needs a "for"'),
        ({"faults": [{"kind": "slow-state", "every": "1h", "for": "1s"}]}, 'needs a "delay"'),
    ],
)
def test_a_bad_profile_is_refused_with_its_cause(given, message):
    with pytest.raises(ConfigError, match=f"^sim_profile: .*{re.escape(message)}"):
        load_config(None, environ={}, flags={"backend": "sim", "sim_profile": given}, warn=print)


def test_an_empty_file_is_not_taken_for_the_default(tmp_path):
    (tmp_path / "empty.toml").touch()
    with pytest.raises(ConfigError, match="sets nothing"):
        load_profile("empty.toml", base=tmp_path)


def test_the_order_of_weights_changes_no_draw():
    orders = ({"0": 1, "1": 2}, {"1": 2, "0": 1})
    draws = [[draw_status(each, random.Random(n)) for n in range(20)] for each in orders]
    assert draws[0] == draws[1]
