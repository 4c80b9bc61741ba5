import re
import time

from playwright.sync_api import expect

from tests.dashboard.team import SPEND, amounts, card, expect_spend, press
from tests.support.harness import SERVICE_TOKEN


def test_by_the_printed_link_once_then_by_a_token_and_out(server, visit, cli):
    link = cli("tokens", "link", "--url", server.url).out.strip()
    page = visit(server, link, token=None, refusals=[401])
    expect_spend(page, SPEND)
    assert ("code" in page.url, page.evaluate("document.cookie")) == (False, "")

    press(page, "Sign out")
    expect(page.get_by_label("Token")).to_be_focused()
    page.goto(link)
    expect(page.get_by_role("alert")).to_contain_text("This link has been used")
    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("This token is unknown")
    page.get_by_label("Token").fill(SERVICE_TOKEN)
    page.keyboard.press("Enter")
    expect_spend(page, SPEND)


def test_a_user_sees_their_own_money_and_nothing_else(server, visit):
    made = server.post("/v1/tokens", role="user", org_id="default", account_id="ana")
    page = visit(server, "/#/settings", token=None, refusals=[401])
    page.get_by_label("Token").fill(made["token"])
    press(page, "Sign in")

    expect_spend(page, 1_500_012)
    assert amounts(page.locator(".stat", has_text="Balance")) == [server.balances()["ana"]]
    expect(card(page, "Recent requests")).to_contain_text(re.compile("Pending.*Settled late"))
    expect(page.locator("body")).not_to_contain_text(re.compile("token|script|Settings", re.I))

    server.request("DELETE", f"/v1/tokens/{made['id']}")
    page.goto("/#/overview?range=7d")  # which asks again, unless a late query has been refused
    expect(page.get_by_label("Token")).to_be_visible()
    expect(page.get_by_role("alert")).to_contain_text("Your sign-in has expired, or was ended")


def test_a_company_sign_in_is_renewed_after_its_hour_on_the_same_page(server, visit):
    def provider(route):
        page.request.post("/ui/session", data={"token": SERVICE_TOKEN}, headers=own)
        route.fulfill(status=303, headers={"Location": "/"})

    page, own = visit(server, "/#/requests", None, [401]), {"X-Meterbook-Page": "1"}
    page.route("**/ui/sso/offered", lambda route: route.fulfill(body="true"))
    page.route("**/ui/sso", provider)
    page.reload()
    press(page, "Sign in with your company account")
    expect(page.locator("tbody tr").first).to_be_visible()
    expect(page.locator("[aria-busy=true]")).to_have_count(0)
    page.wait_for_load_state("networkidle")  # or one of its first requests would be refused

    page.clock.set_system_time(time.time() + 3_601)
    page.context.clear_cookies()
    with page.expect_request("**/ui/sso"):
        page.get_by_label("Range").select_option("7d")

    expect(page.get_by_label("Range")).to_have_value("7d")
    assert "#/requests" in page.url


def test_a_used_link_strands_nobody_and_another_tabs_sign_in_is_followed(server, visit, cli):
    link = cli("tokens", "link").out.strip()
    page = visit(server, link, token=None, refusals=[401])
    expect_spend(page, SPEND)
    page.goto(link)
    expect(page.locator(".notice")).to_contain_text("You are still signed in")

    other = cli("tokens", "link", "--role", "user", "--account", "ana").out.strip()
    page.context.new_page().goto(other)

    expect(page.get_by_role("heading", name="Ana")).to_be_visible()
    expect_spend(page, 1_500_012)
