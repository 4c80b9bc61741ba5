import io
import json
import re
from pathlib import Path

from meterbook.core.events.decoding import decode_checked
from meterbook.core.times import now_ms
from tests.support.harness import call, pick

CHAT = {"prompt_tokens": 1_000_000, "completion_tokens": 100_000, "total_tokens": 1_100_000}
CACHED = {"cached_tokens": 400_000}
# 600,000 fresh at $2.50, 400,000 cached at $1.25 and 100,000 out at $10, in each shape.
SHAPES = [
    {"usage": CHAT | {"prompt_tokens_details": CACHED}},
    {"usage": CHAT | {"prompt_tokens_details": CACHED}, "protocol_type": "anthropic"},
    CHAT | {"prompt_tokens_details": CACHED},
    {"input_tokens": 1_000_000, "output_tokens": 100_000, "input_tokens_details": CACHED},
    *(
        {"usage": dict(zip(names.split(), (prompt, 400_000, 100_000), strict=True))}
        for prompt, names in (
            (600_000, "input_tokens cache_read_input_tokens output_tokens"),
            (600_000, "inputTokens cacheReadInputTokens outputTokens"),
            (1_000_000, "promptTokenCount cachedContentTokenCount candidatesTokenCount"),
            (1_000_000, "prompt_token_count cached_content_token_count candidates_token_count"),
        )
    ),
]


def test_usage_is_read_in_each_providers_shape(books):
    events = [call(f"{n}", model="gpt-4o", project=f"{n}", **s) for n, s in enumerate(SHAPES)]

    receipt = books.send(*events, call("top", model="gpt-4o", project="top", **CHAT))

    assert pick(receipt, "accepted warnings") == (len(SHAPES) + 1, [])
    assert [books.amount(project=e["project"]) for e in events] == [3_000_000] * len(SHAPES)
    assert (books.amount(project="top"), books.totals()["approximate"]) == (3_500_000, 0)
    books.send(*events, call("top", usage={"prompt_tokens": 1}))
    assert (books.diagnostics()["conflicts"], books.breaches()) == (1, [])


def test_counts_that_no_bucket_took_are_never_an_exact_zero(books):
    receipt = books.send(
        call("total", total_tokens=50),
        call("half", usage={"prompt_tokens": 5, "generated_tokens": 9}),
        call("none", usage={"words": 9}),
        call("bad", usage={"prompt_tokens": "many", "completion_tokens": 1}),
        call("own", output_tokens=2, usage={"completion_tokens": 3}),
        call("list", usage=[1]),
        call("only a total", usage={"total_tokens": 50}),
    )

    assert [each["index"] for each in receipt["warnings"]] == [1, 2, 3, 4, 5]
    assert sorted(each["approximate_reason"] for each in books.requests()) == [
        *[""] * 3,
        "inconsistent_usage",
        "malformed_usage: prompt_tokens",
        "unread_usage: generated_tokens",
        "unread_usage: total_tokens",
    ]
    assert pick(books.totals(), "unmeasured output_tokens") == (2, 3)


def test_a_compaction_is_another_execution_of_the_request(books):
    answer = {"input_tokens": 0, "output_tokens": 1}
    passes = [{"type": "compaction", "output_tokens": 20}, {"type": "message"} | answer]
    event = call("a", usage=answer | {"iterations": passes})

    assert pick(books.send(event, event), "accepted duplicated") == (1, 1)
    assert pick(books.totals(), "requests executions amount_micros") == (1, 2, 210)


def test_what_a_release_stored_keeps_its_meaning_and_its_resend_is_no_conflict(books):
    sent = call("a", tags={"customer": 42, "x": "y"}, units={"images": -1}, **CHAT)
    stored = decode_checked(json.dumps(sent))
    assert (stored.tags, stored.units, stored.input_tokens) == (None, None, None)
    assert stored.price_context == {"doubt": "malformed_units"}

    books.send(call("a", total_tokens=CHAT["total_tokens"]))
    assert (books.send(sent)["duplicated"], books.diagnostics()["conflicts"]) == (1, 0)


def test_a_bad_tag_costs_only_itself(books):
    tags = {"customer": 42, "feature": "search", "customerId": "c", "a/b": "x", "list": [1]}

    receipt = books.send(call("a"), call("b", output_tokens=1, tags=tags | {"none": None}))

    found = [(w["index"], w["message"].partition(":")[0]) for w in receipt["warnings"]]
    assert found == [(1, "tags.a/b"), (1, "tags.list")]
    kept = {"tag.customer": "42", "tag.feature": "search", "tag.customerid": "c"}
    assert books.amount(**kept) == 10


def test_the_manuals_example_reports_a_call(books, monkeypatch):
    page = Path(__file__).parents[3] / "docs/sources/your-code.md"
    code = re.search("```python\n(.*?)```", page.read_text(), re.DOTALL)[1]

    def urlopen(request, timeout):
        headers = dict(request.header_items())
        return io.BytesIO(
            books.client.post(request.selector, content=request.data, headers=headers).content
        )

    monkeypatch.setenv(
        "METERBOOK_TOKEN", books.post("/v1/tokens", role="ingest", org_id="default")["token"]
    )
    monkeypatch.setattr("urllib.request.urlopen", urlopen)
    books.now_ms = now_ms()
    exec(code, example := {})

    receipt = example["report"]({"id": "chatcmpl-1", "model": "gpt-4o", "usage": CHAT}, "ana")

    books.project()
    assert (len(code.splitlines()), receipt["accepted"]) == (10, 1)
    assert books.balances() == {"ana": -3_500_000}
