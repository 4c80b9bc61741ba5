"""A small team's calls, and ways to read the page that shows them."""

from playwright.sync_api import expect

from tests.support.harness import call

SCRIPT = "<script>alert(1)</script><img src=x onerror=alert(2)>"
# Ana's $1.50 and $0.000012, and Bo's $3.
SPEND = 4_500_012
RUN = {"session_id": "run", "tags": {"customer": "acme"}}


def fill(server, now_ms):
    def made(event_id, seconds_ago, account_id, **fields):
        usual = {"protocol_type": "openai", "credential_id": "main", "request_id": event_id}
        usual |= {"ttft_ms": 300, "latency_ms": 2_000, "account_id": account_id}
        usual |= {"virtual_key_id": f"key-{account_id}", "source_id": "gateway"}
        usual |= {"source_seq": seconds_ago + 2}
        return call(event_id, now_ms - seconds_ago * 1_000, **usual | fields)

    server.price()
    server.price(model=SCRIPT)
    server.post(
        "/v1/directory",
        entries=[
            {"kind": "account", "id": "ana", "name": "Ana", "team": "Research"},
            {"kind": "account", "id": "bo", "name": SCRIPT, "team": SCRIPT},
        ],
    )
    server.entry("first", "topup", 10_000_000, account_id="ana")
    server.collect(
        made("try", 6, "ana", status="error", http_status_code=429, request_id="big"),
        made("big", 5, "ana", input_tokens=250_000, output_tokens=100_000, project="search", **RUN),
        made("tiny", 4, "ana"),
        made("tiny", 4, "ana", revision=1, input_tokens=1, output_tokens=1),
        made("new", 3, "ana", **RUN, model="in-house", input_tokens=1_000, output_tokens=500),
        made("blind", 2, "bo"),
        made("bo's", 1, "bo", model=SCRIPT, project=SCRIPT, output_tokens=300_000),
    )
    server.catch_up()


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def expect_spend(page, micros):
    expect(page.locator(".stat.lead .stat-value data")).to_have_attribute("value", str(micros))


def amounts(within):
    """In micros, once there are any."""
    found = within.locator("data:visible")
    found.first.wait_for()
    return [int(each.get_attribute("value")) for each in found.all()]


def go(page, path):
    """Returns when the page has loaded all that it shows."""
    page.goto(f"/#/{path}")
    page.locator("main h1").wait_for()
    page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
    expect(page.locator("[aria-busy=true]")).to_have_count(0)
