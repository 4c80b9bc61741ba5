import pytest

from tests.books.access.test_hidden import answers, in_team
from tests.support.harness import call, pick

FIGURES = "amount_micros cost_micros margin_micros"


def mark_up(books, name, multiplier, since="2026-01-01", **where):
    books.put(f"/v1/markups/{name}", multiplier=multiplier, effective_from=since, where=where)


def test_the_markup_that_names_most_wins_then_the_latest_then_the_catalogues(books):
    books.put("/v1/prices/catalogue", multiplier="1.5")
    in_team(books, "bo", "red", "2026-01-01")
    in_team(books, "bo", "blue", "2026-03-15")
    mark_up(books, "ana", "2", account=["ana"])
    mark_up(books, "later", "3", "2026-03-10", account=["ana"])
    mark_up(books, "narrow", "4", account=["ana"], **{"tag.plan": ["gold"]})
    mark_up(books, "red", "5", team=["red"])
    mark_up(books, "at-cost", "1", account=["cy"])
    late, listed = "2026-03-20T00:00Z", {"model": "gpt-4o"}
    calls = {
        2_000: {"account_id": "ana"},
        3_000: {"account_id": "ana", "at": late},
        4_000: {"account_id": "ana", "at": late, "tags": {"plan": "gold"}},
        5_000: {"account_id": "bo", **listed},
        1_500: {"account_id": "bo", "at": late, **listed},
        1_000: {"account_id": "cy", **listed},
    }

    books.send(*(call(str(n), project=str(n), output_tokens=100, **of) for n, of in calls.items()))

    for micros in calls:
        assert pick(books.totals(project=micros), FIGURES) == (micros, 1_000, micros - 1_000)


def test_each_figure_is_rounded_once_and_a_stated_cost_can_be_marked_up_later(books):
    books.send(call("a", billable_amount="0.0000104"))
    mark_up(books, "all", "10")
    assert pick(books.totals(), FIGURES) == (10, 10, 0)

    books.post("/v1/ledger/reprice", start="2026-03-01", end="2026-04-01", commit=True)

    assert pick(books.totals(), FIGURES) == (104, 10, 94)


def test_a_user_is_shown_no_cost_by_any_route(open_with):
    books = open_with(users_see_tokens=True)
    books.price()
    mark_up(books, "secret", "1.37")
    books.put("/v1/budgets/b", period="total", action="alert", limit_micros=10**9, each="account")
    own = {"at": books.now_ms - 1, "account_id": "ana", "session_id": "s", "response_id": "r"}
    books.send(call("a", output_tokens=77_777, **own))  # it costs 777,770, and 1,065,545 is due
    books.entry("r", "refund", 1_065_545, event_id="a")
    books.send(call("b", output_tokens=70_001, source="proxy", **own))  # this moves only the cost
    books.send(call("c", output_tokens=77_777, **own | {"response_id": "other"}))
    questions = [{"by": "model"}, {"session": "s"}, {"month": "2026-08"}, {"event_id": "c"}]
    questions += [{"by": "model", "plans": "apart"}, {"after": 0}, {"basis": "booked"}]
    questions += [{"month": "2026-08", "by": "model", "format": "csv"}]
    secrets = ("cost_micros", "margin_micros", "777770", "700010", "412235", "1.37", "secret")

    def shown(caller):
        return {word for _, text in answers(caller, questions) for word in secrets if word in text}

    user = books.as_("user", account_id="ana")
    assert (shown(user), shown(books.as_("viewer"))) == (set(), set(secrets))
    assert 0 not in [entry["spend_delta_micros"] for entry in user.entries()]
    assert user.refusal("GET", "/v1/stats/analysis", by="model", sort="cost_micros")[0] == 403
    assert (user.amount(), books.breaches()) == (1_065_545, [])


@pytest.mark.parametrize("engine", ["sqlite"])
@pytest.mark.parametrize(
    ("body", "named"),
    [
        ({"multiplier": "-1"}, "multiplier"),
        ({"multiplier": "NaN"}, "multiplier"),
        ({"where": {"project": ["x"]}}, "where"),
        ({"where": {"account": []}}, "where"),
        ({"effective_from": "soon"}, "effective_from"),
    ],
)
def test_a_bad_markup_is_refused(books, body, named):
    good = {"multiplier": "2", "effective_from": "2026-01-01"}

    status, message = books.refusal("PUT", "/v1/markups/x", good | body)

    assert (status, named in message) == (400, True)


def test_verify_checks_the_cost_and_erasure_scrubs_a_markup(open_with, cli):
    books = open_with()
    books.price()
    mark_up(books, "for-anastasia", "2", account=["anastasia", "bo"])
    books.send(call("a", account_id="anastasia", output_tokens=100))

    books.post("/v1/accounts/erase", account_id="anastasia", commit=True)
    assert ("anastasia" in books.stored_text(), books.breaches()) == (False, [])
    assert pick(books.totals(), FIGURES) == (2_000, 1_000, 1_000)

    books.unlock_rows()
    books.sql("UPDATE book_rows SET markup_micros = 999 WHERE markup_micros = 1000")
    assert "amounts: default/a has a cost of 1001" in cli("verify").out
    books.sql("UPDATE book_rows SET markup_micros = 1000 WHERE markup_micros = 999")
    books.entry("r", "refund", 5, event_id="a")
    books.sql("UPDATE book_rows SET markup_micros = 0 WHERE given_id = 'r'")
    assert "the entries of default/a do not add up to its cost" in cli("verify").out
