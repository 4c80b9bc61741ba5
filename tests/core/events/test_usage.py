import pytest

from meterbook.core.events.event import UsageEvent
from meterbook.core.events.outcome import error_class_of, outcome_of
from meterbook.core.events.usage import usage_of
from meterbook.protocols.address import is_free_path

SPEND_LIMIT = "rate_limit_error: enforced_spend_limit_reached"
NAMES = {
    "i": "input_tokens",
    "o": "output_tokens",
    "read": "cache_read_input_tokens",
    "write": "cache_creation_input_tokens",
    "h": "cache_creation_1h_input_tokens",
    "total": "total_tokens",
    "inside": "input_includes_cache",
}


def event(status="success", **fields):
    fields = {NAMES.get(name, name): value for name, value in fields.items()}
    return UsageEvent(event_id="e", org_id="o", event_time=1, request_status=status, **fields)


@pytest.mark.parametrize(
    ("given", "buckets", "quality"),
    [
        (event(i=900, read=700, o=40, total=940), (200, 700, 0, 40), "measured"),
        (event(i=900, cached_input_tokens=700, o=40, inside=True), (200, 700, 0, 40), "measured"),
        (event(i=900, read=700, o=40, total=1640), (900, 700, 0, 40), "measured"),
        (event(i=900, read=700, o=40), (900, 700, 0, 40), "measured"),
        (event(i=900, read=700, o=40, total=940, inside=False), (900, 700, 0, 40), "inconsistent"),
        (event(i=10, read=700, o=40, total=50), (10, 700, 0, 40), "inconsistent"),
        (event(i=2168, read=2161, write=2161, inside=True), (0, 2161, 2161, 0), "inconsistent"),
        (event(o=10, reasoning_tokens=11), (0, 0, 0, 10), "inconsistent"),
        (event(write=5, h=6), (0, 0, 5, 0), "inconsistent"),
        (event(total=7), (0, 0, 0, 0), "inconsistent"),
        (event(usage_quality="inconsistent"), (0, 0, 0, 0), "inconsistent"),
        (event(i=5, total=0), (5, 0, 0, 0), "measured"),
        (event(i=0, usage_quality="partial", billable_amount=0), (0, 0, 0, 0), "unmeasured"),
        (event(web_search_requests=1), (0, 0, 0, 0), "measured"),
        (event(billable_amount=1), (0, 0, 0, 0), "measured"),
        (event(i=5, completion="interrupted"), (5, 0, 0, 0), "partial"),
        (event(i=5, completion="complete"), (5, 0, 0, 0), "measured"),
    ],
)
def test_buckets_and_quality(given, buckets, quality):
    usage = usage_of(given)

    assert (usage[:4], usage.quality) == (buckets, quality)
    assert usage.cache_write_1h_tokens <= usage.cache_write_tokens


@pytest.mark.parametrize(
    ("given", "outcome", "error_class"),
    [
        (event("success"), "success", ""),
        (event("cancelled"), "canceled", ""),
        (event("error", http_status_code=499), "canceled", ""),
        (event("rejected", http_status_code=401), "rejected", "auth"),
        (event("error", http_status_code=429), "failed", "rate_limit"),
        (
            event("error", http_status_code=200, error_code="overloaded_error"),
            "failed",
            "overloaded",
        ),
        (event("error", http_status_code=422), "failed", "invalid_request"),
        (event("error", http_status_code=429, error_code="insufficient_quota"), "failed", "quota"),
        (event("error", http_status_code=429, error_message=SPEND_LIMIT), "failed", "quota"),
        (event("exploded"), "failed", "other"),
    ],
)
def test_outcome_and_error_class(given, outcome, error_class):
    assert (outcome_of(given), error_class_of(given, outcome)) == (outcome, error_class)


def test_only_known_paths_are_free():
    free = ["/v1/models", "/openai/V1/Models/", "/v1/models/gpt-4o", "/v1/files/f1/content"]
    free += ["/v1/messages/count_tokens?beta=true", "/v1beta/models/g:countTokens"]
    paid = ["", "/v1/messages", "/v1/embeddings", "/v1/images/generations", "/models/embeddings"]
    paid += ["/v1beta/models/g:generateContent", "/v1/profiles", "/v9/new"]
    paid += ["/v1/models/g%3AgenerateContent", "/agent/files/summarize", "/train/models"]

    assert [path for path in free + paid if is_free_path(path)] == free
