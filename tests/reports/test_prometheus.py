from prometheus_client.parser import text_string_to_metric_families

from meterbook.reports import prometheus
from tests.support.harness import call

NOW = "2026-08-01T10:00:00Z"
ODD = 'a"b\\c'


def scraped(caller):
    answer = caller.request("GET", "/v1/stats/prometheus")
    assert answer.headers["content-type"].startswith("text/plain; version=0.0.4")
    samples = [s for f in text_string_to_metric_families(answer.text) for s in f.samples]
    found = {(s.name.removeprefix("meterbook_"), *s.labels.values()): s.value for s in samples}
    assert len(found) == len(samples)
    return found


def test_the_month_and_the_budgets_within_a_bound(books, monkeypatch):
    def made(name, account, tokens, **more):
        usual = {"at": NOW, "account_id": account, "provider_code": "p", "output_tokens": tokens}
        return call(name, **usual | more)

    entry = {"kind": "account", "id": "ana", "team": "red"}
    books.post("/v1/directory", entries=[entry], since="2026-01-01")
    books.send(
        made("july", "ana", 7, at="2026-07-31T23:59:59Z"),
        made("a", "ana", 150_000),
        made("plan", "ana", 1_000, subscription=True),
        made("b", "bo", 25_000),
        made("unpriced", "bo", 3, model=ODD),
    )
    books.put("/v1/budgets/all", period="month", action="alert", limit_micros=10_000_000)
    books.put(
        "/v1/budgets/each", period="day", action="alert", limit_micros=2_000_000, each="account"
    )
    red, rest, odd = ("red", "p", "m"), ("", "p", "m"), ("", "p", ODD)

    assert scraped(books.as_("viewer")) == {
        ("spend", *red): 1.5,
        ("requests", *red): 2,
        ("tokens", *red): 151_000,
        ("spend", *rest): 0.25,
        ("requests", *rest): 1,
        ("tokens", *rest): 25_000,
        ("spend", *odd): 0,
        ("requests", *odd): 1,
        ("tokens", *odd): 3,
        ("subscription_value",): 0.01,
        ("unpriced_requests",): 1,
        ("budgets_left_out",): 0,
        ("budget_limit", "all"): 10,
        ("budget_spent", "all"): 1.75,
        ("budget_left", "all"): 8.25,
        **{("budget_limit", "each", name): 2 for name in ("ana", "bo")},
        ("budget_spent", "each", "ana"): 1.5,
        ("budget_left", "each", "ana"): 0.5,
        ("budget_spent", "each", "bo"): 0.25,
        ("budget_left", "each", "bo"): 1.75,
    }
    of_lead = scraped(books.as_("viewer", team="red"))
    assert {key[1:] for key in of_lead} == {(), red, ("each", "ana")}

    for name, most in {"GROUPS_MAX": 1, "TEAMS_MAX": 1, "BUDGETS_MAX": 2}.items():
        monkeypatch.setattr(prometheus, name, most)
    few, other = scraped(books), ("(other)",) * 3
    assert {key[1:] for key in few} == {(), red, other, ("all",), ("each", "ana")}
    assert (few["spend", *other], few["requests", *other], few["budgets_left_out",]) == (0.25, 2, 1)
