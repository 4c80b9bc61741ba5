"""Markups, margins, and the calls that are in no total."""

from datetime import UTC, datetime

from playwright.sync_api import expect

from tests.dashboard.team import go, press
from tests.support.harness import call, control, pick


def test_a_markup_is_set_and_a_wrong_decision_is_changed(serve, visit):
    server, now = serve(), datetime.now(UTC).isoformat()
    server.control(control("c", account_id="acme", credential_id="own"))
    server.collect(
        call("sold", now, account_id="acme", billable_amount="40"),
        call("held", now, virtual_key_id="k", credential_id="other", billable_amount="8"),
        call("undone", now, billable_amount="3", import_id="imp-0123456789ab"),
    )
    server.catch_up()
    server.post("/v1/imports/imp-0123456789ab/undo", commit=True)
    server.post("/v1/reviews/resolve", event_id="held", to="dismissed")
    page = visit(server, refusals=[404])
    main, dialog = page.locator("main"), page.get_by_role("dialog").last
    expect(main).to_contain_text("$40.00")
    expect(main).not_to_contain_text("Margin")

    go(page, "settings?tab=markups")
    press(page, "Add a markup")
    dialog.get_by_label("Name").fill("acme")
    dialog.get_by_label("Multiplier").fill("1.25")
    dialog.get_by_label("Only for").select_option("account")
    dialog.get_by_label("Person").fill("acme")
    press(page, "Save")
    expect(main).to_contain_text("Person: acme")
    for button in ("Reprice", "Preview", "Reprice now"):
        press(page, button)
    expect(dialog).to_have_count(0)

    go(page, "requests?id=held")
    press(page, "Open the call (Dismissed)")
    press(page, "Change who pays")
    dialog.get_by_label("Person").fill("acme")
    press(page, "Book the decision")
    expect(dialog).to_contain_text("With the markup of × 1.25, the amount is $10.00")  # noqa: RUF001
    assert pick(server.totals(), "amount_micros cost_micros") == (60_000_000, 48_000_000)

    go(page, "ledger?tab=entries")
    page.get_by_role("row").filter(has_text="undid the import").get_by_role("link").click()
    expect(dialog).to_contain_text("Undone")
    go(page, "explore?by=account")
    expect(page.get_by_role("row").filter(has_text="acme").last).to_contain_text(
        "$60.00$48.00$12.00"
    )
    go(page, "overview")
    expect(main).to_contain_text("Margin$12.00on a cost of $48.00")
    page.locator(".stat", has_text="Margin").click()
    expect(page.locator(".total")).to_contain_text("Margin $12.00")
