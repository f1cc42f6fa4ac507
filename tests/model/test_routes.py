import pytest
from msgspec.structs import replace

from rep.model.definitions import DesiredLRP, Network
from rep.model.routes import routes_of, unserved


def lrp(routes):
    return DesiredLRP(process_guid="web", ports=(8080,), routes=routes)


def route(*names, **more):
    return {"cf-router": [{"hostnames": list(names), **more}]}


@pytest.mark.parametrize(
    ("routes", "said"),
    [
        (route("a b"), "a b: is not served, since it is not HOST or HOST/PATH"),
        (route("a.*.com"), "a.*.com: is not served"),
        (route("a/b?c"), "a/b?c: is not served"),
        (route("a", port=9), "a: is not served, since its port"),
        (route("a", route_service_url="https://b"), "a: is refused with 501"),
        (route("a", protocol="http2"), "a: its protocol is ignored"),
        (route("a", options={"loadbalancing": "hash"}), "a: its options are ignored"),
        ({"cf-router": "a"}, "cf-router: no route is served"),
        ({"tcp-router": [{"external_port": 1024}]}, "tcp-router: TCP routes are not served"),
    ],
)
def test_what_is_not_served_is_named(routes, said):
    (problem,) = unserved(lrp(routes))
    assert problem.startswith(said)


def test_cloud_controllers_usual_route_is_served_whole():
    usual = route("a.example.com/B/", port=8080, route_service_url=None, protocol="http1")
    served = lrp(usual | {"tcp-router": [], "diego-ssh": {}})
    assert unserved(served) == ()
    assert [each.name for each in routes_of(served)] == [
        "a.example.com.localhost/b",
        "web.localhost",
    ]


@pytest.mark.parametrize(
    "entries",
    [
        [{"hostnames": ["a"], "route_service_url": "https://b"}, {"hostnames": ["A"]}],
        [{"hostnames": ["a:443"], "route_service_url": "https://b"}],
        [{"hostnames": "a", "port": "8080", "Route_Service_URL": "https://b"}],
        {"hostnames": ["a"], "route_service_url": "https://b"},
    ],
)
def test_no_mistake_in_a_route_opens_a_way_around_its_route_service(entries):
    assert {each.guarded for each in routes_of(lrp({"cf-router": entries}))} == {True}


def test_a_pushed_app_answers_only_at_its_routes():
    app = replace(lrp(route("shop")), network=Network(properties={"rep.app": "web"}))
    assert [each.name for each in routes_of(app)] == ["shop.localhost"]
