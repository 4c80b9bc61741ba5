"""One call that several sources report."""

from itertools import permutations

import pytest

from tests.support.harness import call, control, ms, pick

AT = ms("2026-03-01T10:00Z")


def seen(source, tokens, minutes=0, name="", **fields):
    fields = {"source": source, "response_id": "msg_1", "output_tokens": tokens} | fields
    return call(f"{source}{minutes}{name}", AT + minutes * 60_000, **fields)


@pytest.mark.parametrize("page_size", [1, 100])
def test_the_totals_do_not_depend_on_the_order(books, page_size):
    witnesses = [
        seen("proxy", 1, usage_quality="partial", project="shop"),
        seen("litellm", 20, request_id="r", tags={"customer": "acme"}),
        seen("litellm", 300, name="pass", request_id="r"),
        seen("claude-code", 4_000, project="other", session_id="s", tags={"customer": "x"}),
    ]
    orders = list(permutations(witnesses))

    for org, order in enumerate(orders):
        books.collect(*(event | {"org_id": str(org)} for event in order))
    books.project(page_size)

    for org in map(str, range(len(orders))):
        borrowed = books.totals(org_id=org, project="shop", session="s")
        assert pick(borrowed, "requests executions amount_micros") == (1, 2, 3_200)
        assert (books.amount(org_id=org), books.diagnostics(org_id=org)["duplicates"]) == (3_200, 2)


def test_money_moves_by_corrections_also_when_the_nearer_witness_gets_its_usage_late(books):
    books.send(seen("proxy", 0, account_id="ana"), seen("codex", 100, account_id="laptop"))
    books.send(seen("proxy", 90, account_id="ana", revision=1))

    assert books.postings() == [
        ("charge", "laptop", 1_000),
        ("correction", "ana", 900),
        ("correction", "laptop", -1_000),
    ]


def test_a_reused_id_is_matched_by_time_and_never_within_a_source(books):
    books.send(*(seen("proxy", 1, minutes) for minutes in (0, 10, 20)))
    books.send(seen("otel", 10, 9), seen("otel", 100, 12), seen("otel", 1_000, 85))

    assert pick(books.totals(), "requests output_tokens") == (4, 1_003)


def test_many_calls_under_one_id(books):
    books.send(*(seen("claude-code", 2, n, "log") for n in range(0, 900, 3)))
    books.send(*(seen("proxy", 1, n) for n in range(0, 900, 6)))

    assert pick(books.totals(), "requests output_tokens") == (300, 450)


def test_new_fields_in_another_shape_reject_nothing(books):
    odd = {
        "tags": ["a"],
        "source": {"x": 1},
        "session_id": 5,
        "request_count": "many",
        "response_id": "\x00",
    }

    books.send(call("a", output_tokens=1, **odd))

    assert books.totals(source="api", session="")["amount_micros"] == 10
    assert {each["name"] for each in books.diagnostics()["unread"]} == odd.keys()


def test_a_team_means_the_same_accounts_as_a_filter_and_as_a_grouping(books):
    books.post("/v1/directory", entries=[{"kind": "account", "id": a, "team": "x"} for a in "ab"])
    books.send(
        *(call(a, account_id=a, output_tokens=n) for a, n in zip("abc", (1, 2, 4), strict=True))
    )

    rows = books.get("/v1/stats/analysis", by="team", start="2026-01-01")["rows"]

    assert {row["team"]: row["amount_micros"] for row in rows} == {"x": 30, "": 40}
    assert [books.amount(team=team) for team in ("x", "", "nobody")] == [30, 40, 0]
    assert books.amount(team="x", account=["a", "c"]) == 10


@pytest.mark.parametrize("ids", [["msg_1"], [None, "msg_1"]])
@pytest.mark.parametrize("first_is", ["undone", "refused"])
def test_a_revision_that_takes_the_firsts_place_meets_its_own_witnesses(
    books, too_dear, first_is, ids
):
    books.send(seen("proxy", 1))
    origin = {"at": "2026-02-01", "import_id": "imp-0123456789ab"}
    first = (
        too_dear("e", **origin) if first_is == "refused" else call("e", output_tokens=500, **origin)
    )
    later = [
        call("e", AT + n * 86_400_000, revision=n + 1, response_id=each, output_tokens=20)
        for n, each in enumerate(ids)
    ]

    books.send(first, *later)
    if first_is == "undone":
        books.post("/v1/imports/imp-0123456789ab/undo", commit=True)

    assert pick(books.totals(), "requests amount_micros") == (1, 10)


def test_a_witness_with_no_price_waits_for_one_before_it_counts(books):
    books.send(seen("litellm", 5, billable_amount="10"), seen("proxy", 5, model="new"))
    assert pick(books.totals(), "amount_micros unpriced") == (10_000_000, 0)

    books.price(model="new")
    preview = books.post("/v1/ledger/settle")["spend_delta_micros"]
    books.post("/v1/ledger/settle", commit=True)

    assert (preview, books.amount(source="proxy")) == (50 - 10_000_000, 50)


def test_repricing_one_model_reaches_the_calls_witnesses_under_other_names(books):
    books.send(
        seen("proxy", 10, import_id="imp-0123456789ab"), seen("otel", 10, model="m-2026-01-01")
    )
    books.price(output="1")

    books.post("/v1/ledger/reprice", start="2026-03-01", end="2026-03-02", model="m", commit=True)
    books.post("/v1/imports/imp-0123456789ab/undo", commit=True)

    assert books.amount() == 10


def test_a_refund_that_names_a_witness_set_aside_can_be_sent_again(books):
    books.send(seen("proxy", 10), seen("otel", 10))

    answers = [books.entry("r", "refund", 60, event_id="otel0").json() for _ in range(2)]

    assert ([each["event_id"] for each in answers], books.amount()) == (["proxy0"] * 2, 40)


def test_an_undone_witness_leaves_no_decision_for_another_call_with_its_id(books):
    def witness(event_id, at, **fields):
        return call(event_id, f"2026-03-01T{at}:00Z", response_id="r", **fields)

    books.control(control("c", credential_id="up"))
    held = {"virtual_key_id": "k", "credential_id": "elsewhere", "import_id": "imp-0123456789ab"}
    books.send(witness("row", "10:00", source="table", output_tokens=1, **held))
    books.post("/v1/reviews/resolve", event_id="row", to="account", account_id="bo")
    books.send(witness("relayed", "10:50", source="proxy", account_id="ana", output_tokens=1))
    books.post("/v1/imports/imp-0123456789ab/undo", commit=True)

    books.send(witness("another", "09:10", source="my-app", account_id="cy", output_tokens=2))

    assert (books.amount(account="bo"), books.amount(account="cy")) == (10, 20)
