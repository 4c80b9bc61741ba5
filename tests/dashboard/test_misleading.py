"""What a screen says must be whole, must say whose it is, and must outlive its dialog."""

import io
import re
import time
from collections import Counter
from datetime import UTC, datetime, timedelta

from playwright.sync_api import expect
from pypdf import PdfReader

from tests.dashboard.team import SPEND, card, expect_spend, go, press
from tests.support.harness import call

AMOUNT = re.compile(r"-?\$[\d,.]+")
PHONE = {"viewport": {"width": 375, "height": 700}, "has_touch": True, "is_mobile": True}


def test_statements_print_whole_say_whose_they_are_and_warn_before_closing(server, visit):
    last_month = datetime.now(UTC).replace(day=1) - timedelta(days=1)
    at, statement = last_month.isoformat(), f"ledger?tab=statement&month={last_month:%Y-%m}"
    long = "a-name-with-no-spaces-that-is-wider-than-half-of-the-page@research.example.com"
    entries = [{"kind": "account", "id": long, "team": "Research"}]
    entries += [{"kind": "account", "id": "cy", "name": "ANA"}]
    server.post("/v1/directory", entries=entries)
    server.collect(
        call("1", at, account_id=long, project=long, billable_amount="987654.32"),
        call("2", at, account_id="ana", billable_amount="105.19", subscription=True),
        call("4", at, account_id="ana", billable_amount="0.105", output_tokens=9_876_543_210),
        call("5", at, account_id="cy", billable_amount="0.105", input_tokens=9_876_543_210),
        call("3", at, account_id="ana", model="in-house", output_tokens=1),
    )
    server.catch_up()
    page = admin = visit(server, f"/#/ledger?tab=fixed&month={last_month:%Y-%m}")
    press(page, "Add a fixed cost")
    page.get_by_label("Name").fill("a-seat-with-a-name-that-has-no-spaces-and-is-long")
    page.get_by_label("USD each month").fill("200")
    page.get_by_role("dialog").locator("input[list]").fill("ana")
    press(page, "Save")
    expect(page.locator("tbody")).to_contain_text("Costs more than it saves $105.19")
    user = visit(
        server,
        token=server.post("/v1/tokens", role="user", account_id="ana", org_id="default")["token"],
    )

    kinds = ("", "&for=team:Research", "&for=account:ana", "&by=team", "&by=project", "&by=model")
    for page, kind in [(user, ""), *((admin, kind) for kind in kinds)]:
        go(page, f"{statement}&balances=shown{kind}")
        expect(page.locator("table")).to_contain_text("$200.00")
        # In each group, the printed balances lead from the opening to the closing.
        balances = page.locator("td:last-child data").evaluate_all("all => all.map(d => d.value)")
        closings = page.locator("tr", has_text="Closing balance").locator("data")
        closed = closings.evaluate_all("all => all.map(d => d.value)")
        if "by=project" not in kind and "by=model" not in kind and page is not user:
            assert sum(map(int, balances)) == 2 * sum(map(int, closed)), kind
        shown = page.locator("table data").all_inner_texts()
        pages = PdfReader(io.BytesIO(page.pdf(format="A4"))).pages
        printed = AMOUNT.findall(" ".join(each.extract_text() for each in pages))
        assert (Counter(printed), "$105.19" in shown) == (Counter(shown), True), kind
        # A PDF keeps text that runs off the page, so its place is checked at the paper's width.
        page.emulate_media(media="print")
        page.set_viewport_size({"width": 680, "height": 900})
        assert page.evaluate("document.querySelector('table').getBoundingClientRect().right") <= 680
        page.emulate_media(media="null")

    go(page, statement)
    expect(page.locator("table")).to_contain_text(
        re.compile(r"Ana \(ana\).*Subtotal\$200\.1[01].*ANA \(cy\)")
    )
    go(page, f"{statement}&for=account:cy")
    expect(page.locator("h2")).to_contain_text("ANA (cy)")
    go(page, f"{statement}&for=team:Research")
    expect(page.locator("table")).not_to_contain_text("alance")
    go(page, f"{statement}&for=account:")
    expect(page.locator("table")).to_contain_text("All of The org itself")
    press(page, "Close the month")
    expect(page.get_by_role("dialog")).to_contain_text(
        re.compile("for the whole org default.*requests with no price: 1")
    )

    red = {"period": "month", "action": "block", "limit_micros": 1, "where": {"team": ["Research"]}}
    server.put("/v1/budgets/team", **red)
    server.put("/v1/budgets/one", **red | {"where": {"account": ["ana"]}})
    lead = server.post("/v1/tokens", role="viewer", org_id="default", team="Research")["token"]
    page = visit(server, token=lead)
    for path, labels in (
        (statement, "All of Research"),
        ("budgets", r"Person: Anaone.*Team: Researchteam"),
    ):
        go(page, path)
        expect(page.locator("main")).to_contain_text(re.compile(labels))
        expect(page.locator("main")).not_to_contain_text("The whole org")
    expect(page.locator("main > .problem")).to_contain_text("your team's budget is used up")


def test_a_change_keeps_what_others_did_and_its_failure_outlives_its_row(server, visit):
    each = {"period": "month", "action": "block", "each": "account", "limit_micros": 50_000_000}
    server.put("/v1/budgets/people", **each)
    page = visit(server, "/#/budgets", refusals=[404])

    press(page.locator("tr", has_text="Ana"), "Edit")
    server.put("/v1/budgets/people", **each, overrides={"bo": 7})
    page.get_by_label("Limit in USD").fill("60")
    press(page, "Save")
    expect(page.locator(".notice")).to_contain_text("is saved")
    stored = server.get("/v1/budgets")["items"][0]["budget"]
    assert (stored["limit_micros"], stored["overrides"]) == (60_000_000, {"bo": 7})

    press(page.locator("tr", has_text="Ana"), "Edit")
    press(page, "Remove")
    server.delete("/v1/budgets/people")
    press(page, "Remove the budget")
    expect(page.get_by_role("dialog")).to_have_count(0)
    expect(page.locator(".notice")).to_contain_text(
        "Not done: Remove the budget · people. It was not"
    )


def test_a_form_undoes_no_markup_fixed_cost_or_move_that_it_did_not_show(server, visit):
    markup = {"multiplier": "2", "effective_from": "2026-01-01"}
    seat = {"amount_micros": 5, "from_month": "2026-01", "account_id": "ana"}
    page = visit(server, "/#/settings")
    for tab, path, body, field, change in (
        ("settings?tab=markups", "markups", markup, "Multiplier", {"where": {"team": ["Sales"]}}),
        ("ledger?tab=fixed", "fixed-costs", seat, "USD each month", {"to_month": "2026-02"}),
    ):
        server.put(f"/v1/{path}/x", **body)
        go(page, tab)
        press(page, "Edit")
        theirs = server.put(f"/v1/{path}/x", **body | change)
        page.get_by_label(field).fill("3")
        press(page, "Save")
        expect(page.get_by_role("alert")).to_contain_text("Someone has changed or removed this")
        assert server.get(f"/v1/{path}/x") == theirs
        page.keyboard.press("Escape")
    expect(page.locator("tbody")).to_contain_text("2026-02")
    press(page, "Edit")
    page.get_by_label(field).fill("3")
    press(page, "Save")
    expect(page.locator(".notice")).to_have_text("Done: Save · x")

    go(page, "settings")
    press(ana := page.locator("tr", has_text=re.compile("^ana")), "Edit")
    server.post("/v1/directory", entries=[{"kind": "account", "id": "ana", "team": "Sales"}])
    page.get_by_label("Name", exact=True).fill("Anna")
    press(page, "Save")
    expect(ana).to_contain_text("AnnaSales")
    press(ana, "Edit")
    page.get_by_label("In this team since").fill("2026-03-01")
    press(page, "Save")
    expect(page.locator(".notice")).to_have_text(
        "The calls of Anna (ana) count under Sales from Mar 1, 2026."
    )


def test_a_change_that_stops_halfway_says_that_a_part_is_booked(server, visit):
    def in_two_parts(route):
        if route.request.post_data_json.get("cursor"):
            return route.fulfill(status=503)
        answer = route.fetch().json()
        return route.fulfill(json=answer | {"next_cursor": "more" if answer["committed"] else None})

    server.price(model="in-house", input="1", output="2")
    page = visit(server, "/#/quality", refusals=[503])
    page.route("**/v1/ledger/settle", in_two_parts)
    press(card(page, "Unpriced models"), "Settle")
    press(page, "Settle now")

    expect(page.locator(".notice")).to_contain_text("A part is booked. It is safe to send this")
    expect(page.locator(".notice")).not_to_contain_text("Not done")
    page.unroute_all(behavior="wait")


def test_on_a_phone_a_good_link_survives_and_a_refused_person_learns_why(server, visit, cli):
    team = {"period": "month", "action": "block", "where": {"team": ["Research"]}}
    server.put("/v1/budgets/team", **team, limit_micros=1)
    server.collect(call("no", time.time_ns() // 10**6, "rejected", account_id="ana"))
    server.catch_up()
    link = cli("tokens", "link", "--role", "user", "--account", "ana").out.strip()
    page = visit(server, token=None, refusals=[429], **PHONE)
    page.get_by_label("Token").wait_for()
    page.route("**/ui/session", lambda route: route.fulfill(status=429), times=1)

    page.goto(link)
    expect(page.get_by_role("alert")).to_contain_text("Wait a minute")
    press(page, "Try again")

    expect(page.locator("main > .problem")).to_have_text(
        re.compile(r"Your calls are being refused until \w+ 1, 00:00, because your team's budget")
    )
    expect(card(page, "Recent requests").locator("tbody tr").first).to_contain_text("Refused")
    chart = card(page, "Over time").locator(".chart")
    chart.tap(position={"x": 200, "y": 100})
    chart.get_by_role("link", name="Open").tap()
    expect(page).to_have_url(re.compile("start="))

    key = server.post("/v1/keys", account_id="cy", name="Laptop", cap_micros=5)
    page = visit(server, token=server.as_("user", account_id="cy").headers["Authorization"][7:])
    expect(card(page, "Budgets")).to_contain_text("You · Key: Laptop")
    server.delete(f"/v1/keys/{key['id']}")
    page.reload()
    expect(page.locator("main > .problem")).to_contain_text("each has expired or was revoked")


def test_a_comparison_and_a_sort_stay_with_what_they_were_chosen_for(server, visit):
    yesterday = f"{datetime.now(UTC) - timedelta(days=1):%Y-%m-%d}"
    page = visit(server, "/#/overview?range=today")
    expect(card(page, "Why it changed")).to_contain_text("Against")
    press(page, "Compare with…")
    for field in ("First day", "Last day"):
        expect(page.get_by_label(field)).to_have_value(yesterday)
    press(page, "Apply")
    press(page, "Use the period before")
    expect(page).not_to_have_url(re.compile("against"))

    go(page, "overview?against=2026-01-01_2026-02-01")
    expect_spend(page, SPEND)
    card(page, "Over time").get_by_text("Table and export").click()
    expect(card(page, "Over time").locator("tfoot td").nth(1)).to_have_text("$4.50")
    card(page, "Over time").locator("tbody a").last.click()
    expect(page).to_have_url(re.compile(r"overview\?start=[\d-]+&end=[\d-]+$"))

    go(page, "explore?by=account")
    press(card(page, "Every row"), "Requests")
    page.goto(f"{page.url}&then=model")
    press(page, "中文")
    expect(page.locator("th[aria-sort=descending]")).to_have_text("请求")


def test_look_alikes_parts_and_empty_channels_are_told_apart(server, visit):
    now_ms = time.time_ns() // 10**6
    server.post("/v1/directory", entries=[{"kind": "account", "id": "a", "name": "A"}])
    server.collect(
        call("own", now_ms, account_id="a", output_tokens=1),
        call("stray", now_ms, account_id="A", output_tokens=2),
        call("early", now_ms - 40 * 86_400_000, session_id="run", output_tokens=50_000),
    )
    server.catch_up()
    server.put("/v1/channels/hook", webhook="http://127.0.0.1:9/", alerts=["budget.threshold"])
    page = visit(server, "/#/ledger?tab=balances")
    expect(page.locator("tbody td:first-child")).to_contain_text(["id:A", "A", "Ana"])

    go(page, "sessions?session=run")
    expect(page.locator("main")).to_contain_text("only part of the session. All of it cost: $2.00")
    press(card(page, "Call by call"), "Output")
    expect(card(page, "Call by call").locator("tbody tr").first).to_contain_text("100K")

    go(page, "performance")
    errors = card(page, "Errors by class")
    errors.get_by_text("Table and export").click()
    errors.locator("tbody tr", has=page.get_by_role("cell", name="1", exact=True)).click()
    expect(page.locator("p.total")).to_contain_text("1 attempt")
    go(page, "performance")
    expect(card(page, "Percentiles over time")).to_contain_text("lack a timing: 2.")

    go(page, "budgets?tab=alerts")
    press(card(page, "Channels"), "Edit")
    page.get_by_role("checkbox").first.uncheck()
    press(page, "Save")
    expect(page.get_by_role("dialog")).to_contain_text("Choose at least one alert.")
    page.get_by_role("checkbox").last.check()
    press(page, "Save")
    expect(page.get_by_role("dialog")).to_have_count(0)
    [stored] = server.all("/v1/channels")
    assert (stored["where"], stored["alerts"]) == ("127.0.0.1", ["digest.weekly"])


def test_no_page_adds_a_subscription_to_money(server, visit):
    now, run = datetime.now(UTC).isoformat(), {"session_id": "run", "account_id": "ana"}
    server.collect(call("plan", now, billable_amount="100", subscription=True, **run))
    server.catch_up()
    page = visit(server)
    user = visit(server, token=server.as_("user", account_id="ana").headers["Authorization"][7:])

    paths = ("overview", "overview?stack=none", "explore?by=account", "explore?tab=rankings")
    paths += ("explore?tab=activity", "live", "sessions", "sessions?session=run")
    for shown, path in [*((page, path) for path in paths), (user, "")]:
        go(shown, path)
        expect(shown.locator("main")).to_contain_text("$100.00")
        assert not re.search(r"\$10[14]\.5", shown.locator("main").text_content()), path
    expect(user.locator("main")).to_contain_text("Subscriptions took $100.00")
    go(page, "overview")
    expect(card(page, "Where it goes")).not_to_contain_text("$100.00")
    page.get_by_role("link", name="Charts of spend leave out $100.00").click()
    expect(card(page, "Where it goes")).to_contain_text("$100.00")
    go(page, "ledger")
    expect(page.get_by_role("row").filter(has_text="Ana")).to_contain_text("-$91.50$100.00")
