import re
import time
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.dashboard.team import SPEND, expect_spend, go, press
from tests.support.harness import call

AXE = Path(__file__).parents[2] / "web" / "node_modules" / "axe-core" / "axe.min.js"
PAGES = (
    "overview explore?by=model&then=account explore?tab=rankings explore?tab=activity performance"
    " live requests requests?event=big ledger ledger?tab=entries ledger?tab=statement quality"
    " ledger?tab=fixed"
    " ledger?tab=bills ledger?tab=imports settings settings?tab=tokens settings?tab=prices"
    " settings?tab=markups"
    " budgets budgets?tab=keys budgets?tab=alerts settings?tab=sign-ins settings?tab=audit"
    " sessions sessions?session=run"
)
PHONE = {"viewport": {"width": 375, "height": 700}, "locale": "zh-CN", "color_scheme": "dark"}


def faults_of(page):
    if not page.evaluate("'axe' in window"):
        page.evaluate(AXE.read_text(encoding="utf-8"))
    found = page.evaluate("axe.run({resultTypes: ['violations']}).then(r => r.violations)")
    faults = [
        (each["id"], each["nodes"][0]["html"])
        for each in found
        if each["impact"] in ("serious", "critical")
    ]
    if page.evaluate("document.documentElement.scrollWidth > innerWidth"):
        faults.append("wider than the screen")
    # An amount that is cut at a table's edge reads as another amount.
    cut = "all => all.filter(t => t.offsetWidth > t.parentNode.clientWidth).map(t => t.innerText)"
    return faults + page.locator("table").evaluate_all(cut)


@pytest.mark.parametrize("screen", [{}, PHONE], ids=["desk", "phone"])
def test_every_page_is_accessible_and_fits(server, visit, screen):
    page = visit(server, **screen)
    for path in PAGES.split():
        go(page, path)
        assert faults_of(page) == [], path
    assert page.locator("html").get_attribute("lang") == screen.get("locale", "en")

    user = server.post("/v1/tokens", role="user", org_id="default", account_id="ana")["token"]
    for token in (user, None):
        page = visit(server, token=token, **screen)
        go(page, "")
        assert faults_of(page) == []


def test_empty_books_say_how_to_send_and_show_the_first_call(serve, visit):
    server = serve()
    page = visit(server)
    expect(page.get_by_role("heading", name="No calls yet")).to_be_visible()
    expect(page.locator("main")).to_contain_text("This server has no proxy of its own")
    server.entry("t", "topup", 1, account_id="ana")
    page.reload()
    expect(page.get_by_role("heading", name="No calls yet")).to_be_visible()

    server.collect(call("a", time.time_ns() // 1_000_000, billable_amount="0.004"))

    expect(page.locator(".stat.lead")).to_contain_text("$0.004")


def test_a_failure_is_said_and_can_be_retried(server, visit):
    page = visit(server, "/#/settings", refusals=[503])
    failure = {"code": "UNAVAILABLE", "message": "the database is busy"}
    page.route("**/v1/stats/events*", lambda route: route.fulfill(status=503, json=failure))
    page.goto("/#/requests")
    expect(page.get_by_role("alert")).to_contain_text("The server is busy")

    page.unroute_all()
    press(page, "Try again")

    expect(page.locator("tbody tr")).to_have_count(5)


def test_live_polls_only_while_it_is_seen(server, visit):
    def become(state):
        page.evaluate(
            """value => {
                Object.defineProperty(document, "visibilityState", {value, configurable: true});
                document.dispatchEvent(new Event("visibilitychange", {bubbles: true}));
            }""",
            state,
        )

    page = visit(server, "/#/settings")
    page.clock.install()
    go(page, "live")
    expect_spend(page, SPEND)
    become("hidden")
    page.evaluate("() => {const f = fetch; calls = 0; fetch = (...a) => (calls++, f(...a))}")
    server.collect(call("later", time.time_ns() // 1_000_000, output_tokens=1))
    server.catch_up()

    page.clock.run_for(120_000)
    assert page.evaluate("calls") == 0

    become("visible")
    expect_spend(page, SPEND + 10)
    with page.expect_request("**/v1/stats/realtime*"):
        page.clock.run_for(3_500)

    page.get_by_label("Refresh", exact=True).select_option("paused")
    expect(page).to_have_url(re.compile("every=paused"))
    # The address changes first, and the page only once it has been drawn again.
    expect(page.get_by_label("Refresh", exact=True)).to_have_value("paused")
    page.clock.run_for(3_500)
    page.evaluate("calls = 0")
    page.clock.run_for(10_000)
    assert page.evaluate("calls") == 0
