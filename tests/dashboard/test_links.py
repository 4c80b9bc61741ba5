"""A figure that is a link opens a view whose total is that figure."""

import re
import time

from playwright.sync_api import expect

from tests.dashboard.team import card, expect_spend, go, press
from tests.support.harness import call
from tests.support.processes import wait_until

DAY_MS = 86_400_000
COUNT, MONEY = "count", "money"
# A page, a link on it, and where its figure is if that is not in the link.
LINKS = [
    ("overview", ".stat.lead", MONEY),
    ("overview", "a.stat:has-text('Requests')", COUNT),
    ("overview", "a:text('1 failed')", COUNT),
    ("overview", ".caveats a:has-text('unpriced')", COUNT),
    ("overview", ".caveats a:has-text('not measured')", COUNT),
    ("overview", ".top-list li:has-text('Ana') a.muted", COUNT),
    ("overview", ".top-list li:has(a[title=Research]) a.bar", MONEY),
    ("overview?account=bo&account=cy", ".top-list li:has(a[title=Research]) a.bar", MONEY),
    ("overview?account=ana", ".top-list li:has(a[title=m]) a.bar", MONEY),
    ("explore?by=tag.customer", "tr:has-text('acme') td:nth-child(4) a", COUNT),
    ("explore?by=account", "tr:has-text('cy') td:nth-child(5) a", COUNT),
    ("explore?by=account&then=model", "tbody tr:nth-child(2) td:first-child a", MONEY),
    ("explore?tab=rankings", "tr:has-text('Ana') td:first-child a", MONEY),
    ("performance", "tr:has-text('main') td:nth-child(3) a", COUNT),
    ("live", ".stat.lead", MONEY),
    ("sessions", "tbody td:first-child a", MONEY),
    ("sessions?session=run", ".stat.lead", MONEY),
]


def test_every_kind_of_link(server, visit):
    earlier = time.time_ns() // 10**6 - 3 * DAY_MS
    server.post("/v1/directory", entries=[{"kind": "account", "id": "cy", "team": "Research"}])
    server.collect(
        call("old", earlier, account_id="cy", billable_amount="7", subscription=True),
        call("failed", earlier, "error", account_id="cy", billable_amount="0.25"),
    )
    server.catch_up()
    page = visit(server)

    for path, selector, kind in LINKS:
        go(page, path)
        link = page.locator(selector)
        if kind == MONEY:
            figure = (
                link.locator("xpath=ancestor-or-self::*[.//data][1]")
                .locator("data")
                .first.get_attribute("value")
            )
        else:
            figure = re.search(r"\d+", link.inner_text())[0]
        link.click()
        if kind == MONEY:
            total = page.locator(".stat.lead .stat-value data, .total data")
            expect(total, selector).to_have_attribute("value", figure)
        else:
            total = page.locator(".total").get_by_text(re.compile(f"^{figure} (request|attempt)"))
            expect(total.first, selector).to_be_visible()
            expect(page.locator("tbody tr"), selector).to_have_count(int(figure))

    go(page, "overview?model=m")
    (chart := card(page, "Over time").locator(".chart")).scroll_into_view_if_needed()
    # By its place, since the chart may be drawn again meanwhile.
    bar = wait_until(chart.locator("path[fill^='#']").first.bounding_box)
    page.mouse.click(bar["x"] + bar["width"] / 2, bar["y"] + bar["height"] / 2)
    expect_spend(page, 250_000)
    on_plans = page.locator(".stat", has_text="On subscriptions")
    expect(on_plans).to_contain_text("$7.00")
    on_plans.click()
    expect_spend(page, 0)
    go(page, "overview?plan=api")
    expect(page.locator(".caveats")).not_to_contain_text("subscriptions")


def test_a_long_range_is_drawn_and_exported_and_an_id_is_found(server, visit):
    page = visit(server, "/#/overview?start=2000-01-01&end=2100-01-01")
    expect_spend(page, server.amount())
    expect(page.get_by_role("alert")).to_have_count(0)
    page.get_by_role("link", name="Requests", exact=True).click()
    press(page, "Export")
    with page.expect_download() as download:
        press(page, "Download")
    assert len(download.value.path().read_text().splitlines()) == 6

    page.get_by_label("Find by id").fill(" try ")
    page.keyboard.press("Enter")

    expect(page.locator("tbody tr")).to_have_text([re.compile("2 attempts")])
