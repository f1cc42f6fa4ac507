"""Finds things on the dashboard's pages, and does what a person would."""

SIDEWAYS = "document.documentElement.scrollWidth - document.documentElement.clientWidth"

_SET_HIDDEN = """hidden => {
  Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
  document.dispatchEvent(new Event("visibilitychange"));
}"""


def rows(tab, table):
    return tab.get_by_role("table", name=table).locator("tbody tr")


def state(tab):
    return tab.locator(".title .pill")


def output(tab):
    return tab.get_by_role("region", name="Output")


def press(tab, verb):
    """Clicks a button, and then the one that confirms it."""
    tab.get_by_role("main").get_by_role("button", name=verb).click()
    tab.get_by_role("dialog").get_by_role("button", name=verb).click()


def set_hidden(tab, hidden):
    """Tells the page that its tab is hidden or shown. A headless browser hides none by itself."""
    tab.evaluate(_SET_HIDDEN, hidden)
