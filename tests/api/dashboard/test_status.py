"""The pages tell the truth about a cluster or a cell that is in trouble."""

import re
import signal

from playwright.sync_api import expect

from tests.support.pages import SIDEWAYS, press, rows, state
from tests.support.work import sh


def test_a_hung_cluster_and_one_that_is_going_down_are_not_live(own, tab, tmp_path):
    flags = ("--backend", "process", "--cells", "1", "--state-dir", tmp_path / "state")
    own.start(*flags, graceful_shutdown_interval="2m")
    let_go = tmp_path / "let-go"
    script = f"trap '' TERM; echo deaf; until [ -e {let_go} ]; do sleep 0.05; done"
    own.lrp("web", action=sh(script))
    own.printed("web", "deaf")
    tab.goto(own.url)
    pulse = tab.locator(".pulse")
    expect(pulse).to_have_text("Live")

    own.signal(signal.SIGSTOP)
    try:
        expect(pulse).to_have_text("Waiting")  # Only later is it "Offline".
        expect(tab.get_by_role("alert")).to_contain_text("This is how it stood at")
    finally:
        own.signal(signal.SIGCONT)
    expect(pulse).to_have_text("Live")

    own.signal(signal.SIGTERM)
    try:
        expect(pulse).to_have_text("Stopping")
        expect(tab.get_by_role("main").locator("article .pill")).to_have_text("Stopping")
        expect(rows(tab, "Workloads").locator(".pill")).to_have_text("Stopping")
    finally:
        let_go.touch()
    own.wait()
    expect(pulse).to_have_text("Offline")


def test_a_faulted_cell_says_why_on_every_page_until_it_recovers(up, tab):
    up.call("POST", "/api/faults", {"cells": "cell-1", "kind": "fail-state"})
    try:
        tab.goto(up.url)
        card = tab.get_by_role("article", name="cell-1")
        expect(card).to_contain_text(re.compile("Unhealthy.*fail-state"))
        expect(tab.locator(".tile").first).to_contain_text("2 of 3 ready")
        tab.get_by_role("link", name="1 unhealthy").click()
        expect(rows(tab, "Cells")).to_have_text([re.compile("cell-1.*Unhealthy.*fail-state")])
        tab.get_by_role("link", name="cell-1").click()
        expect(tab.locator(".callout")).to_contain_text("fail-state")
    finally:
        up.call("DELETE", "/api/faults")

    expect(state(tab)).to_have_text("Ready")
    expect(tab.locator(".callout")).to_have_count(0)
    expect(rows(tab, "Events").locator(".pill").nth(1)).to_have_text("Unhealthy")


def test_an_evacuation_with_nowhere_to_go_warns_counts_down_and_is_called_off(own, tab):
    own.start("--cells", "1", evacuation_timeout="10m", evacuation_polling_interval="50ms")
    own.lrp("web", 2)
    tab.set_viewport_size({"width": 360, "height": 700})
    tab.goto(f"{own.url}/#/cells/cell-0")
    expect(rows(tab, "Containers").locator(".pill")).to_have_text(["Running"] * 2)
    before = {each["instance_guid"] for each in own.call("GET", "/api/instances")}

    tab.get_by_role("button", name="Evacuate").click()
    dialog = tab.get_by_role("dialog")
    expect(dialog).to_contain_text("still here after 10 min is stopped")
    expect(dialog).to_contain_text("No other cell can take 2 instances of web")
    dialog.get_by_role("button", name="Evacuate").click()

    deadline = re.compile(r"\d\d:\d\d:\d\d, in (9|10) min")
    expect(tab.get_by_role("main").locator(".callout")).to_contain_text(deadline)
    expect(tab.locator(".tiles")).not_to_contain_text("free")
    assert tab.evaluate(SIDEWAYS) == 0
    tab.get_by_role("link", name="Overview").click()
    expect(tab.get_by_role("article")).to_contain_text(deadline)
    expect(tab.locator(".tile").nth(1)).to_contain_text("1 of 1 running")
    rows(tab, "Workloads").get_by_role("link", name="web").click()
    expect(tab.get_by_role("main").locator(".callout").first).to_contain_text(deadline)
    expect(tab.locator(".facts")).to_contain_text("2 of 2")

    tab.get_by_role("link", name="See the evacuation").click()
    rows(tab, "Cells").get_by_role("link", name="cell-0").click()
    press(tab, "Call off")

    expect(state(tab)).to_have_text("Ready")
    tab.goto(f"{own.url}/#/lrps/web")
    expect(rows(tab, "Instances").locator(".pill")).to_have_text(["Running"] * 2)
    assert {each["instance_guid"] for each in own.call("GET", "/api/instances")} == before
