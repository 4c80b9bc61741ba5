import csv
import re
import socket

from playwright.sync_api import expect

from tests.dashboard.team import SCRIPT, SPEND, amounts, card, expect_spend, go, press
from tests.support.harness import call, pick
from tests.support.processes import wait_until


def test_from_the_total_to_a_request_and_its_refund(server, visit):
    page = visit(server)
    expect_spend(page, SPEND)
    expect(page.locator(".stat.lead")).to_contain_text("$4.50")
    expect(page.locator(".caveats")).to_contain_text(re.compile("1 unpriced.*1 not measured"))
    by_model = server.get("/v1/stats/analysis", by="model")["rows"]
    assert amounts(card(page, "Models")) == [3_000_000, 1_500_012]
    assert [row["amount_micros"] for row in by_model] == [3_000_000, 1_500_012, 0]
    expect(card(page, "Models").locator("li", has_text="in-house")).to_contain_text("Unpriced")

    card(page, "People").get_by_role("link", name="Ana", exact=True).click()
    page.reload()
    expect_spend(page, server.amount(account="ana"))
    expect(page.locator(".chip")).to_contain_text("Ana")
    page.locator(".stat.lead").click()
    expect(page.locator("tbody tr")).to_have_count(3)
    assert amounts(page.locator("tbody")) == [12, 1_500_000]
    expect(page.locator("tbody")).to_contain_text("$0.000012")

    page.get_by_text("2 attempts").click()
    drawer = page.get_by_role("dialog", name="Request", exact=True)
    expect(drawer).to_contain_text(re.compile(r"Attempt 1.*429.*Attempt 2.*\$0\.500000", re.S))
    press(drawer, "Refund")
    page.get_by_label("Amount in USD").fill("0.25")
    page.get_by_label("Reason").fill("It looped")
    press(page, "Book the refund")
    expect(drawer).to_contain_text("It looped")
    assert server.postings()[-1] == ("refund", "ana", -250_000)

    page.keyboard.press("Escape")
    go(page, "overview")
    expect_spend(page, SPEND - 250_000)


def test_filter_sort_and_export(server, visit):
    page = visit(server, "/#/explore?by=account")
    table = card(page, "Every row")
    assert amounts(table.locator("tbody")) == [3_000_000, 1_500_012]
    press(table, "Requests")
    page.reload()
    assert amounts(table.locator("tbody")) == [1_500_012, 3_000_000]

    press(page, "Filter")
    page.get_by_role("checkbox", name=re.compile("^m ")).check()
    press(page, "Apply")
    expect(page).to_have_url(re.compile("model=m"))
    expect(table.locator(".total data")).to_have_attribute("value", "1500012")
    expect(page).to_have_url(re.compile("sort=Every.row.*-Requests"))
    press(table, "Export every figure")
    with page.expect_download() as download:
        press(page, "Download")

    rows = csv.DictReader(download.value.path().read_text(encoding="utf-8-sig").splitlines())
    assert [pick(row, "account amount_micros") for row in rows] == [("ana", "1500012"), ("bo", "0")]


def test_price_a_model_preview_and_settle(server, visit):
    page = visit(server, "/#/quality")
    press(card(page, "Unpriced models"), "Set a price")
    page.locator("[name=input]").fill("3")
    page.locator("[name=output]").fill("7.5")
    press(page, "Preview")
    assert amounts(page.get_by_role("dialog")) == [6_750]
    assert (server.amount(), server.all("/v1/prices", model="in-house")) == (SPEND, [])

    press(page, "Save and settle")

    expect(card(page, "Unpriced models")).to_contain_text("Every measured call has a price.")
    assert server.postings()[-1] == ("late_settlement", "ana", 6_750)


def test_a_top_up_and_a_refused_amount(server, visit):
    page = visit(server, "/#/ledger")
    row = card(page, "Balances").locator("tr", has_text="Research")
    press(row, "Top up")
    page.get_by_label("Amount in USD").fill("1,5")
    press(page, "Book the entry")
    expect(page.get_by_role("alert")).to_contain_text("Write the amount like 12.50")

    page.get_by_label("Amount in USD").fill("0.07")
    press(page, "Book the entry")

    expect(row.locator("data")).to_have_attribute("value", "8569988")
    assert server.balances()["ana"] == 8_569_988


def test_a_name_stays_text_in_lists_legends_and_tooltips(server, visit):
    page = visit(server)
    expect(card(page, "People")).to_contain_text(SCRIPT)
    expect(card(page, "Over time").locator(".legend")).to_contain_text(SCRIPT)
    card(page, "Over time").locator(".chart path[fill^='#']").last.hover(force=True)

    expect(page.locator(".tip")).to_contain_text(SCRIPT)
    expect(page.locator("body :is(script, img[onerror])")).to_have_count(0)


def test_a_senders_gap_is_shown_and_a_key_is_assigned(server, visit):
    page = visit(server, "/#/quality")
    expect(card(page, "Sources")).to_contain_text(re.compile("gateway2 missingNumbers 1.2"))

    go(page, "settings?of=key")
    press(page.locator("tr", has_text="key-bo"), "Assign")
    page.get_by_label("Person").fill("Ana")
    page.get_by_label("In force from").fill("2026-01-01")
    press(page, "Preview")
    assert amounts(page.get_by_role("dialog")) == [server.amount(account="bo")] == [3_000_000]
    press(page, "Assign and move")

    expect(page.get_by_role("dialog")).to_have_count(0)
    assert server.amount(account="ana") == SPEND


def test_a_digest_and_a_network_failure_are_shown_for_people(serve, visit):
    digest = "0123456789abcdef" * 4
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        server = serve(METERBOOK_CPA_URL=url, METERBOOK_CPA_KEY="k")
        server.collect(call("a", virtual_key_id=digest))
        server.catch_up()
        wait_until(lambda: "Connection refused" in str(server.diagnostics()["sources"]))

        page = visit(server, "/#/quality")
        expect(card(page, "Sources")).to_contain_text("It cannot be reached (Connection refused).")
    go(page, "settings?of=key")
    press(page.locator("tr", has_text="0123456789ab…"), "Edit")

    dialog = page.get_by_role("dialog", name="0123456789ab…", exact=True)
    expect(dialog.get_by_label("Id", exact=True)).to_have_value(digest)


def test_a_months_end(serve, visit, tmp_path):
    server, imported = serve(), {"import_id": "imp-000000000001", "billable_amount": "5"}
    server.collect(
        call(
            "a",
            "2026-03-02T10:00:00Z",
            account_id="ana",
            provider_code="acme",
            billable_amount="9.97",
        ),
        call("b", "2026-03-02T11:00:00Z", account_id="bo", provider_code="acme", **imported),
    )
    server.catch_up()
    (bill := tmp_path / "bill.csv").write_text("day,model,amount\n02/03/2026,m,10.00\n")

    page = visit(server, "/#/ledger?tab=imports", refusals=[400])
    press(page, "Undo")
    expect(page.get_by_role("dialog")).to_contain_text("-$5.000000")
    press(page, "Undo this import")
    expect(page.locator("tbody")).to_contain_text("Undone")

    press(page, "Bills")
    press(page, "Load a bill")
    page.get_by_label("File").set_input_files(bill)
    page.get_by_label("Provider").fill("acme")
    press(page, "Load")
    expect(page.get_by_role("alert")).to_contain_text("'02/03/2026' could be two dates")
    page.get_by_label("How dates are written").select_option("dmy")
    press(page, "Load")
    expect(card(page, "acme")).to_contain_text("The books explain 99.7% of this bill.")
    press(page, "Load a bill")
    page.get_by_label("File").set_input_files(bill)
    page.get_by_role("dialog").get_by_label("Provider").fill("acme")
    page.get_by_label("How dates are written").select_option("dmy")
    press(page, "Load")
    expect(page.locator("body")).to_contain_text("It replaces $10.00 that an earlier bill had")

    press(page, "Statements")
    page.get_by_label("For", exact=True).select_option("account:ana")
    press(page, "Close the month")
    press(page, "Close 2026-03")
    expect(page.locator("main")).to_contain_text("so this will not change")
    page.emulate_media(media="print")
    expect(page.locator("tbody")).to_contain_text("$9.97")
    expect(page.get_by_role("button", name="Print")).to_be_hidden()


def test_a_preview_that_has_gone_stale_is_not_booked(server, visit):
    server.price(model="in-house", input="1", output="2")
    page = visit(server, "/#/quality")
    press(card(page, "Unpriced models"), "Settle")
    assert amounts(page.get_by_role("dialog")) == [2_000]
    server.price(model="in-house", input="10", output="20")

    press(page, "Settle now")

    expect(page.get_by_role("alert")).to_contain_text("This has changed since it was shown")
    expect(page.get_by_role("dialog").locator("data")).to_have_attribute("value", "20000")
    assert server.amount() == SPEND


def test_a_top_up_whose_answer_was_lost_is_booked_once(server, visit):
    page = visit(server, "/#/ledger", refusals=[502])
    row = card(page, "Balances").locator("tr", has_text="Research")
    page.route("**/v1/ledger/entries", lambda r: (r.fetch(), r.fulfill(status=502)), times=1)

    for told, balance in (
        ("No answer came", "9499988"),
        ("Nothing more was booked. Top-up of $1.00 for Ana (ana) was booked already", "9499988"),
        ("Booked: Top-up of $1.00 for Ana (ana)", "10499988"),
    ):
        page.reload()
        press(row, "Top up")
        page.get_by_label("Amount in USD").fill("1")
        press(page, "Book the entry")
        page.get_by_text(told).wait_for()
        page.keyboard.press("Escape")
        expect(row.locator("data")).to_have_attribute("value", balance)

    assert server.balances()["ana"] == 10_499_988
