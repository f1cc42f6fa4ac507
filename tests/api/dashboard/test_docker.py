"""One walk through the dashboard of a real cluster on Docker."""

import re

import pytest
from playwright.sync_api import expect

from tests.cli.terminal import Terminal
from tests.support.engine import TOOLBOX
from tests.support.pages import SIDEWAYS, output, press, rows

pytestmark = pytest.mark.docker

DATABASE = """
name: db
command: head -c 2097152 /dev/zero >own; echo {says}; exec httpd -f -p 5432
ports: [5432]
memory: 32M
disk: 20M
volumes: [data:/data]
secrets: {{password: {secret}}}
"""


def go(tab, navigation, name):
    tab.get_by_role("navigation", name=navigation).get_by_role("link", name=name).press("Enter")


def test_a_project_is_seen(own, tab, tmp_path):
    flags = ("--backend", "docker", "--cells", "1", "--state-dir", tmp_path / "state")
    own.start(
        *flags,
        toolbox_image=TOOLBOX,
        unhealthy_monitoring_interval="100ms",
        graceful_shutdown_interval="1s",
    )
    rep = Terminal(own.url)
    (secret := tmp_path / "secret").write_text("hunter2")
    rep("apply", "-", stdin=DATABASE.format(says="first", secret=secret))
    tab.set_viewport_size({"width": 360, "height": 700})
    tab.goto(f"{own.url}/#/lrps/db/output")

    expect(output(tab)).to_contain_text("first")
    facts = tab.locator(".facts")
    expect(facts).to_contain_text(re.compile(r"Addresses127\.0\.0\.1:\d+.*db\.apps\.internal"))
    expect(facts).to_contain_text("Volumesdata:/dataSecretspassword")
    assert "hunter2" not in tab.content()
    expect(facts.locator("a.route")).to_have_count(0)

    go(tab, "Sections", "Usage")
    [memory, disk] = (rows(tab, "Usage").get_by_role("meter", name=n) for n in ("Memory", "Disk"))
    expect(memory).to_have_attribute("aria-valuetext", re.compile(r"^[1-9].* [KM]B of 32 MB$"))
    expect(disk).to_have_attribute("aria-valuetext", re.compile(r"^2(\.\d)? MB of 20 MB$"))
    expect(rows(tab, "Usage")).to_contain_text([re.compile(r"db/0.*% of a core")])
    assert tab.evaluate(SIDEWAYS) == 0

    rows(tab, "Usage").get_by_role("link", name="db/0").press("Enter")
    expect(tab.get_by_role("navigation", name="Details")).to_be_visible()
    rep("apply", "-", stdin=DATABASE.format(says="second", secret=secret))
    go(tab, "Details", "Versions")
    expect(rows(tab, "Versions").first).to_contain_text(re.compile("Current.*Changed command"))
    tab.get_by_role("button", name="Roll back to version 1").press("Enter")
    tab.keyboard.press("Tab")
    tab.keyboard.press("Enter")
    expect(rows(tab, "Versions").first).to_contain_text(re.compile("Current.*back to version 1"))
    assert tab.evaluate(SIDEWAYS) == 0
    assert rep("logs", "db").stdout == "db/0 | first\n"

    go(tab, "Sections", "Volumes")
    expect(rows(tab, "Volumes")).to_contain_text([re.compile("data.*db")])
    expect(tab.get_by_role("button", name="Remove")).to_have_count(0)
    assert tab.evaluate(SIDEWAYS) == 0
    rep("rm", "db")
    press(tab, "Remove")
    expect(tab.get_by_text("No volumes yet")).to_be_visible()
