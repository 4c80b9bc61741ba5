import gzip
import json
import random
import zlib
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meterbook.core.events.event import UsageEvent
from meterbook.core.events.usage import usage_of
from meterbook.protocols.address import address_of
from meterbook.protocols.splitting import EventSplitter
from meterbook.proxy.tap import Tap
from tests.protocols import replies as r
from tests.support.harness import sample_data
from tests.support.upstream import sse

CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
GEMINI = "/v1beta/models/g:streamGenerateContent"


def cut(body, sizes):
    place = 0
    while place < len(body):
        size = next(sizes)
        yield body[place : place + size]
        place += size


def tapped(path, chunks, content_type="text/event-stream", encoding="", hide=False):
    tap = Tap(address_of("POST", path, "openai").route.reader(), content_type, encoding, hide)
    passed = b"".join(piece for chunk in chunks for piece in tap.feed(chunk)) + tap.finish()
    return tap.reader, passed


def read(path, reply):
    if isinstance(reply, dict):
        return tapped(path, [json.dumps(reply).encode()], "application/json")[0]
    return tapped(path, sse(*reply))[0]


def usage(reported):
    if reported is None:
        return None
    event = UsageEvent(event_id="e", org_id="o", event_time=1, request_status="success")
    reported.add_to(event)
    return usage_of(event)


def own_counts(reported):
    """Added up over the passes, apart from an advisor's."""
    if reported is None:
        return None
    passes = [reported, *(p for suffix, p in reported.other_passes.items() if suffix[0] == "p")]
    return [sum(counts) for counts in zip(*(usage(each)[:5] for each in passes), strict=True)]


def test_recorded_replies_give_their_counts_however_they_are_cut():
    rng, cases = random.Random(1), sample_data("provider-replies.jsonl").read_bytes().splitlines()
    for case in map(json.loads, cases):
        body, expected = case["body"].encode(), case["expected"]
        for sizes in (lambda: 10**9, lambda: 1, lambda: rng.randint(1, 300)):
            chunks = cut(body, iter(sizes, 0))
            reader, passed = tapped(case["path"].partition("?")[0], chunks, case["content_type"])

            assert passed == body
            assert own_counts(reader.usage) == (expected and list(expected.values())[1:])
            assert not (reader.usage and (reader.usage.unknown or reader.usage.malformed))
            assert bool(reader.error_code) == (not expected or '"error":{' in case["body"])
            assert reader.may_end_here(False) or reader.error_code, case["id"]
    assert len(cases) == 120


@given(
    st.lists(st.sampled_from([b"\r", b"\n", b"\r\n", b"data:", b" x", b":", "é".encode()])),
    st.randoms(use_true_random=False),
)
def test_the_splitter_loses_nothing_and_reads_as_the_standard_says(parts, rng):
    stream, splitter = b"".join(parts) + b"\n\n\n", EventSplitter()
    expected, data = [], []
    for line in stream.splitlines():
        if line.startswith(b"data:"):
            data.append(line[5:])
        elif not line:
            expected.append(b"\n".join(data).strip())
            data = []

    chunks = cut(stream, iter(lambda: rng.randint(1, 4), 0))
    events = [event for chunk in chunks for event in splitter.feed(chunk)] + [splitter.rest()]

    assert b"".join(events) == stream
    assert [d for d in map(splitter.document_of, events) if d] == [d for d in expected if d]


_NAMES = "usage usageMetadata type message response choices candidates iterations model error cost"
_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from([*_NAMES.split(), "input_tokens", "prompt_tokens"]), inner
        )
    ),
    max_leaves=8,
)


_PATHS = [
    CHAT,
    RESPONSES,
    MESSAGES,
    GEMINI,
    "/images/edits",
    "/interactions",
    "/m:predict",
    "/batches",
]


@given(st.sampled_from(_PATHS), _JSON)
def test_no_shape_of_json_breaks_a_reader(path, document):
    reader = address_of("POST", path, "openai").route.reader()

    reader.read(json.dumps(document).encode())

    assert isinstance(reader.model, str)
    assert all(n >= 0 for n in (usage(reader.usage) or (0,) * 7)[:7])


@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("size", [1, 7, 10_000])
def test_only_the_chunk_that_we_asked_for_is_hidden(ending, size):
    filtered, moderated = (
        {"choices": [], "prompt_filter_results": []},
        {"choices": [], "usage": None},
    )
    events = sse(
        filtered,
        b": ping\n\n",
        r.WORD,
        r.STOP | {"usage": r.CHAT_USAGE},
        r.USAGE,
        moderated,
        "[DONE]",
    )
    events = [event.replace(b"\n", ending) for event in events]

    reader, passed = tapped(CHAT, cut(b"".join(events), iter(lambda: size, 0)), hide=True)

    assert passed == b"".join(events[:4] + events[5:])
    assert usage(reader.usage)[:4] == (100, 0, 0, 20)


@pytest.mark.parametrize(
    ("encoding", "zip_"),
    [
        ("gzip", gzip.compress),
        ("gzip", lambda body: gzip.compress(body[:9]) + gzip.compress(body[9:])),
        ("deflate", zlib.compress),
        ("deflate", lambda body: zlib.compress(body, wbits=-15)),
    ],
)
def test_a_compressed_reply_is_read_and_passed_on_as_it_is(encoding, zip_):
    zipped = zip_(b"".join(sse(r.WORD | {"padding": "x" * 3_000_000}, r.USAGE)))

    reader, passed = tapped(CHAT, cut(zipped, iter(lambda: 1_000, 0)), encoding=encoding)

    assert (passed, reader.usage.input_tokens) == (zipped, 100)


@pytest.mark.parametrize("encoding", ["gzip", "br"])
def test_a_reply_that_cannot_be_unzipped_is_passed_on_unmeasured(encoding):
    reader, passed = tapped(CHAT, [b"\x1f\x8bjunk", b"more"], "application/json", encoding)

    assert (passed, reader.usage) == (b"\x1f\x8bjunkmore", None)


def test_events_are_found_without_a_space_a_type_or_their_content_type():
    body = b'data:{"response":{"usage":{"input_tokens":3,"output_tokens":2}}}'

    assert (
        usage(tapped(RESPONSES, cut(body, iter(lambda: 2, 0)), "text/plain")[0].usage).total_tokens
        == 5
    )


def test_json_that_is_slightly_off_does_not_lose_the_usage():
    assert read(CHAT, r.CHAT | {"logprob": float("-inf")}).usage.output_tokens == 20
    assert tapped(CHAT, [json.dumps(r.CHAT).encode()])[0].usage.output_tokens == 20
    assert read(CHAT, r.CHAT | {"text": "\ud83d"}).usage.output_tokens == 20


def test_plain_and_streamed_chat_agree_on_cache_audio_and_tier():
    details = {"cached_tokens": 1_500, "cache_write_tokens": 100, "audio_tokens": 9}
    told = {"service_tier": "priority", "usage": {"prompt_tokens": 2_000, "completion_tokens": 10}}
    told["usage"] |= {
        "prompt_tokens_details": details,
        "completion_tokens_details": {"audio_tokens": 4},
    }

    for reader in (read(CHAT, r.CHAT | told), read(CHAT, [r.WORD, r.USAGE | told, "[DONE]"])):
        assert (usage(reader.usage)[:4], reader.tier) == ((400, 1_500, 100, 10), "priority")


def test_impossible_and_empty_counts_are_flagged():
    both = {"cached_tokens": 2_161, "cache_write_tokens": 2_161}
    impossible = {"prompt_tokens": 2_168, "prompt_tokens_details": both}

    assert usage(read(CHAT, {"usage": impossible}).usage).quality == "inconsistent"
    assert usage(read(CHAT, {"usage": {"prompt_tokens": 0}}).usage).quality == "unmeasured"
    assert usage(read("/embeddings", {"usage": {"total_tokens": 8}}).usage)[:4] == (8, 0, 0, 0)


@pytest.mark.parametrize(
    ("told", "cost"),
    [
        ('"cost":0.0076509169000000005', "0.0076509169000000005"),
        ('"cost":0.1,"is_byok":true,"cost_details":{"upstream_inference_cost":0.2}', "0.3"),
        ('"cost":0,"is_byok":true', None),
        ('"cost":-1', None),
    ],
)
def test_a_vendors_cost_is_exact(told, cost):
    reader, _ = tapped(CHAT, [b'{"usage":{%b}}' % told.encode()], "application/json")

    assert reader.usage.billable_amount == (cost and Decimal(cost))


@pytest.mark.parametrize(("status", "code"), [("incomplete", ""), ("failed", "server_error")])
def test_a_response_that_ends_badly_still_has_its_usage(status, code):
    searches = [{"type": "web_search_call", "action": {"type": t}} for t in ("search", "open_page")]
    last = {"status": status, "error": {"code": code} if code else None, "output": searches}
    events = [
        {"type": "response.created", "response": {"status": "in_progress", "service_tier": "auto"}},
        {"type": f"response.{status}", "response": r.RESPONSE | last | {"service_tier": "flex"}},
    ]

    reader = read(RESPONSES, events)

    assert (reader.usage.input_tokens, reader.usage.web_search_requests) == (50, 1)
    assert (reader.tier, reader.error_code, reader.is_final) == ("flex", code, True)


def test_an_anthropic_stream_is_overwritten_field_by_field():
    split = {"ephemeral_5m_input_tokens": 400, "ephemeral_1h_input_tokens": 600}
    first = {"input_tokens": 10, "cache_creation_input_tokens": 1_000, "cache_creation": split}
    first |= {"cache_read_input_tokens": 55, "service_tier": "batch"}
    last = {"input_tokens": 9_000, "output_tokens": 7, "cache_creation_input_tokens": None}
    last |= {"cache_read_input_tokens": 0, "server_tool_use": {"web_search_requests": 2}}
    last["iterations"] = [
        {"type": "compaction", "input_tokens": 100, "cache_read_input_tokens": 55},
        {"type": "message", "input_tokens": 9_000},
        *[{"type": "advisor_message", "model": "wise", "input_tokens": 3}] * 2,
    ]
    start = {"type": "message_start", "message": {"usage": first}}

    reader = read(MESSAGES, [start, {"type": "message_delta", "usage": last}])

    assert (usage(reader.usage)[:7], reader.tier) == ((9_000, 0, 1_000, 7, 0, 600, 2), "batch")
    assert {s: (p.model, *usage(p)[:2]) for s, p in reader.usage.other_passes.items()} == {
        "p0": ("", 100, 55),
        "1": ("wise", 3, 0),
        "2": ("wise", 3, 0),
    }
    assert read(MESSAGES, {"usage": {"speed": "fast", "service_tier": "standard"}}).tier == "fast"


def test_a_gemini_array_whole_and_cut_short():
    body = json.dumps(
        [{"usageMetadata": {"promptTokenCount": 169}}, r.CONTENT, {"usageMetadata": {}}]
    )
    tap = Tap(address_of("POST", GEMINI, "gemini").route.reader(), "application/json", "", False)

    list(tap.feed(body[: body.index("thoughtsTokenCount")].encode()))
    tap.read_so_far()

    assert tap.reader.usage.input_tokens == 169
    assert usage(tapped(GEMINI, [body.encode()], "application/json")[0].usage)[:5] == (
        7,
        0,
        0,
        3,
        1,
    )


@pytest.mark.parametrize(("model", "searches"), [("gemini-2.5-pro", 1), ("gemini-3-pro", 2)])
def test_grounding_is_counted_as_it_is_charged(model, searches):
    grounded = [{"groundingMetadata": {"webSearchQueries": ["", "a", "b", "a"]}}]

    reader = read(GEMINI, [{"candidates": grounded}, r.CONTENT | {"modelVersion": model}])

    assert reader.usage.web_search_requests == searches


def test_what_only_looks_like_usage_is_not_read():
    assert read("/v1/messages/count_tokens", {"usage": {"input_tokens": 5}}).usage is None
    assert read("/v1/responses/input_tokens", {"usage": {"input_tokens": 5}}).usage is None
    assert (
        address_of("GET", CHAT, "openai").route.reader().read(json.dumps(r.USAGE).encode()) is False
    )
    assert read("//v1/Chat//completions/", r.CHAT).usage.input_tokens == 100
