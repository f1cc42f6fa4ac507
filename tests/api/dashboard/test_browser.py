"""The dashboard, as a person at a browser meets it."""

import re

from playwright.sync_api import expect

from tests.support.pages import SIDEWAYS, press, rows, state
from tests.support.work import sh, sim

MARKUP = '<img src=x onerror="document.title=1"><b id=intruder>&amp;</b>'


def scale(tab, instances):
    tab.get_by_role("button", name="Scale").click()
    tab.get_by_role("dialog").get_by_label("Instances").fill(str(instances))
    tab.keyboard.press("Enter")


def test_an_empty_cluster_says_what_to_try_and_then_fills_by_itself(up, tab):
    tab.goto(up.url)
    expect(tab.get_by_text(f"rep run --api {up.url} -- echo hello")).to_be_visible()
    expect(tab.locator(".zone h3")).to_have_text(["Zone z1", "Zone z2"])

    up.lrp("web", 3, memory_mb=256, ports=[8080])
    up.task("broken", action=sim(3))

    listed = rows(tab, "Workloads")
    expect(listed).to_have_text([re.compile("web.*Running3 of 3"), re.compile("status 3.*Failed")])
    route = up.url.replace("127.0.0.1", "web.localhost") + "/"
    expect(listed.locator("a.route")).to_have_attribute("href", route)
    for card in tab.get_by_role("article").all():
        memory = card.get_by_role("meter", name="Memory")
        expect(memory).to_have_attribute("aria-valuetext", "256 MB of 1 GB")
        expect(card.locator(".chip")).to_have_text([re.compile(r"web/\d")])


def test_buttons_scale_restart_stop_and_remove(up, tab):
    up.lrp("web", 2)
    up.task("job")
    tab.goto(f"{up.url}/#/lrps/web")

    with tab.expect_response(re.compile("/api/lrps/web")) as reply:
        scale(tab, 4)
    assert reply.value.json()["actual"] == []  # It could have had 250,000.
    expect(rows(tab, "Instances").locator(".pill")).to_have_text(["Running"] * 4)
    press(tab, "Restart")
    expect(tab.get_by_role("dialog")).to_be_hidden()
    assert "leaving" in {each["status"] for each in up.call("GET", "/api/timeline/web")}
    press(tab, "Stop")
    expect(tab.get_by_text("0 of 0")).to_be_visible()
    assert up.call("GET", "/api/lrps/web")["desired"]["instances"] == 0
    press(tab, "Remove")
    expect(rows(tab, "Workloads")).to_have_count(1)

    rows(tab, "Workloads").get_by_role("link", name="job").click()
    press(tab, "Stop")
    expect(state(tab)).to_have_text("Cancelled")
    assert up.call("GET", "/api/tasks/job")["failure_reason"] == "task was cancelled"


def test_a_refusal_stays_in_the_dialog_with_what_was_typed(up, tab):
    up.lrp("web")
    tab.goto(f"{up.url}/#/lrps/web")
    tab.get_by_role("button", name="Scale").click()
    dialog = tab.get_by_role("dialog")
    dialog.get_by_label("Instances").fill("7")
    up.call("DELETE", "/api/lrps/web")

    tab.keyboard.press("Enter")

    expect(dialog.get_by_role("alert")).to_contain_text('Could not scale: there is no LRP "web"')
    expect(dialog.get_by_label("Instances")).to_have_value("7")
    tab.keyboard.press("Escape")
    expect(tab.get_by_role("main")).to_contain_text('There is no LRP "web"')


def test_a_cell_is_evacuated_and_brought_back(up, tab):
    up.lrp("web", 3)
    tab.goto(f"{up.url}/#/cells/cell-0")
    expect(rows(tab, "Containers").locator(".pill")).to_have_text(["Running"])

    press(tab, "Evacuate")

    expect(state(tab)).to_have_text("Away")
    expect(rows(tab, "Events").filter(has_text="Evacuating")).to_have_count(1)
    moved = up.call("GET", "/api/lrps/web")["actual"]
    assert {each["cell_id"] for each in moved} == {"cell-1", "cell-2"}
    press(tab, "Bring back")
    expect(state(tab)).to_have_text("Ready")


def test_unplaced_work_shows_every_check_on_every_cell(up, tab):
    rules = {"placement.host_ports": "80"}
    up.lrp("proxy", 3, ports=[80], network={"properties": rules})
    up.call("GET", "/api/explain/proxy")  # Waits for its auction.
    rules["placement.affinity:host_label_soft"] = "disk=ssd"
    up.lrp("web", ports=[80], network={"properties": rules})
    tab.goto(up.url)
    expect(rows(tab, "Workloads").first).to_contain_text("host port 80/tcp held by proxy/")

    tab.get_by_role("link", name="web", exact=True).first.click()
    tab.get_by_role("link", name="See why").click()

    explained = up.call("GET", "/api/explain/web")
    cells = rows(tab, "Checks on each cell")
    expect(cells).to_have_count(3)
    expect(tab.locator(".summary")).to_contain_text(explained["remedy"])
    expect(tab.locator(".summary")).to_contain_text(re.compile("Request id[-0-9a-f]{36}"))
    for row, cell in zip(cells.all(), explained["cells"], strict=True):
        expect(row.locator(".outcome")).to_have_count(len(cell["checks"]))
        [holder] = [check["holder"] for check in cell["checks"] if check["holder"]]
        expect(row.locator(".outcome.bad")).to_contain_text([f"held by {holder}"])
        expect(row.locator(".outcome.warn")).to_have_count(1)

    tab.goto(f"{up.url}/#/lrps/proxy/placement?index=0")
    expect(tab.locator(".summary")).to_contain_text("proxy/0 was placed on")
    expect(cells.first).to_contain_text("Chosen")
    expect(tab.get_by_role("columnheader", name="Score")).to_be_visible()


def test_a_crash_has_a_lane_a_reason_and_its_output(up, tab):
    tab.goto(f"{up.url}/#/lrps/flaky")  # First, since its fourth crash is only 30 s away.
    expect(tab.get_by_role("main")).to_contain_text('There is no LRP "flaky"')
    up.lrp("flaky", action=sim(7, after="20ms", says="last words"))
    expect(rows(tab, "Instances")).to_contain_text([re.compile("status 7.*Restarts in")])

    tab.get_by_role("link", name="See the timeline").click()

    expect(tab.locator(".lane .end.bad")).to_have_count(3)
    expect(tab.locator(".lane")).to_have_count(3)
    life = ["Crashed", "Running", "Starting", "Pending"]
    expect(rows(tab, "Events").locator(".pill")).to_have_text([*life * 3, "Desired"])
    rows(tab, "Events").get_by_role("link", name="Output").last.click()
    expect(tab.get_by_role("region", name="Output")).to_have_text("last words")


def test_events_are_paused_and_resumed(up, tab):
    up.lrp("before", 0)
    tab.goto(f"{up.url}/#/events")
    newest = rows(tab, "Events").first
    expect(newest).to_contain_text(re.compile("beforeDesired.with 0 instances"))

    tab.get_by_role("button", name="Pause").click()
    up.lrp("after", 0)

    expect(tab.get_by_text("Newer events are not shown")).to_be_visible()
    expect(newest).to_contain_text("before")
    tab.get_by_role("button", name="Resume").click()
    expect(newest).to_contain_text("after")


def test_older_events_are_paged_with_none_lost(up, tab):
    for number in range(60):
        up.lrp(f"paged-{number}", 0)
    tab.goto(f"{up.url}/#/events?q=paged-")
    names = rows(tab, "Events").get_by_role("link")
    expect(names).to_have_text([f"paged-{number}" for number in range(59, 9, -1)])

    tab.get_by_role("button", name="Older").click()

    expect(tab).to_have_url(re.compile(r"until=\d{16}$"))
    expect(names).to_have_text([f"paged-{number}" for number in range(9, -1, -1)])


def test_stop_keeps_a_task_that_has_just_finished(up, tab):
    up.task("job", action=sim(hold=True, says="precious"))
    up.printed("job", "precious")
    tab.goto(f"{up.url}/#/tasks/job")
    tab.get_by_role("button", name="Stop").click()
    up.call("POST", "/api/tasks/job/cancel")

    dialog = tab.get_by_role("dialog")
    dialog.get_by_role("button", name="Stop").click()

    expect(dialog.get_by_role("alert")).to_contain_text("has already finished")
    assert "precious" in up.call("GET", "/api/output/job")
    tab.keyboard.press("Escape")
    press(tab, "Remove")
    expect(tab.get_by_text("Nothing is running yet")).to_be_visible()


def test_back_closes_a_dialog_and_puts_a_filter_back(up, tab):
    up.lrp("web")
    tab.goto(f"{up.url}/#/workloads")
    tab.get_by_role("link", name="web").click()
    tab.get_by_role("button", name="Remove").click()
    expect(tab.get_by_role("dialog")).to_be_visible()

    tab.go_back()

    expect(tab.get_by_role("dialog")).to_be_hidden()
    tab.get_by_role("link", name=re.compile("^Running")).click()
    tab.get_by_role("searchbox").fill("nothing")
    expect(rows(tab, "Workloads")).to_have_count(0)
    tab.go_back()
    expect(rows(tab, "Workloads")).to_have_count(1)
    expect(tab.get_by_role("searchbox")).to_have_value("")


def test_users_text_stays_text_and_fits_a_narrow_window(own, tab):
    own.start(zone=MARKUP, optional_placement_tags=[MARKUP])
    name, odd_route = "w" * 200, {"hostnames": ["javascript:alert(1)//"], "port": 8080}
    own.lrp(name, ports=[8080], routes={"cf-router": [odd_route]}, action=sh(MARKUP), domain=MARKUP)
    own.lrp("picky", placement_tags=[MARKUP + "!"])
    own.task("loud", action=sim(1, says=f"\x1b[31m{MARKUP}\x1b[0m\x07", log_source=MARKUP))
    tab.set_viewport_size({"width": 360, "height": 700})
    places = ["workloads", "", "cells", "cells/cell-0", "events", "lrps/picky/timeline"]
    places += [f"lrps/{name}", "lrps/picky/placement", "tasks/loud", "cells/%3Cb%20id=intruder%3E"]
    tab.goto(f"{own.url}/#/lrps/%E0")

    for place in places:
        left = tab.wait_for_selector(".page")
        tab.goto(f"{own.url}/#/{place}")
        left.wait_for_element_state("hidden")
        expect(tab.get_by_role("main")).to_contain_text("id=intruder")
        assert tab.locator("main img, #intruder, a[href^=javascript]").count() == 0, place
        assert tab.evaluate(SIDEWAYS) == 0, place
        for table in tab.locator(":not(.matrix) > .scroller").all():
            assert table.evaluate("box => box.scrollWidth - box.clientWidth") == 0, place
        if place == "tasks/loud":
            expect(tab.get_by_role("region", name="Output")).to_have_text(MARKUP)


def test_updates_leave_focus_selection_and_scroll_alone(up, tab):
    for number in range(30):
        up.lrp(f"m-{number:02}", 0)
    tab.goto(f"{up.url}/#/workloads")
    listed = rows(tab, "Workloads")
    expect(listed).to_have_count(30)
    tab.keyboard.press("/")
    tab.keyboard.type("m-")
    expect(tab).to_have_url(re.compile(r"\?q=m-$"))
    expect(tab.get_by_role("searchbox")).to_be_focused()
    link = tab.get_by_role("link", name="m-20")
    link.focus()
    link.evaluate("link => getSelection().selectAllChildren(link)")
    top = link.bounding_box()["y"]
    assert tab.evaluate("scrollY") > 0

    up.lrp("m-0")
    up.call("DELETE", "/api/lrps/m-29")
    up.call("PATCH", "/api/lrps/m-20", {"instances": 1})

    expect(listed.filter(has_text="1 of 1")).to_have_count(2)
    expect(link).to_be_focused()
    assert tab.evaluate("String(getSelection())") == "m-20"
    assert abs(link.bounding_box()["y"] - top) <= 1


def test_it_says_when_the_cluster_is_away_and_recovers(own, tab, tmp_path):
    kept = ("--state-dir", tmp_path / "state")
    own.start(*kept)
    own.lrp("web", action=sim(hold=True, says="".join(f"line {n}\n" for n in range(200))))
    tab.goto(f"{own.url}/#/lrps/web/output")
    output = tab.get_by_role("region", name="Output")
    expect(output).to_contain_text("line 199")
    assert output.evaluate("box => box.scrollTop") > 0
    output.evaluate("box => box.scrollTop = 100")
    tab.evaluate("document.dispatchEvent(new Event('visibilitychange'))")  # A new stream.
    own.call("PATCH", "/api/lrps/web", {"instances": 2})
    expect(output).to_contain_text("[1] line 199")
    assert output.evaluate("box => box.scrollTop") == 100
    assert output.text_content().count("[0] line 199") == 1

    own.stop()
    expect(tab.get_by_role("alert")).to_contain_text("The cluster is not answering")
    expect(output).to_contain_text("line 199")
    own.start(*kept)

    expect(tab.get_by_role("alert")).to_have_count(0)
    expect(output.locator(".gap")).to_contain_text(["while this page was not connected"])
    own.call("PATCH", "/api/lrps/web", {"instances": 3})
    expect(output).to_contain_text("[2] line 199")
    assert output.text_content().count("[2] line 199") == 1


def test_a_dropped_request_costs_nothing(up, tab):
    up.lrp("web")
    for path in ("ui/static/parts/zones.js", "api/lrps/web*"):
        tab.route(f"{up.url}/{path}", lambda route: route.abort(), times=1)
    tab.goto(f"{up.url}/#/lrps/web", wait_until="commit")

    scale(tab, 2)

    expect(tab.get_by_role("dialog")).to_contain_text("may or may not have happened")
    tab.keyboard.press("Enter")
    expect(tab.get_by_text("2 of 2")).to_be_visible()


def test_the_theme_follows_the_system_until_it_is_switched(own, tab):
    def brightness():
        colour = tab.evaluate("getComputedStyle(document.documentElement).backgroundColor")
        return int(re.search(r"\d+", colour)[0])

    own.start("--auctioneer", "none")
    response = tab.goto(own.url)
    policy = response.headers["content-security-policy"]
    assert {"default-src 'none'", "frame-ancestors 'none'"} <= set(policy.split("; "))
    assert "unsafe" not in policy
    expect(tab.get_by_text("There is no auctioneer")).to_be_visible()
    assert brightness() > 200
    tab.emulate_media(color_scheme="dark")
    assert brightness() < 50

    tab.get_by_role("button", name="Switch between light and dark").click()
    tab.reload()

    assert brightness() > 200


def test_many_cells_are_a_map_and_pages(own, tab):
    own.start("--cells", "130")
    own.lrp("web", 120)
    own.lrp("huge", memory_mb=2048)
    tab.goto(own.url)
    squares = tab.locator("a.square")
    expect(squares).to_have_count(130)
    expect(tab.locator("a.square.level-1")).to_have_count(120)

    squares.first.focus()
    tab.keyboard.press("Tab")  # Over the rest of its zone, to the next one's name and map.
    tab.keyboard.press("Tab")
    tab.keyboard.press("ArrowRight")
    tab.keyboard.press("Enter")
    expect(tab.get_by_role("heading", level=1)).to_have_text("cell-3")

    tab.goto(f"{own.url}/#/cells?zone=z2&page=99")
    expect(tab.locator(".pager")).to_contain_text("51\u201365 of 65")
    tab.get_by_role("searchbox").fill("cell-12*")
    expect(rows(tab, "Cells")).to_have_count(5)
    tab.goto(f"{own.url}/#/lrps/web")
    tab.get_by_role("button", name="Last").click()
    expect(rows(tab, "Instances").locator("td:first-child")).to_have_text(
        [str(index) for index in range(100, 120)]
    )
    tab.goto(f"{own.url}/#/lrps/huge/placement")
    expect(tab.locator(".pager")).to_contain_text("1\u201350 of 130")


def test_a_failed_version_leads_to_its_rollback_and_sim_has_no_usage(up, tab):
    up.lrp("web")
    good = up.until("/api/lrps/web", lambda lrp: lrp["actual"][0]["state"] == "RUNNING")["desired"]
    up.until("/api/versions/web", lambda versions: versions[0]["state"] == "current")
    up.call("PUT", "/api/lrps/web", good | {"setup": sim(3)})
    tab.goto(f"{up.url}/#/lrps/web/usage")
    expect(tab.get_by_text("The sim backend runs nothing")).to_be_visible()
    expect(tab.locator(".callout")).to_contain_text("failed, so version 1 stays")

    tab.get_by_role("link", name="See the versions").click()
    expect(rows(tab, "Versions").locator(".pill")).to_have_text(["Failed", "Serving"])
    press(tab, "Roll back")

    expect(rows(tab, "Versions").locator(".pill")).to_have_text(["Current", "Failed", "Good"])
    expect(tab.locator(".callout")).to_have_count(0)
