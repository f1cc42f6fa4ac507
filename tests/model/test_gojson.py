import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rep.model import gojson
from rep.model.actions import ResourceLimits
from rep.model.auction import LRPItem, TaskItem, Work
from rep.model.records import DesiredLRP, Task
from tests.support.mutations import with_a_value_changed, with_bytes_changed
from tests.support.work import download, env, lrp, serial, sh, task, timeout, upload, work


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (b"null", Work()),
        (b" {} trailing", Work()),
        (b'{"Tasks":null,"cell_id":null,"other":[1]}', Work()),
        (
            b'{"tasks":[{"taskguid":"t","MEMORYMB":5}]}',
            Work(tasks=[TaskItem(guid="t", memory_mb=5)]),
        ),
        (b'{"Tasks":[{"task_guid":"t","memory_mb":5}]}', Work(tasks=[TaskItem()])),
        (b'{"Tasks":[null]}', Work(tasks=[TaskItem()])),
        (b'{"Tasks":[{"MemoryMB":1,"memorymb":2}]}', Work(tasks=[TaskItem(memory_mb=2)])),
        (b'{"Tasks":[{"PlacementTags":[null]}]}', Work(tasks=[TaskItem(placement_tags=("",))])),
        (b'{"LRPs":[{"PROCESS_GUID":"p"}]}', Work(lrps=[LRPItem(process_guid="p")])),
        (b'{"cell_id":"a\xffb"}', Work(cell_id="a\ufffdb")),
        (b'{"cell_id":"a\\ud800b"}', Work(cell_id="a\ufffdb")),
    ],
)
def test_decodes_as_go_does(body, expected):
    assert gojson.decode(body, Work) == expected


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "empty"),
        (b"[]", "Expected `object`"),
        (b'{"Tasks":[', "invalid JSON"),
        (b'{"Tasks":[{"MemoryMB":"1"}]}', "Tasks[0].MemoryMB"),
        (b'{"Tasks":[{"MemoryMB":1.0}]}', "Tasks[0].MemoryMB"),
        (b'{"Tasks":[{"MemoryMB":true}]}', "Tasks[0].MemoryMB"),
        (b'{"Tasks":[{"MemoryMB":NaN}]}', "NaN"),
        (b'{"Tasks":[{"DiskMB":2147483648}]}', "Tasks[0].DiskMB"),
        (b'{"Tasks":[{"state":1}]}', "Tasks[0].state"),
        (b'{"Tasks":[{"state":null}]}', "Tasks[0].state"),
        (b'{"Tasks":[{"state":"running"}]}', "Tasks[0].state"),
        pytest.param(b'{"a":' * 100_000, "nested", id="deep"),
        pytest.param(
            b'{"Tasks":[{"definition":{"a":%s}}]}' % (b"[" * 300 + b"]" * 300),
            "nested",
            id="deep-and-untyped",
        ),
    ],
)
def test_refuses_what_go_refuses_and_names_the_cause(body, cause):
    with pytest.raises(gojson.DecodeError) as caught:
        gojson.decode(body, Work)
    assert cause in str(caught.value)


def test_an_unknown_key_can_be_refused_with_its_path_and_a_suggestion():
    fields = {"action": {"serial": {"actions": [{"run": {"argz": []}}]}}}
    with pytest.raises(gojson.DecodeError) as caught:
        gojson.convert(fields, Task, known_keys_only=True)
    assert (
        str(caught.value) == 'action.serial.actions[0].run.argz: unknown key; did you mean "args"?'
    )


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (Work(), '{"LRPs":null,"Tasks":null}'),
        (Work(tasks=[], cell_id="c"), '{"LRPs":null,"Tasks":[],"cell_id":"c"}'),
        (ResourceLimits(nofile=0), '{"nofile":0}'),
        ({"b": 1, "B": 2, "a": 3}, '{"B":2,"a":3,"b":1}'),
        ("<é/&>\u2028\x7f\x01\n", '"\\u003cé/\\u0026\\u003e\\u2028\x7f\\u0001\\n"'),
        (
            [0.0, 2.0, 0.5, 1e-6, 1e-7, 1e20, 1e21],
            "[0,2,0.5,0.000001,1e-7,1" + "0" * 20 + ",1e+21]",
        ),
    ],
)
def test_encodes_as_go_does(value, expected):
    assert gojson.encode(value).decode() == expected


_KEYS = st.sampled_from(["Tasks", "lrps", "MemoryMB", "state", "definition", "RootFs", "x"])
_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_KEYS, inner, max_size=3),
    max_leaves=10,
)


@given(st.binary(max_size=30) | _VALUES.map(lambda value: json.dumps(value).encode()))
def test_any_body_gives_work_that_round_trips_or_a_decode_error(body):
    try:
        work = gojson.decode(body, Work)
    except gojson.DecodeError:
        return
    assert gojson.decode(gojson.encode(work), Work) == work


_ACTION = serial(download("http://a"), timeout(5, sh("true", env=env(A="1"))), upload("f", "u"))
_VALID = [
    (Work, work(task("t", _ACTION), lrp("p", _ACTION))),
    (Task, {"task_guid": "t", "state": "Running", "memory_mb": 1, "action": _ACTION}),
    (DesiredLRP, {"ports": [8080], "routes": {"r": [{"a": 1.5}]}, "monitor": _ACTION}),
]


@pytest.mark.parametrize(("into", "valid"), _VALID, ids=[into.__name__ for into, _ in _VALID])
@settings(max_examples=200)
@given(data=st.data())
def test_a_damaged_body_gives_a_value_that_can_be_written_or_a_decode_error(into, valid, data):
    text = json.dumps(valid).encode()
    gojson.decode(text, into)
    damaged = data.draw(with_bytes_changed(text) | with_a_value_changed(text))
    try:
        value = gojson.decode(damaged, into)
    except gojson.DecodeError:
        return
    written = gojson.encode(value)
    assert gojson.encode(gojson.decode(written, into)) == written


_AUCTIONED = json.dumps(work(task("t"), lrp("p", item={"PlacementTags": ["a"]}))).encode()


@settings(max_examples=300)
@given(st.just(_AUCTIONED) | with_bytes_changed(_AUCTIONED) | with_a_value_changed(_AUCTIONED))
def test_the_fast_path_agrees_with_the_slow_one_or_declines(body):
    exact = gojson.decode_exact(body, Work)
    assert exact == gojson.decode(body, Work) if exact else body != _AUCTIONED


@pytest.mark.parametrize(
    "body", [b'{"tasks":[]}', b'{"Tasks":[{"memorymb":5}]}', b'{"LRPs":[{"Index":1}]}']
)
def test_the_fast_path_declines_a_key_in_another_case(body):
    assert gojson.decode_exact(body, Work) is None
