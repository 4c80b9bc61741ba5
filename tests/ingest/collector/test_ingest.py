import gzip
import json
import threading

import pytest

from tests.support.harness import call, pick

BATCH = "/v1/usage-events:batch"


def post_bytes(books, body, **headers):
    return books.client.post(BATCH, content=body, headers=books.headers | headers)


def test_an_event_is_stored_once_with_both_times_and_as_received(books):
    raw = (
        '{"event_id":"a", "org_id":"default","event_time":1772359200000,"model":"m",'
        '"request_status":"success","cache_read_input_tokens":5,"zz":1.10}'
    )

    receipts = [post_bytes(books, f'{{"events":[{raw},{raw}]}}').json() for _ in range(2)]
    books.now_ms += 7_000
    waiting = pick(books.metrics(), "projector_queue_depth projector_lag_seconds")
    books.project()

    assert [pick(r, "accepted duplicated rejected") for r in receipts] == [(1, 1, 0), (0, 2, 0)]
    assert (waiting, pick(books.diagnostics(), "pending_events dead_letters")) == ((1, 7), (0, 0))
    assert [request["occurred_at"] for request in books.requests()] == ["2026-03-01T10:00:00Z"]
    assert raw.replace(" ", "") in books.request("GET", "/ui/explanation", event_id="a").text
    assert books.totals()["cache_read_tokens"] == 5


def test_the_same_id_in_two_orgs_is_two_events(books):
    books.send(call("e1", org_id="a", output_tokens=1), call("e1", org_id="b", output_tokens=2))

    assert (books.amount(org_id="a"), books.amount(org_id="b")) == (10, 20)


def test_a_copy_that_differs_is_a_conflict_and_the_first_stands(books):
    books.send(call("a", input_tokens=100, cached_input_tokens=7, billable_amount="0.10"))

    receipt = books.send(
        call("a", input_tokens=100, cache_read_input_tokens=7, billable_amount=0.1, zz=1),
        call("a", input_tokens=999, cached_input_tokens=7, billable_amount="0.10"),
        call("a", input_tokens=100, cached_input_tokens=7, billable_amount="0.11"),
        call("a", status="error", input_tokens=100, cached_input_tokens=7, billable_amount="0.1"),
    )

    assert (receipt["duplicated"], books.amount()) == (4, 100_000)
    assert (books.diagnostics()["conflicts"], books.diagnostics(org_id="b")["conflicts"]) == (3, 0)
    shown = books.all("/ui/conflicts", limit=2)
    assert sorted(c["copy"]["input_tokens"] for c in shown) == [100, 100, 999]
    assert {c["stored"]["billable_amount"] for c in shown} == {"0.10"}


def test_an_amount_with_no_currency_is_the_same_as_one_in_the_currency_of_the_books(open_with):
    books = open_with(currency="EUR")
    books.send(call("a", billable_amount="2"))

    books.send(call("a", billable_amount="2", currency="eur"))
    assert books.diagnostics()["conflicts"] == 0
    books.send(call("a", billable_amount="2", currency="USD"))
    assert books.diagnostics()["conflicts"] == 1


def test_every_spelling_of_a_time(books):
    spellings = [
        "2026-03-01T10:00:00Z",
        "2026-03-01t18:00:00.000999999+08:00",
        1772359200000,
        "1772359200000",
        "2026-03-01 10:00:00",
        "2026-03-01 18:00:00.0 +0800 CST",
    ]

    books.send(
        *(call(str(n), at=at, occurred_at=[None, "", 0][n % 3]) for n, at in enumerate(spellings))
    )

    assert [r["occurred_at"] for r in books.requests()] == ["2026-03-01T10:00:00Z"] * 6


def test_bad_events_are_rejected_by_index_and_spoil_no_other(books):
    bad = {
        "event_id": [call(""), call("x" * 256), call("a\0"), call("\ud800"), call(7)],
        "org_id": [{"event_id": "a", "event_time": 1772359200000, "request_status": "success"}],
        "event_time": [call("a", at=at) for at in (None, 0, "soon", 1772359200, 1.5, 10**30)],
        "occurred_at": [call("a", occurred_at="1999-12-31T23:59:59Z")],
        "request_status": [call("a", status="")],
        "input_tokens": [call("a", input_tokens=n) for n in (-1, 10**10 + 1, 1.5, "1", True)],
        "billable_amount": [
            call("a", billable_amount=x) for x in ("-1", "NaN", "1e7", "x", "1e999999")
        ],
        "model": [call("a", model="m" * 256), call("a", model="m\0")],
        "revision": [call("a", revision=-1)],
        "object": [None, "text", []],
    }
    causes = [cause for cause, events in bad.items() for _ in events]

    receipt = books.collect(*(e for events in bad.values() for e in events), call("好" * 255))

    assert pick(receipt, "accepted rejected") == (1, len(causes))
    for index, (cause, error) in enumerate(zip(causes, receipt["errors"], strict=True)):
        assert (error["index"], cause in error["message"]) == (index, True), error


def test_an_event_that_is_not_utf8_fails_alone(books):
    body = json.dumps({"events": [call("a", zz="??"), call("b")]}).encode().replace(b"??", b"\xff")

    assert pick(post_bytes(books, body).json(), "accepted rejected") == (1, 1)


def test_diagnostic_text_is_cut_and_cleaned_instead(books):
    books.send(call("a", status="error", error_message="é\0\ud83d" + "x" * 3_000, zz="\0😀\\ud800"))

    raw = books.raw_event("a")

    assert (raw["error_message"], raw["zz"]) == ("é" + "x" * 1_023, "\0😀\\ud800")


def test_prompts_and_keys_are_not_kept(books):
    books.send(
        call(
            "a",
            messages=[{"content": "SECRET"}],
            completion="SECRET",
            api_key="SECRET",
            error_message="Incorrect API key provided: sk-proj-SECRETSECRET.",
            request_path="/v1/models/g:generateContent?alt=sse&key=SECRET",
            raw_headers_json={
                "Authorization": "Bearer SECRET",
                "x-ratelimit-remaining-tokens": "9",
            },
        )
    )

    assert "SECRET" not in books.stored_text() + json.dumps(books.requests())
    assert books.raw_event("a")["raw_headers_json"] == {"x-ratelimit-remaining-tokens": "9"}


@pytest.mark.parametrize(
    ("body", "encoding", "code"),
    [
        (b"{", "", "INVALID_JSON"),
        (b"[]", "", "INVALID_JSON"),
        (b'{"events":' + b"[" * 100_000, "", "INVALID_JSON"),
        (b'{"events":[]}', "", "EMPTY_BATCH"),
        (b'{"events":[' + b"{}," * 5_000 + b"{}]}", "", "BATCH_TOO_LARGE"),
        (b" " * (16 * 2**20 + 1), "", "BATCH_TOO_LARGE"),
        (gzip.compress(b" " * (16 * 2**20 + 1), 1), "gzip", "BATCH_TOO_LARGE"),
        (gzip.compress(b"{}")[:-3], "gzip", "INVALID_JSON"),
    ],
    ids=lambda value: str(len(value)),
)
def test_a_batch_that_can_never_be_taken_is_400(books, body, encoding, code):
    response = post_bytes(books, body, **{"Content-Encoding": encoding})

    assert (response.status_code, response.json()["code"]) == (400, code)


def test_the_largest_batch_gzipped(books):
    body = json.dumps({"source": "aikey-proxy", "events": [call(str(n)) for n in range(5_000)]})

    response = post_bytes(books, gzip.compress(body.encode()), **{"Content-Encoding": "gzip"})

    assert response.json()["accepted"] == 5_000


def test_a_storage_failure_is_503_and_the_resend_is_stored_once(books, engine, monkeypatch):
    events = {"events": [call("a"), call("b"), call("c")]}
    holding, done = threading.Event(), threading.Event()

    def hold_the_lock():
        with books.db.write() as tx:
            if engine == "postgresql":
                tx.connection.exec_driver_sql("LOCK raw_event_batches")
            holding.set()
            done.wait(60)

    monkeypatch.setattr("meterbook.storage.dialects.sqlite._WAIT_SECONDS_MAX", 0.05)
    monkeypatch.setattr(
        "meterbook.storage.dialects.postgres._SETTINGS", "SET LOCAL lock_timeout = '50ms'"
    )
    books.db.close()
    holder = threading.Thread(target=hold_the_lock)
    holder.start()
    holding.wait(60)
    refused = books.request("POST", BATCH, events)
    done.set()
    holder.join()

    assert (refused.status_code, refused.headers["Retry-After"]) == (503, "5")
    assert (
        books.collect(*events["events"])["accepted"] == books.diagnostics()["pending_events"] == 3
    )


def test_another_broken_constraint_is_never_called_a_duplicate(books):
    books.sql("CREATE UNIQUE INDEX one_for_each_usage ON raw_event_keys (fingerprint)")
    books.send(call("a"))

    assert books.refusal("POST", BATCH, {"events": [call("b")]})[0] == 500


def test_an_event_from_the_future_is_a_dead_letter_until_its_time_is_near(books):
    day_ahead = books.now_ms + 86_400_000
    books.send(call("near", at=day_ahead), call("far", at=day_ahead + 1, output_tokens=1))

    (dead,) = books.all("/v1/dead-letters")
    assert pick(dead, "event_id error_code") == ("far", "FUTURE_EVENT")
    assert books.post("/v1/dead-letters/replay") == {"replayed": 0, "still_dead": 1}

    books.now_ms += 1
    assert books.post("/v1/dead-letters/replay", event_id="far")["replayed"] == 1
    books.project()
    assert (books.amount(), books.diagnostics()["dead_letters"]) == (10, 0)
    assert books.refusal("POST", "/v1/dead-letters/replay", {"event_id": "far"})[0] == 404


def test_a_wrong_content_hash_is_a_dead_letter_that_an_admin_can_force(books):
    content = {"input_tokens": 7, "output_tokens": 3, "total_tokens": 10, "provider_code": "openai"}
    content["content_hash"] = (
        "sha256:1:88b6c546f96ecadb8afe4b6d8153731d79723ddda32f3bae978b6b69e748c23f"
    )
    books.send(call("right", model="m1", **content), call("wrong", model="m2", **content))
    books.send(call("unknown version", content_hash="sha256:2:00"))

    assert [d["event_id"] for d in books.all("/v1/dead-letters")] == ["wrong"]
    assert books.post("/v1/dead-letters/replay", force=True)["replayed"] == 1
    books.project()
    assert books.totals()["requests"] == 3
