import re
from contextlib import closing

from playwright.sync_api import expect

from tests.dashboard.team import SPEND, amounts, card, expect_spend, go, press
from tests.dashboard.test_every_page import PAGES
from tests.support.harness import pick
from tests.support.upstream import Upstream, plain


def test_a_key_with_a_cap_a_default_with_an_override_and_offboarding(server, visit):
    page = visit(server, "/#/budgets?tab=keys")
    press(page, "Issue a key")
    page.get_by_label("Person").fill("Ana")
    page.get_by_label("At most").fill("50")
    press(page, "Issue the key")
    expect(page.get_by_label("The new key")).to_have_value(re.compile("^mb-"))
    page.keyboard.press("Escape")
    go(page, "budgets")
    press(page, "Add a budget")
    page.get_by_label("Name").fill("people")
    page.get_by_label("Limit in USD").fill("2")
    page.get_by_label("A limit for each").select_option("account")
    press(page, "Save")
    press(page.locator("tr", has_text=re.compile("^Anapeople")), "Own limit")
    page.get_by_label("Limit in USD").fill("1.75")
    press(page, "Save")
    expect(page.locator("tbody")).to_contain_text("$1.75")

    assert [pick(b, "value limit_micros") for b in server.all("/v1/budgets")] == [
        (None, 50_000_000),
        ("ana", 1_750_000),
        ("bo", 2_000_000),
    ]
    own = server.post("/v1/tokens", role="user", org_id="default", account_id="ana")["token"]
    assert amounts(card(visit(server, token=own, refusals=[401]), "Budgets"))[:3] == [
        1_500_012,
        1_750_000,
        249_988,
    ]
    go(page, "settings")
    press(page.locator("tr", has_text="Research"), "Offboard")
    press(page, "End their access")
    expect(page.locator(".notice")).to_contain_text("Keys: 1. Tokens: 1. Sign-ins: 1.")


def test_the_picker_warns_before_it_makes_an_account(server, visit):
    page = visit(server, "/#/ledger")
    card(page, "Balances").get_by_role("button", name="Top up").first.click()
    page.get_by_label("Amount in USD").fill("1")
    for text in (" ", "Anna"):
        page.get_by_label("Person").fill(text)
        press(page, "Book the entry")
    assert server.balances().keys() == {"ana", "bo"}

    page.get_by_label("Nobody is called Anna").check()
    press(page, "Book the entry")

    expect(page.locator(".notice")).to_have_text("Booked: Top-up of $1.00.")
    assert server.balances()["Anna"] == 1_000_000


def test_an_assignment_says_when_a_later_owner_takes_over(server, visit):
    server.post(
        "/v1/keys/assign", key="key-bo", account_id="ana", effective_from="2026-02-01", commit=True
    )
    page = visit(server, "/#/settings?of=key")
    row = page.locator("tr", has_text="key-bo")
    expect(row).to_contain_text("Ana")

    press(row, "Assign")
    page.get_by_label("Person").fill("bo")
    page.get_by_label("In force from").fill("2026-01-01")
    press(page, "Preview")

    expect(page.get_by_role("dialog")).to_contain_text(
        "only until Feb 1, 2026. From then on the key stays with Ana"
    )


def test_a_channel_is_added_and_tested(server, visit):
    with closing(Upstream()) as receiver:
        receiver.replies += [plain({}, 500), plain({})]
        page = visit(server, "/#/budgets?tab=alerts")
        press(page, "Add a channel")
        page.get_by_label("Name").fill("hook")
        page.get_by_label("Kind").select_option("webhook")
        page.get_by_label("Address").fill(receiver.url)
        press(page, "Add the channel")
        expect(page.get_by_label("The secret")).to_have_value(re.compile("^whsec_"))
        page.keyboard.press("Escape")
        press(page, "Test")
        press(page, "Send a test")

        expect(page.get_by_role("alert")).to_contain_text("the status 500")
        expect(card(page, "Alerts")).to_contain_text("has reached 80%: $40.00 of $50.00")
        server.delete("/v1/channels/hook")


def test_viewers_are_refused_nothing_and_offered_no_change(server, visit):
    reading = {"Filter", "Export", "Export CSV", "More", "Print", "Compare with…"}
    for more, spend in ({}, SPEND), ({"team": "Research"}, 1_500_012):
        page = visit(
            server,
            token=server.post("/v1/tokens", role="viewer", org_id="default", **more)["token"],
        )
        expect_spend(page, spend)
        for path in PAGES.split():
            go(page, path)
            offered = page.locator("button:is(.primary, .quiet):not(.icon, header *)")
            assert set(offered.all_inner_texts()) <= reading, path
