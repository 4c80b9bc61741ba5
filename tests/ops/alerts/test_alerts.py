"""Alerts, to a receiver on loopback. The Standard Webhooks library checks each signature."""

import json
from contextlib import closing

import pytest
from standardwebhooks import Webhook

from meterbook.core.times import now_ms
from meterbook.ops.alerts.alerting import Alerting
from meterbook.ops.alerts.channels import Channel
from meterbook.ops.alerts.sending import call_webhook
from tests.support.harness import call, control, ms, pick
from tests.support.processes import wait_until
from tests.support.upstream import Upstream, plain

SECRET = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"
HOUR_MS = 3_600_000


@pytest.fixture
def receiver():
    with closing(Upstream()) as server:
        server.replies += [plain({})] * 50
        yield server


@pytest.fixture
def look(books, receiver):
    """Gives a function that lets a minute pass, and returns the bodies of what was sent."""
    books.put("/v1/channels/hook", webhook=f"{receiver.url}/hook", secret=SECRET)
    alerting = Alerting(books.db, books.clock)

    def look():
        before = len(receiver.seen)
        for _ in range(2):
            books.now_ms += 30_000
            alerting.step()
            for thread in alerting.senders.values():
                thread.join()
        return [json.loads(seen.body) for seen in receiver.seen[before:]]

    return look


def test_the_signature_is_that_of_the_standards_published_example(receiver):
    channel, message = Channel(webhook=receiver.url, secret=SECRET), "msg_p5jXN8AQM9LWM0D4loKWxJek"

    assert call_webhook(channel, message, b'{"test": 2432232314}', 1_614_265_330_999) == ""

    assert pick(receiver.seen[0].headers, "webhook-id webhook-timestamp webhook-signature") == (
        message,
        "1614265330",
        "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=",
    )


def test_a_threshold_alerts_once_signed_from_a_running_server(serve, receiver):
    server = serve()
    server.price()
    server.put("/v1/channels/hook", webhook=receiver.url, secret=SECRET)
    server.put("/v1/budgets/b", period="total", action="alert", limit_micros=100, each="account")

    server.collect(call("a", at=now_ms(), account_id="ana", output_tokens=8))

    (seen,) = wait_until(lambda: receiver.seen)
    body = Webhook(SECRET).verify(seen.body, dict(seen.headers))
    assert (body["type"], body["data"]) == (
        "budget.threshold",
        {"org_id": "default", "budget_id": "b", "value": "ana", "threshold": 80}
        | {"limit_micros": 100, "spent_micros": 80},
    )
    assert SECRET not in str([server.all("/v1/channels"), server.all("/v1/audit"), server.output()])


def test_each_threshold_comes_once_in_each_period(books, look):
    books.put("/v1/budgets/b", period="day", action="alert", limit_micros=100, thresholds=[50, 150])

    def spend(name, tokens):
        books.send(call(name, at=books.now_ms, output_tokens=tokens))
        return [alert["data"]["threshold"] for alert in look()]

    assert [spend("a", 4), spend("b", 1), spend("c", 1)] == [[], [50], []]
    books.entry("r", "refund", 40, event_id="a")
    assert [look(), spend("d", 4), spend("e", 9)] == [[], [], [150]]
    books.now_ms += 24 * HOUR_MS
    assert spend("f", 15) == [50, 150]


def test_a_low_balance_warns_once_after_each_top_up(books, look):
    def spend(amount):
        books.send(call(amount, books.now_ms, account_id="ana", billable_amount=amount))
        return [alert["data"].get("balance_micros", "used up") for alert in look()]

    low = {"action": "alert", "warn_below_micros": 3_000_000}
    books.put("/v1/budgets/cash", period="balance", **low)
    books.entry("first", "topup", 10_000_000, account_id="ana")

    assert [spend(amount) for amount in ("7", "1", "0.5", "2")] == [
        [],
        [2_000_000],
        [],
        ["used up"],
    ]
    books.entry("second", "topup", 10_000_000, account_id="ana")
    assert spend("8") == [1_500_000]
    assert "ana is below 3.00 USD: 1.50 USD is left" in books.all("/v1/alerts")[0]["message"]
    assert (
        books.refusal("PUT", "/v1/budgets/b", low | {"period": "day", "limit_micros": 1})[0] == 400
    )


def test_a_threshold_comes_again_for_a_new_limit_and_names_whom_it_is_about(books, look):
    def budget(name, limit_micros=10, **fields):
        usual = {"period": "month", "action": "alert", "thresholds": [100]}
        books.put(f"/v1/budgets/{name}", limit_micros=limit_micros, **usual | fields)

    def spend(name):
        books.send(call(name, books.now_ms, account_id="ana", virtual_key_id="k", output_tokens=1))
        return [alert["data"] for alert in look()]

    books.post(
        "/v1/directory", entries=[{"kind": "account", "id": "ana", "name": "A", "team": "t"}]
    )
    books.control(control("c", account_id="ana"))
    budget("cap-k", where={"key": ["k"]})
    budget("each", each="account")
    budget("keys", each="key")
    budget("org")
    budget("team", where={"team": ["t"]})
    books.put("/v1/budgets/cash", period="balance", action="alert")

    assert len(spend("a")) == 6
    assert sorted(alert["message"].partition(" has ")[0] for alert in books.all("/v1/alerts")) == [
        "The balance of A (ana) is used up, under the budget cash.",
        "The budget cap-k for A",
        "The budget each for A (ana)",
        "The budget keys for A (k)",
        "The budget org",
        "The budget team for t",
    ]
    budget("cap-k", 20, where={"key": ["k"]})
    assert look() == []
    assert [pick(data, "limit_micros name account_id") for data in spend("b")] == [(20, "A", "ana")]
    budget("cap-k", 10, where={"key": ["k"]})
    assert look() == []


def test_made_up_models_raise_no_flood_and_hide_no_trouble(books, look):
    def calls(status, count=30, **fields):
        made_up = (f"{status}-{n:02}" for n in range(count))
        return [call(name, books.now_ms, status, model=name, **fields) for name in made_up]

    def told():
        return [(alert["type"], *list(alert["data"].values())[1:]) for alert in look()]

    books.put("/v1/budgets/b", period="day", action="alert", limit_micros=0, each="model")
    books.put("/v1/budgets/cash", period="balance", action="alert")
    books.send(
        *calls("rejected", output_tokens=1, credential_id="u"),
        *calls("error", 20, output_tokens=0, http_status_code=404, credential_id="u"),
    )
    assert told() == [("upstream.failing", "u", 20, 20)]

    real = [call(name, books.now_ms, model="used twice", output_tokens=1) for name in "ab"]
    books.send(*calls("success", output_tokens=1), *real)
    assert [each[1:] for each in told()] == [
        ("used twice",),
        ("success-00",),
        ("success-01",),
        ("success-02", 28),
    ]
    assert "The most used of the 28 is success-02" in books.all("/v1/alerts")[0]["message"]
    books.send(call("c", books.now_ms, model="one more", output_tokens=1))
    assert told() == []


def test_a_dead_channel_shows_is_retried_under_one_id_and_holds_up_no_other(books, look, receiver):
    with closing(Upstream()) as flaky:
        flaky.replies += [plain({}, 500), plain({}, 500), plain({})]
        books.put("/v1/channels/flaky", webhook=flaky.url)
        books.put("/v1/budgets/b", period="day", action="alert", limit_micros=1, thresholds=[100])
        books.send(call("a", at=books.now_ms, output_tokens=1))

        assert len(look()) == 1
        assert pick(books.all("/v1/channels")[0], "id waiting problem") == (
            "flaky",
            1,
            "it answered 500",
        )
        assert look() == []

    (alert,) = books.all("/v1/alerts")
    assert [seen.headers["webhook-id"] for seen in flaky.seen] == [alert["id"]] * 3
    assert [pick(d, "state tries") for d in alert["deliveries"]] == [
        ("delivered", 3),
        ("delivered", 1),
    ]


def test_a_spike_names_its_key_and_model(books, look):
    usual = (call(f"u{n}", at=books.now_ms - n * 24 * HOUR_MS, billable_amount="4") for n in (1, 5))
    books.send(*usual, call("a", at=books.now_ms, billable_amount="11", virtual_key_id="k"))
    assert look() == []

    books.send(call("b", at=books.now_ms, billable_amount="2"))

    (alert,) = look()
    assert pick(alert["data"], "spent_micros usual_micros key model") == (
        13_000_000,
        4_000_000,
        "k",
        "m",
    )


def test_trouble_is_told_of_once(books, look):
    now = books.now_ms
    window = {"name": "7d", "used_percent": 95}
    books.post(
        "/v1/quotas",
        snapshots=[{"upstream": "u", "observed_at": "2026-08-01T12:00:00Z", "windows": [window]}],
    )
    books.send(
        call("new", at=now, model="unheard-of", output_tokens=1),
        call("ahead", at=now + 48 * HOUR_MS),
        call("first", at=now, source_id="s", source_seq=1),
        call("only", at=now, source_id="quiet", source_seq=1),
        call("third", at=now, source_id="s", source_seq=3),
        *(call(f"f{n}", at=now, status="error", credential_id="u") for n in range(20)),
    )

    soon = look()
    books.now_ms += 30 * HOUR_MS

    assert {alert["type"] for alert in soon} >= {
        "model.unpriced",
        "events.dead_letters",
        "upstream.failing",
        "upstream.quota",
    }
    assert {alert["type"] for alert in soon + look()} >= {"sender.gap", "sender.silent"}
    assert look() == []


def test_the_digest_comes_on_monday_morning(books, look):
    books.send(
        call("a", at="2026-07-28T10:00:00Z", output_tokens=3),
        call("b", at="2026-07-21T10:00:00Z", output_tokens=1),
    )
    books.now_ms = ms("2026-08-03T07:00:00Z")
    assert look() == []

    books.now_ms += HOUR_MS

    (alert,) = look()
    assert pick(alert["data"], "week spent_micros previous_micros") == ("2026-07-27", 30, 10)


def test_apprise_sends_users_text_as_text(books, look, receiver):
    books.delete("/v1/channels/hook")
    books.put("/v1/channels/chat", apprise=receiver.url.replace("http", "json"))
    books.send(call("a", at=books.now_ms, model="<!channel> [x](http://a) @all", output_tokens=1))

    (sent,) = look()

    assert "channel" in sent["message"]
    assert not set("<>[]@") & set(sent["message"])
    assert "://" not in sent["message"]


def test_the_test_button_says_how_it_went(books, cli, receiver):
    receiver.replies[0] = plain({}, 404)
    assert "whsec_" in cli("channels", "set", "hook", "--webhook", receiver.url).out

    assert "it answered 404" in cli("channels", "test", "hook").err
    assert cli("channels", "test", "hook", "--type", "digest.weekly").out == "Delivered.\n"
    assert "This is a test. The week from" in cli("alerts").out
    assert books.refusal("PUT", "/v1/channels/x", {"webhook": "file:///etc"})[0] == 400
    assert books.refusal("PUT", "/v1/channels/x", {"apprise": "nonsense"})[0] == 400
