import pytest

from rep.model import gojson
from rep.model.definitions import DesiredLRP, Network, TaskDefinition
from rep.model.placement import NO_RULES, Affinity, HostPort, parse_rules, rules_of
from rep.model.placement_settings import PlacementSettings
from rep.model.placement_table import PlacementTable, expression, to_properties
from rep.model.validation import InvalidDefinitionError


def lrp(properties):
    return DesiredLRP(process_guid="web", domain="d", ports=(53, 8080), network=Network(properties))


def test_work_with_no_placement_key_has_no_rules():
    assert rules_of(DesiredLRP()) is NO_RULES
    assert rules_of(lrp({"policy_group_id": "x"})) is NO_RULES


@pytest.mark.parametrize("prefix", ["placement.", "io.rancher.scheduler."])
def test_every_kind_of_rule_is_read_under_both_prefixes(prefix):
    properties = {
        "host_ports": "80:8080, 53/udp",
        "label.app": "web",
        "global": "true",
        "affinity:host_label": "disk=ssd,rack=a",
        "affinity:container_soft_ne": "proxy",
    }
    rules = rules_of(lrp({prefix + key: value for key, value in properties.items()}))
    assert rules.host_ports == (HostPort(80, 8080, "tcp"), HostPort(53, 53, "udp"))
    assert (rules.labels, rules.is_global) == ({"app": "web"}, True)
    assert rules.affinities == (
        Affinity("container", "proxy", negated=True, soft=True),
        Affinity("host_label", "disk=ssd"),
        Affinity("host_label", "rack=a"),
    )


@pytest.mark.parametrize(
    ("key", "value", "why"),
    [
        ("host_ports", "70000:8080", "port 70000 is not from 1 to 65535"),
        ("host_ports", "80:81", "container port 81 is not in ports"),
        ("host_ports", "80:8080,80:53", "80/tcp is given twice"),
        ("host_ports", "", "is not HOST"),
        ("host_ports", "80/sctp", "is not HOST"),
        ("host_port", "80", 'did you mean "host_ports"'),
        ("global", "yes", 'must be "true" or "false"'),
        ("label.domain", "x", "set automatically"),
        ("label.a b", "x", "not a label key"),
        ("label.app", "a\nb", "printable"),
        ("affinity:host_label", "ssd", "is not KEY=VALUE"),
        ("affinity:host_label", "a=b," * 500, "at most 100"),
        ("affinity:host_label_ne_soft", "a=b", "unknown placement key"),
        ("affinity:container", "a/b", "is not a guid"),
    ],
)
def test_a_bad_rule_is_refused_by_its_key(key, value, why):
    with pytest.raises(InvalidDefinitionError) as raised:
        rules_of(lrp({f"placement.{key}": value}))
    assert f"network.properties.placement.{key} (" in str(raised.value)
    assert why in str(raised.value)


def test_one_key_under_both_prefixes_is_refused():
    with pytest.raises(InvalidDefinitionError, match="already given as io"):
        rules_of(lrp({"placement.global": "true", "io.rancher.scheduler.global": "false"}))


@pytest.mark.parametrize(
    "properties", [{"placement.global": "true"}, {"placement.host_ports": "1"}]
)
def test_a_task_can_neither_be_global_nor_have_ports(properties):
    with pytest.raises(InvalidDefinitionError, match="only an LRP"):
        rules_of(TaskDefinition(network=Network(properties)))


@pytest.mark.parametrize(
    ("table", "exclusive"),
    [
        ({"host_ports": (8080,)}, True),
        ({"is_global": True}, True),
        ({"require": ("container!=web",)}, True),
        ({"require": ("label.domain!=d",)}, True),
        ({"require": ("label.app!=x",), "labels": {"app": "x"}}, True),
        ({"prefer": ("label.app!=x",), "labels": {"app": "x"}}, False),
        ({"require": ("host.app!=x",), "labels": {"app": "x"}}, False),
        ({"require": ("container!=db", "label.app!=x")}, False),
    ],
)
def test_exclusive_work_cannot_run_beside_its_replacement(table, exclusive):
    assert rules_of(lrp(to_properties(PlacementTable(**table)))).exclusive is exclusive


def test_the_table_goes_to_properties():
    written = {
        "host_ports": [53, "80:8080"],
        "labels": {"app": "web"},
        "global": True,
        "require": ["container != proxy", "host.disk == ssd", "host.a=b=c"],
        "prefer": ["label.app!=web"],
    }
    properties = to_properties(gojson.convert(written, PlacementTable, known_keys_only=True))
    assert properties == {
        "placement.host_ports": "53:53/tcp,80:8080/tcp",
        "placement.label.app": "web",
        "placement.global": "true",
        "placement.affinity:container_ne": "proxy",
        "placement.affinity:host_label": "disk=ssd,a=b=c",
        "placement.affinity:container_label_soft_ne": "app=web",
    }
    spelt = set(map(expression, parse_rules(properties).affinities))
    assert spelt == {"container!=proxy", "host.disk=ssd", "host.a=b=c", "label.app!=web"}


@pytest.mark.parametrize("text", ["disk=ssd", "host.disk", "host.a=b,c=d", "container="])
def test_a_bad_expression_is_refused_by_its_place_in_the_table(text):
    with pytest.raises(InvalidDefinitionError, match=r"placement\.prefer\[1\]"):
        to_properties(PlacementTable(prefer=("host.a=b", text)))


@pytest.mark.parametrize(
    ("settings", "why"),
    [
        ({"plugins": [{"name": "a"}]}, "plugin_dir: required"),
        ({"plugin_dir": "d", "plugins": [{"name": "a"}] * 2}, "listed twice"),
        ({"plugin_dir": "d", "plugins": [{"name": "a", "weight": -1}]}, "weight"),
        ({"plugin_dir": "d", "plugins": [{"name": "a", "weight": float("inf")}]}, "weight"),
        ({"starting_container_weight": float("nan")}, "starting_container_weight"),
    ],
)
def test_bad_settings_are_refused(settings, why):
    with pytest.raises(gojson.DecodeError, match=why):
        gojson.convert(settings, PlacementSettings)
