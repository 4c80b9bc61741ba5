"""Replies through the proxy into the books, against amounts worked out from the providers' rates.

The rates in the comments are dollars for a million tokens, which is micros for one.
"""

import json
from typing import NamedTuple

import pytest

from tests.protocols import replies as r
from tests.support.harness import ms, pick
from tests.support.upstream import Reply, plain, sse

CHAT, RESPONSES = "/openai/v1/chat/completions", "/openai/v1/responses"
MESSAGES = "/anthropic/v1/messages"
STD = {"input_tokens": 100_000, "output_tokens": 2_000}


class Case(NamedTuple):
    micros: int
    path: str
    reply: object
    request: object = None
    at: str = "2026-12-21T12:00Z"
    doubt: str = ""


def chat(model, tokens_in, tokens_out, **more):
    return r.CHAT | {
        "model": model,
        "usage": {"prompt_tokens": tokens_in, "completion_tokens": tokens_out} | more,
    }


def response(model, usage=STD, **more):
    return r.RESPONSE | {"model": model, "usage": usage} | more


def counts(tokens_in, tokens_out, **more):
    return {"input_tokens": tokens_in, "output_tokens": tokens_out} | more


def message(model, usage, **more):
    return r.MESSAGE | {"model": model, "usage": usage} | more


def streamed(model, first, last, *between):
    start = {"type": "message_start", "message": message(model, first)}
    return [start, *between, {"type": "message_delta", "delta": {}, "usage": last}]


def content(model, tokens_in, tokens_out, candidate=(), **more):
    usage = {"promptTokenCount": tokens_in, "candidatesTokenCount": tokens_out} | more
    reply = {"candidates": [dict(candidate)], "modelVersion": model, "usageMetadata": usage}
    return f"/gemini/v1beta/models/{model}:generateContent", reply


def fallback(declined_output):
    declined = counts(10_000, declined_output, type="message", model="claude-fable-5")
    answer = counts(10_000, 1_000, type="fallback_message", model="claude-opus-4-8")
    return counts(10_000, 1_000, iterations=[declined, answer])


def refusal(category, output=0):
    stop = {"stop_reason": "refusal", "stop_details": {"type": "refusal", "category": category}}
    return message("claude-fable-5", counts(10_000, output), content=[], **stop)


AUDIO = {"audio_tokens": 10_000}
HANDOVER = {
    "type": "fallback",
    "from": {"model": "claude-fable-5"},
    "trigger": {"category": "cyber"},
}
SEARCHED = {"groundingMetadata": {"webSearchQueries": ["q"]}}
IMAGE_TOOL = {"tool_usage": {"image_gen": counts(0, 6_240)}}
PASS = counts(40_000, 0, type="message")
CASES = {
    # Units. 32 and 64; then 2, 8 and 2,500 for the search; then 30 for the image.
    "audio": Case(
        960_000,
        CHAT,
        chat(
            "gpt-audio",
            10_000,
            10_000,
            prompt_tokens_details=AUDIO,
            completion_tokens_details=AUDIO,
        ),
    ),
    "file search": Case(
        218_500, RESPONSES, response("gpt-4.1", output=[{"type": "file_search_call"}])
    ),
    "image tool": Case(
        403_200,
        RESPONSES,
        response(
            "gpt-4.1", tools=[{"type": "image_generation", "model": "gpt-image-2"}], **IMAGE_TOOL
        ),
    ),
    "image tool unnamed": Case(
        403_200, RESPONSES, response("gpt-4.1", **IMAGE_TOOL), doubt="assumed_model: gpt-image-2"
    ),
    "container": Case(
        216_000,
        RESPONSES,
        response("gpt-4.1", output=[{"type": "code_interpreter_call"}]),
        doubt="unit_without_rate: code_executions",
    ),
    # 0.3 for text, 1 for audio, and a tenth of each from the cache.
    "gemini audio": Case(
        600 * 3 // 10 + 400 * 3 // 100 + 8_000 + 100,
        *content(
            "gemini-2.5-flash",
            10_000,
            0,
            cachedContentTokenCount=1_400,
            promptTokensDetails=[
                {"modality": "TEXT", "tokenCount": 1_000},
                {"modality": "AUDIO", "tokenCount": 9_000},
            ],
            cacheTokensDetails=[
                {"modality": "TEXT", "tokenCount": 400},
                {"modality": "AUDIO", "tokenCount": 1_000},
            ],
        ),
        at="2026-11-02T12:00Z",
    ),
    # Passes. Fable has 10 and 50, Opus 5 and 25.
    "fallback": Case(195_000, MESSAGES, message("claude-opus-4-8", fallback(400))),
    "fallback streamed": Case(
        195_000, MESSAGES, streamed("claude-fable-5", counts(10_000, 1), fallback(400))
    ),
    "fallback before output": Case(
        75_000,
        MESSAGES,
        streamed(
            "claude-fable-5",
            counts(10_000, 1),
            fallback(0),
            {"type": "content_block_start", "content_block": HANDOVER},
        ),
    ),
    "compaction": Case(
        890_000,
        MESSAGES,
        message(
            "claude-opus-5-5",
            counts(
                20_000,
                1_000,
                iterations=[
                    counts(180_000, 3_500, type="compaction"),
                    counts(20_000, 1_000, type="message"),
                ],
            ),
        ),
    ),
    "three passes": Case(
        240_000, MESSAGES, message("banded", counts(120_000, 0, iterations=[PASS] * 3))
    ),
    "zeros at the end": Case(
        31_500, MESSAGES, streamed("claude-sonnet-4-6", counts(10_000, 1), counts(0, 100))
    ),
    # Factors
    "tier before its date": Case(
        200_000,
        RESPONSES,
        response(
            "gpt-6-astra",
            counts(100_000, 0, input_tokens_details={"cached_tokens": 100_000}),
            service_tier="priority",
        ),
        at="2026-09-15T12:00Z",
    ),
    "region": Case(
        49_500, MESSAGES, message("claude-sonnet-4-6", counts(10_000, 1_000, inference_geo="us"))
    ),
    "any region": Case(
        45_000,
        MESSAGES,
        message("claude-sonnet-4-6", counts(10_000, 1_000, inference_geo="global")),
    ),
    "other region": Case(
        45_000,
        MESSAGES,
        message("claude-sonnet-4-6", counts(10_000, 1_000, inference_geo="moon")),
        doubt="no_rates_for: region=moon",
    ),
    "window": Case(
        528_000,
        RESPONSES,
        response("gpt-6.2-astra"),
        {"background_options": {"completion_window": "8h"}},
    ),
    "long cache": Case(
        1_600_000,
        RESPONSES,
        response(
            "gpt-6.2-astra",
            counts(
                100_000,
                0,
                input_tokens_details={
                    "cache_write_tokens": 100_000,
                    "cache_write_tokens_details": {"ttl_12h_tokens": 100_000},
                },
            ),
        ),
    ),
    "flex": Case(41_250, *content("gemini-3.8-flash", 100_000, 2_000, serviceTier="flex")),
    "weekend": Case(
        660_000,
        "/deepseek/chat/completions",
        chat("deepseek-v4-pro", 10**6, 0),
        at="2026-12-19T07:00Z",
    ),
    "weekday": Case(
        1_320_000,
        "/deepseek/chat/completions",
        chat("deepseek-v4-pro", 10**6, 0),
        at="2026-12-18T07:00Z",
    ),
    "search results": Case(
        28_000,
        *content("gemini-3.1-pro-preview", 1_000, 1_000, SEARCHED, toolUsePromptTokenCount=50_000),
    ),
    "fetched pages": Case(
        114_000, *content("gemini-3.1-pro-preview", 1_000, 1_000, toolUsePromptTokenCount=50_000)
    ),
    "free refusal": Case(0, MESSAGES, refusal("cyber")),
    "billed refusal": Case(100_000, MESSAGES, refusal("bio")),
    "late refusal": Case(100_500, MESSAGES, refusal("cyber", output=10)),
    "codex priority": Case(
        440_000,
        "/plan/responses",
        response("gpt-6.2-sol", service_tier="default"),
        {"service_tier": "priority"},
    ),
    "priority not granted": Case(
        220_000,
        RESPONSES,
        response("gpt-6.2-sol", service_tier="default"),
        {"service_tier": "priority"},
    ),
    # What vendors state
    "ticks": Case(14_500, CHAT, chat("grok-4", 1_000, 100, cost_in_usd_ticks=145_000_000)),
    "perplexity": Case(6_100, CHAT, chat("sonar", 1_000, 100, cost={"total_cost": 0.0061})),
    "qwen": Case(
        5_300,
        CHAT,
        chat("m", 2_100, 10, prompt_tokens_details={"cache_creation_input_tokens": 2_000}),
    ),
    "no search billed": Case(
        216_000,
        RESPONSES,
        response(
            "gpt-4.1",
            output=[{"type": "web_search_call"}],
            tool_usage={"web_search": {"num_requests": 0}},
        ),
    ),
    "malformed": Case(
        200, CHAT, chat("m", 100, "many"), doubt="malformed_usage: completion_tokens"
    ),
    "unknown field": Case(200, CHAT, chat("m", 100, 0, hologram_tokens=5, idle_tokens=0)),
    # Names
    "dated": Case(300, CHAT, chat("gpt-4o-mini-2024-07-18", 100, 10)),
    "deployment": Case(216_000, RESPONSES, response("team-prod")),
    "requested": Case(300, CHAT, chat("internal-7", 100, 10), {"model": "m"}),
}


def as_reply(given):
    return plain(given) if isinstance(given, dict) else Reply(sse(*given))


@pytest.fixture
def proxy(start_proxy, upstream):
    def named(name, protocol="openai", **more):
        return {"name": name, "protocol": protocol, "base_url": upstream.url} | more

    return start_proxy(
        upstreams=[
            *(named(n, n) for n in ("openai", "anthropic", "gemini")),
            named("deepseek"),
            named("plan", provider="openai", subscription=True),
        ]
    )


def test_each_call_costs_what_its_provider_bills(proxy, upstream, books):
    books.now_ms = ms("2026-12-27T00:00Z")
    books.price(model="gpt-4o-mini")
    books.price(
        model="banded", long_context=[{"above_input_tokens": 100_000, "input": "9", "output": "9"}]
    )
    books.post(
        "/v1/prices",
        prices=[{"model": "team-prod", "effective_from": "2026-01-01", "same_as": "gpt-4.1"}],
    )
    for name, case in CASES.items():
        upstream.replies.append(as_reply(case.reply))
        proxy.client.post(
            case.path, content=json.dumps(case.request or {}), headers={"X-Meterbook-Project": name}
        )
    proxy.stop()

    for event in proxy.events(0):
        at = ms(CASES[event["project"]].at) - (not event["generate"])
        books.collect(event | {"event_time": at, "occurred_at": at})
    books.project()

    listed = {request["project"]: request for request in books.requests()}
    assert {
        name: pick(each, "amount_micros approximate_reason") for name, each in listed.items()
    } == {name: (case.micros, case.doubt) for name, case in CASES.items()}
    assert pick(books.totals(), "requests measured unpriced approximate") == (
        len(CASES),
        len(CASES),
        0,
        4,
    )
    assert listed["fallback streamed"]["model"] == "claude-opus-4-8"
    assert books.totals(project="free refusal")["input_tokens"] == 10_000
    assert [pick(u, "kind name count") for u in books.diagnostics()["unread"]] == [
        ("usage_field", "hologram_tokens", 1)
    ]
