"""One walk through the dashboard of a real cluster on Docker."""

import re

import pytest
from playwright.sync_api import expect

from tests.cli.terminal import Terminal
from tests.support.engine import TOOLBOX
from tests.support.pages import SIDEWAYS, output, rows

pytestmark = pytest.mark.docker

DATABASE = """
name: db
command: head -c 2097152 /dev/zero >own; echo {says}; exec nc -lk -p 5432 -e true
ports: [5432]
memory: 32M
disk: 20M
"""


def test_a_project_is_seen(own, tab, tmp_path):
    flags = ("--backend", "docker", "--cells", "1", "--state-dir", tmp_path / "state")
    own.start(*flags, toolbox_image=TOOLBOX, unhealthy_monitoring_interval="100ms")
    rep = Terminal(own.url)
    rep("apply", "-", stdin=DATABASE.format(says="first"))
    tab.set_viewport_size({"width": 360, "height": 700})
    tab.goto(f"{own.url}/#/lrps/db/output")

    expect(output(tab)).to_contain_text("first")
    facts = tab.locator(".facts")
    expect(facts).to_contain_text(re.compile(r"Addresses127\.0\.0\.1:\d+.*db\.apps\.internal"))
    expect(facts.locator("a.route")).to_have_count(0)

    tab.get_by_role("navigation", name="Sections").get_by_role("link", name="Usage").press("Enter")
    [memory, disk] = (rows(tab, "Usage").get_by_role("meter", name=n) for n in ("Memory", "Disk"))
    expect(memory).to_have_attribute("aria-valuetext", re.compile(r"^[1-9].* [KM]B of 32 MB$"))
    expect(disk).to_have_attribute("aria-valuetext", re.compile(r"^2(\.\d)? MB of 20 MB$"))
    expect(rows(tab, "Usage")).to_contain_text([re.compile(r"db/0.*% of a core")])
    assert tab.evaluate(SIDEWAYS) == 0
