import pytest

from meterbook.core.ownership import Claim, Control, judge
from tests.support.harness import call, control, pick

LATE = "late_report_abnormal_charge"
OWNER = Claim("ana", "s", "b", "c", "p", "1")
NOTHING = Claim("", "", "", "", "", "")


def issued(event_id="c", since=10, until=None, change="virtual_key_issued", **claim):
    return Control(event_id, change, since, until, OWNER._replace(**claim))


@pytest.mark.parametrize(
    ("key", "says", "controls", "trust", "verdict"),
    [
        (
            "oauth:x",
            {"binding_id": "z"},
            [issued()],
            False,
            "valid org_and_user normal personal_vault_key",
        ),
        ("", {}, [], True, "valid org_and_user normal reported"),
        ("k", {}, [], True, "valid org_and_user normal reported"),
        ("", {}, [], False, "pending_review org_only excluded no_virtual_key"),
        ("k", {}, [], False, "pending_review org_only excluded no_control_event"),
        ("k", {}, [issued(since=21)], True, "pending_review org_only excluded no_control_event"),
        ("k", {}, [issued(until=20)], True, "pending_review org_only excluded no_control_event"),
        (
            "k",
            {"binding_id": "z"},
            [issued(change="virtual_key_revoked")],
            True,
            "pending_review hold_for_review excluded control_event",
        ),
        (
            "k",
            {"credential_id": "z"},
            [issued()],
            True,
            "pending_review hold_for_review excluded control_event",
        ),
        (
            "k",
            {"provider_id": "z"},
            [issued()],
            True,
            "pending_review hold_for_review excluded control_event",
        ),
        (
            "k",
            {},
            [issued(), issued(since=20, change="virtual_key_revoked")],
            True,
            f"{LATE} org_only abnormal control_event",
        ),
        ("k", {"account_id": "z"}, [issued()], True, f"{LATE} org_only abnormal control_event"),
        ("k", {"seat_id": "z"}, [issued()], True, f"{LATE} org_only abnormal control_event"),
        (
            "k",
            {"virtual_key_revision": "2"},
            [issued()],
            True,
            f"{LATE} org_and_user normal control_event",
        ),
        (
            "k",
            {"account_id": "z"},
            [issued(account_id="")],
            True,
            "valid org_and_user normal control_event",
        ),
        ("k", {"seat_id": "s"}, [issued(since=20)], True, "valid org_and_user normal exact"),
    ],
)
def test_the_first_row_that_fits_decides(key, says, controls, trust, verdict):
    _, v = judge(key, NOTHING._replace(**says), 20, controls, trust)

    assert [
        v.anomaly_type,
        v.billing_scope,
        v.user_usage_scope,
        v.completion_source,
    ] == verdict.split()


def test_the_events_binding_then_the_latest_then_the_last_stored():
    controls = [issued("b"), issued("none", binding_id=""), issued("other", 15, binding_id="z")]

    def chosen(binding_id):
        return judge("k", NOTHING._replace(binding_id=binding_id), 20, controls, True)[1]

    assert [chosen(binding).control_event_id for binding in ("b", "z", "")] == [
        "none",
        "other",
        "other",
    ]


def test_gaps_are_filled_from_the_events_own_org_alone(books):
    books.control(control("c", account_id="ana", seat_id="s", credential_id="up"))

    books.send(
        call("ours", virtual_key_id="k", output_tokens=1),
        call("theirs", org_id="b", virtual_key_id="k", account_id="bo", output_tokens=1),
    )

    assert pick(books.requests()[0], "account seat upstream") == ("ana", "s", "up")
    assert (books.balances(), books.balances(org_id="b")) == ({"ana": -10}, {"bo": -10})


def test_control_events_are_stored_once_and_rejected_one_by_one(books):
    events = [control("c"), control("c"), control("d", since="never"), control("e", effective_to=5)]

    receipt = books.post("/v1/control-events:batch", events=events)

    assert pick(receipt, "accepted duplicated rejected") == (1, 1, 2)


def test_what_is_held_free_or_a_canary_is_in_no_total(books):
    books.control(control("c", credential_id="up"))

    books.send(
        call("held", virtual_key_id="k", credential_id="elsewhere", output_tokens=5),
        call("canary", virtual_key_id="__canary__", total_tokens=1),
        call("poll", request_path="/v1/models"),
        call("refused", request_path="/v1/messages", status="error", http_status_code=401),
        call("embedding", request_path="/v1/embeddings", input_tokens=9),
    )

    assert pick(books.totals(), "requests unmeasured amount_micros") == (2, 1, 18)
    assert pick(books.diagnostics(), "held canaries non_generation open_reviews") == (1, 1, 1, 1)
    assert len(books.requests()) == 2


def test_each_revision_is_judged_afresh_as_a_generation_or_not(books):
    for revision, (tokens, expected) in enumerate([(0, (0, 0)), (5, (1, 10)), (0, (0, 0))]):
        books.send(call("a", request_path="/v1/files", revision=revision, input_tokens=tokens))
        assert pick(books.totals(), "requests amount_micros") == expected

    assert books.postings() == [("late_settlement", "", 10), ("correction", "", -10)]


def test_a_review_moves_money_by_two_corrections(open_with):
    books = open_with(unknown_keys="review")
    books.price()
    books.send(call("a", account_id="ana", output_tokens=10), call("b", output_tokens=1))
    books.entry("r", "refund", 30, event_id="a")

    books.post("/v1/reviews/resolve", event_id="a", to="account", account_id="bo")
    books.post("/v1/reviews/resolve", event_id="b", to="dismissed")

    assert books.postings() == [
        ("charge", "", 100),
        ("charge", "", 10),
        ("refund", "", -30),
        ("correction", "", -70),
        ("correction", "bo", 70),
        ("correction", "", -10),
    ]
    assert pick(books.totals(account=""), "requests charge_micros amount_micros") == (0, 110, 0)
    assert pick(books.totals(account="bo"), "requests output_tokens amount_micros") == (1, 10, 70)
    assert (books.all("/v1/reviews"), books.breaches()) == ([], [])


def test_a_held_execution_is_booked_when_it_is_resolved(books):
    books.control(control("c", binding_id="b"))
    books.send(call("a", virtual_key_id="k", binding_id="z", output_tokens=10), call("fine"))
    assert "binding_id is 'z'" in books.all("/v1/reviews")[0]["reason"]

    for _ in range(2):
        books.post("/v1/reviews/resolve", event_id="a", to="org")

    assert (books.postings(), books.diagnostics()["held"]) == ([("correction", "", 100)], 0)
    assert books.refusal("POST", "/v1/reviews/resolve", {"event_id": "fine", "to": "org"})[0] == 409


def test_a_late_control_event_changes_nothing_until_the_key_is_judged_again(books):
    books.control(control("future", since="2026-07-01T00:00Z"))
    books.send(call("a", virtual_key_id="k", output_tokens=10))
    books.control(control("late", account_id="ana"))
    assert books.balances() == {"": -100}

    assert books.post("/v1/reviews/rejudge", key="k") == {"closed": 1, "still_open": 0}
    assert books.balances() == {"": 0, "ana": -100}
