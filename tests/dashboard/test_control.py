import json
import re
import time
from contextlib import closing

from playwright.sync_api import expect

from tests.dashboard.team import SPEND, amounts, card, expect_spend, go, press
from tests.dashboard.test_every_page import PAGES
from tests.support.harness import call, control, pick
from tests.support.processes import wait_until
from tests.support.upstream import Upstream, plain


def test_a_key_with_a_cap_a_default_with_an_override_and_offboarding(server, visit):
    page = visit(server, "/#/budgets?tab=keys")
    press(page, "Issue a key")
    page.get_by_label("Person").fill("Ana")
    page.get_by_label("Monthly cap in").fill("50")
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


def test_a_key_is_edited_and_rotated_and_its_user_cannot_widen_it(serve, visit):
    server = serve(METERBOOK_USERS_MAKE_KEYS="true")
    terms = {"rpm": 9, "models": ["a,b"], "expires_at": "2099-01-01T12:30:00Z"}
    server.post("/v1/keys", account_id="ana", name="Given", cap_micros=50_000_000, **terms)
    page = visit(server, "/#/budgets?tab=keys")
    press(page, "Edit")
    page.get_by_label("Monthly cap in").fill("80")
    page.get_by_label("Requests a minute").fill("")
    page.get_by_label("Spare upstreams").fill("main=b, main=c")
    page.get_by_label("Let each call name").check()
    with page.expect_request(lambda request: request.method == "PATCH") as sent:
        press(page, "Save")
    assert sent.value.post_data_json == {
        "cap_micros": 80_000_000,
        "rpm": None,
        "failover": {"main": ["b", "c"]},
        "names_accounts": True,
    }
    press(page, "Rotate")
    page.get_by_label("The old key stops").select_option("1d")
    press(page, "Rotate the key")
    expect(page.locator("tbody")).to_contain_text(re.compile(r"The old key works until.*\$80\.00"))

    own = server.post("/v1/tokens", role="user", org_id="default", account_id="ana")["token"]
    page = visit(server, token=own, refusals=[403])
    press(page, "Issue a key")
    expect(page.get_by_label("Let each call name")).to_have_count(0)
    press(page, "Issue the key")
    expect(page.get_by_label("The new key")).to_be_visible()
    page.keyboard.press("Escape")
    press(page.locator("tr", has_text="Shares the cap and terms of Given"), "Edit")
    page.get_by_label("Monthly cap in").fill("81")
    press(page, "Save")
    expect(page.get_by_role("alert")).to_have_text("Only an admin can widen what a key may do.")


def test_the_key_dialog_names_the_upstream_that_has_no_provider_key(serve, visit, tmp_path):
    mock = {"protocol": "openai", "base_url": "http://127.0.0.1:9"}
    upstreams = [mock | {"name": n, "api_key_env": n.upper()} for n in ("keyed", "bare")]
    (file := tmp_path / "proxy.yaml").write_text(json.dumps({"upstreams": upstreams}))
    up = serve("--config", file, "--proxy-listen", "127.0.0.1:0", command="up", KEYED="k")
    page = visit(up, "/#/budgets?tab=keys")
    warning = page.get_by_text("has no provider key")
    press(page, "Issue a key")
    page.get_by_label("Person").fill("ana")
    expect(warning).to_have_count(0)

    page.get_by_text("More", exact=True).click()
    page.get_by_label("Only these upstreams").fill("keyed, bare")
    press(page, "Issue the key")

    expect(page.get_by_label("The new key")).to_be_visible()
    expect(warning).to_contain_text("for bare, so")


def test_someone_with_no_call_is_offboarded_skipped_and_restored(server, visit, tmp_path):
    server.post("/v1/keys", account_id="cy")
    server.control(control("c", "cy-own", account_id="cy"))
    page = visit(server, "/#/settings?tab=tokens", refusals=[400, 503])
    press(page, "Make a token")
    page.get_by_label("Role").select_option("proxy")
    page.get_by_label("Person").fill("cy")
    page.get_by_label("Label").fill("Edge")
    press(page, "Make the token")
    expect(page.locator("tbody")).to_contain_text("Edge Proxycy")
    page.keyboard.press("Escape")
    go(page, "settings")
    row = page.locator("tr", has_text=re.compile("^cy"))
    press(row, "Offboard")
    press(page, "End their access")
    expect(row).to_contain_text("Offboarded")
    expect(page.get_by_role("dialog")).to_contain_text(re.compile("cy-own.*Edge · Proxy"))
    page.keyboard.press("Escape")

    (staff := tmp_path / "staff.csv").write_text("id\ncy\nANA\n")
    go(page, "budgets?tab=keys")
    expect(page.locator("tbody")).to_contain_text("cy Offboarded")
    press(page, "For a staff file")
    page.get_by_label("File", exact=True).set_input_files(staff)
    page.get_by_label("Monthly cap in").fill("5")
    press(page, "Issue the keys")
    expect(page.get_by_role("alert")).to_contain_text("'ANA' is not known. Did you mean 'ana'")
    page.get_by_label("It is not a mistake").check()
    press(page, "Issue the keys")
    expect(page.get_by_role("dialog")).to_contain_text("they got no key: cy.")
    assert pick(server.all("/v1/keys")[0], "account_id cap_micros") == ("ANA", 5_000_000)
    page.keyboard.press("Escape")

    go(page, "settings")
    press(row, "Restore")
    press(page, "Restore their access")
    expect(row).not_to_contain_text("Offboarded")
    go(page, "settings?tab=audit")
    expect(page.locator("tbody tr").first).to_contain_text("Restored a person")

    go(page, "settings")
    press(bo := page.locator("tr", has_text=re.compile("^bo")), "Offboard")
    press(page, "End their access")
    expect(bo).to_contain_text("Offboarded")
    page.keyboard.press("Escape")
    press(bo, "Erase")
    expect(page.get_by_role("dialog")).to_contain_text("This removes the id bo, their name")
    page.get_by_label("cannot be undone").check()
    spent = server.amount(account="bo")
    page.route("**/v1/accounts/erase", lambda route: route.fulfill(status=503), times=1)
    press(page, "Erase them for good")
    expect(page.get_by_role("alert")).to_contain_text("may be unfinished. It is safe to repeat")
    press(page, "Erase them for good")
    expect(page.get_by_text("Their spend is now under erased-")).to_be_visible()
    expect(bo).to_have_count(0)
    expect(page.locator("tr", has_text="erased-").get_by_role("button")).to_have_count(0)
    (anonymous,) = (e["id"] for e in server.all("/v1/directory") if e["deleted"])
    assert (server.amount(account="bo"), server.amount(account=anonymous)) == (0, spent)


def test_a_hold_explains_a_refusal_until_an_admin_releases_it(server, visit):
    server.put(
        "/v1/budgets/b", period="total", action="block", limit_micros=2_000_000, each="account"
    )
    cut = {"source": "proxy", "hold_micros": 499_988, "account_id": "ana"}
    server.collect(call("cut", time.time_ns() // 1_000_000, "canceled", **cut))
    server.catch_up()
    own = server.post("/v1/tokens", role="user", org_id="default", account_id="ana")["token"]
    page = visit(server, token=own)
    assert amounts(card(page, "Budgets")) == [1_500_012, 499_988, 2_000_000, 0]
    assert amounts(card(page, "Holds")) == [499_988]
    expect(card(page, "Holds").get_by_role("button")).to_have_count(0)

    page = visit(server, "/#/budgets")
    press(page, "Release")
    press(page, "Release the hold")

    expect(page.locator("main")).not_to_contain_text(re.compile("Held|Holds"))
    assert server.all("/v1/holds") == []


def test_a_typed_name_is_checked_before_anything_is_stored(server, visit):
    twins = [{"kind": "account", "id": id_, "name": "Sam"} for id_ in ("s1", "s2")]
    server.post("/v1/directory", entries=twins)
    page = visit(server, "/#/ledger")

    def top_up(text, question):
        page.get_by_label("Person", exact=True).fill(text)
        press(page, "Book the entry")
        expect(page.get_by_role("alert")).to_contain_text(question)

    def open_form(amount):
        card(page, "Balances").get_by_role("button", name="Top up").first.click()
        page.get_by_label("Amount in USD").fill(amount)

    open_form("1")
    top_up("ANA", "ANA is not known. Did you mean one of these?Ana · ana")
    top_up("Zed", "Zed is not known.")
    top_up("Sam", "Several are called Sam.")
    expect(page.get_by_role("checkbox")).to_have_count(0)
    press(page, "Sam · s2")
    press(page, "Book the entry")
    expect(page.locator(".notice")).to_have_text("Booked: Top-up of $1.00 for Sam (s2).")
    open_form("2")
    top_up("Anna", "Ana · ana")
    page.get_by_label("Anna is a new person").check()
    press(page, "Book the entry")
    expect(page.locator(".notice")).to_have_text("Booked: Top-up of $2.00 for Anna.")
    assert server.balances() == {
        "ana": 8_499_988,
        "bo": -3_000_000,
        "s2": 1_000_000,
        "Anna": 2_000_000,
    }

    go(page, "budgets")
    press(page, "Add a budget")
    page.get_by_label("Name").fill("teams")
    page.get_by_label("Limit in USD").fill("2")
    page.get_by_label("Only for").select_option("team")
    page.get_by_label("Team", exact=True).fill("Reserch, Sales")
    press(page, "Save")
    page.get_by_role("alert").first.get_by_role("button", name="Research").click()
    page.get_by_label("Sales is a new team").check()
    press(page, "Save")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert server.all("/v1/budgets")[0]["where"] == {"team": ["Research", "Sales"]}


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


def test_viewers_are_refused_nothing_offered_no_change_and_shown_nothing_unused(server, visit):
    server.put("/v1/markups/m", org_id="reseller", multiplier="2", effective_from="2026-01-01")
    server.collect(call("sold", org_id="reseller", output_tokens=1))
    wait_until(lambda: server.amount(org_id="reseller"))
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
            unused = r"(?i)margin|markup|\bplans?\b|subscription|fixed cost"
            assert not re.search(unused, page.locator("body").inner_text()), path
        expect(page.locator("h1")).to_have_text(" · ".join(["Sessions", *more.values()]))
