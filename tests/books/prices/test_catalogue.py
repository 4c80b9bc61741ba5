"""Our rate cards against genai-prices' own calculation, and the places where we differ."""

import random
from datetime import datetime
from decimal import Decimal
from fractions import Fraction

import genai_prices
import pytest
from genai_prices.types import ClauseEquals, ClauseOr

from meterbook.core.events.usage import Usage
from meterbook.core.prices.catalogue import bundled_catalogue
from meterbook.core.prices.rates import cost_of, quantities_of, work_out
from tests.support.harness import ms

CATALOGUE = bundled_catalogue()
USAGES = [
    Usage(1_234, 567, 890, 321, 100, 400, 2, "measured"),
    Usage(200_000, 0, 0, 7, 0, 0, 0, "measured"),
    Usage(100_000, 60_001, 40_000, 7, 0, 0, 0, "measured"),
    Usage(600_000, 5, 9, 7, 7, 9, 0, "measured"),
]
CONTEXTS = {
    "": {},
    "flex": {"service_tier": "flex"},
    "priority": {"service_tier": "priority"},
    "batch": {"processing": "batch"},
    "fast": {"service_tier": "fast", "speed": "fast"},
}
MILLION = Usage(1_000_000, 0, 0, 0, 0, 0, 0, "measured")


def card(provider, model, tier="", at="2026-11-20T12:00Z"):
    found = CATALOGUE.card(provider, model, tier, (), ms(at), Decimal(1))
    return found and found.card


def cost(*call, usage=MILLION, **more):
    found = card(*call, **more)
    return found and cost_of(found, usage, lambda: CATALOGUE.registry).micros


def theirs(usage, *arguments, **options):
    counts = {name: q for name, q in quantities_of(usage).items() if name != "requests"}
    price = genai_prices.calc_price(genai_prices.Usage(**counts), *arguments, **options)
    return Fraction(price.total_price) * 1_000_000


def random_usage(rng):
    """Tokens are drawn for each cell of kind and modality, so that every overlap is stated."""
    units, buckets = {}, []
    for parts in (
        ["input_{}_tokens"],
        ["input_{}_tokens", "cache_{}_read_tokens"],
        ["input_{}_tokens", "cache_{}_write_tokens"],
        ["output_{}_tokens"],
    ):
        cells = {m: rng.randint(1, 90_000) for m in ("text", "audio", "image", "video")}
        buckets.append(sum(cells.values()))
        for modality, count in cells.items():
            for name in (part.format(modality) for part in parts):
                units[name] = units.get(name, 0) + count
    others = [name for name in CATALOGUE.units if not name.endswith(("_tokens", "requests"))]
    units |= {name: rng.randint(10, 500) for name in others if name != "web_searches"}
    units["audio_seconds"] = units["input_audio_seconds"] + units["output_audio_seconds"]
    units["input_document_pages"] += units["input_annotated_document_pages"]
    return Usage(*buckets, 0, 0, rng.randint(0, 3), "measured", tuple(sorted(units.items())))


def name_of(model):
    clauses = model.match.or_ if isinstance(model.match, ClauseOr) else [model.match]
    named = [clause.equals for clause in clauses if isinstance(clause, ClauseEquals)]
    return named[0] if named and not model.is_match(model.id) else model.id


@pytest.mark.parametrize("at", ["2025-06-01T12:00Z", "2026-12-21T02:00Z"])
def test_our_arithmetic_equals_theirs_across_the_catalogue(at):
    compared, rng = 0, random.Random(at)
    for provider in CATALOGUE.providers:
        for model in provider.models:
            name = name_of(model)
            # For these, and for a tier before its rates are dated, our rules know more.
            if provider.find_model(name) is None or "audio-preview" in name:
                continue
            has_tiers = model.price_variants and at > "2026-12"
            for tier, context in CONTEXTS.items() if has_tiers else [("", {})]:
                found = card(provider.id, name, tier, at)
                if not found or found.factors:
                    continue
                asked = {"provider_id": provider.id, "price_context": context}
                asked["genai_request_timestamp"] = datetime.fromisoformat(at)
                for usage in (*USAGES, random_usage(rng)):
                    ours = work_out(found, usage, CATALOGUE.registry).exact_micros
                    # Their division by 3,600 seconds is cut to 28 digits.
                    gap = abs(ours - theirs(usage, name, **asked))
                    assert gap < Fraction(1, 10**12), (provider.id, name, tier, usage)
                    quick = cost_of(found, usage, lambda: CATALOGUE.registry)
                    assert quick is None or quick.micros == round(ours)
                compared += 1
    assert compared > 2_000


def test_names_are_matched_as_gateways_write_them():
    assert {
        cost("openai", "gpt-4o-mini"),
        cost("codex", "GPT-4o-mini-2024-07-18"),
        cost("", "openai/gpt-4o-mini"),
        cost("my-gateway", "gpt-4o-mini"),
        cost("azure", "azure/gpt-4o-mini"),
    } == {150_000}
    assert cost("claude", "claude-haiku-4-5") == 1_000_000
    assert cost("openai-compatible", "claude-haiku-4-5") == 1_000_000
    assert cost("gemini", "models/gemini-2.5-pro") == 2_500_000
    assert cost("anthropic", "gpt-4o-mini") is None
    assert cost("", "made-up") is None


def test_tiers_in_the_providers_own_words():
    standard = cost("openai", "gpt-5")

    assert cost("openai", "gpt-5", "batch") == cost("openai", "gpt-5", "flex") == standard // 2
    assert cost("openai", "gpt-5", "ON_DEMAND_FLEX") == standard // 2
    assert cost("openai", "gpt-5", "priority") == standard * 2


def test_an_unknown_tier_has_the_standard_rates_and_says_so():
    found = card("openai", "gpt-5", "gold")

    assert found.version == "genai-prices 0.4.0, openai/gpt-5, standard rates"
    assert found.doubts == ("no_rates_for: tier=gold",)


@pytest.mark.parametrize(
    ("provider", "model"),
    [
        ("openai", "gpt-4o-2024-08-06"),
        ("openai", "gpt-4-0613"),
        ("openai", "ft:gpt-4o-mini-2024-07-18:acme::abc"),
        ("anthropic", "claude-3-5-haiku-latest"),
        ("anthropic", "claude-sonnet-4-5-20250929"),
        ("anthropic", "MiniMax-M3"),
        ("anthropic", "us.anthropic.claude-sonnet-4-5-20250929-v1:0"),
        ("bedrock", "global.anthropic.claude-haiku-4-5-20251001-v1:0"),
        ("vertex", "claude-sonnet-4-5@20250929"),
        ("gemini", "gemini-2.0-flash-001"),
        ("gemini", "gemini-2.5-flash-preview-05-20"),
    ],
)
def test_an_ordinary_name_is_exact(provider, model):
    assert card(provider, model).doubts == ()


def test_a_name_that_only_resembles_one_is_in_doubt():
    assert card("anthropic", "claude-sonnet-4-5-madeup").doubts == (
        "loose_match: claude-sonnet-4-5",
    )


def test_a_later_peak_rate_does_not_rewrite_history():
    assert cost("deepseek", "deepseek-v4-flash", at="2026-07-01T02:00Z") == 140_000
    assert cost("deepseek", "deepseek-v4-flash", at="2026-10-08T02:00Z") == 300_000
    assert cost("deepseek", "deepseek-v4-flash", at="2026-10-08T04:00Z") == 150_000


def test_a_public_holiday_is_off_peak_and_a_year_without_its_dates_is_in_doubt():
    assert cost("deepseek", "deepseek-v4-flash", at="2026-10-07T02:00Z") == 150_000
    times = ("2027-12-01T02:00Z", "2028-03-01T02:00Z", "2028-03-01T04:00Z")
    assert [card("deepseek", "deepseek-v4-flash", at=at).doubts for at in times] == [
        *[(), ("no_rates_for: holidays=2028",), ()]
    ]


def test_a_call_from_before_the_catalogues_history_is_in_doubt():
    times = ("2024-12-31T23:59Z", "2025-01-01T00:00Z")
    assert [card("openai", "gpt-4o", at=at).doubts for at in times] == [
        *[("no_rates_for: year=2024",), ()]
    ]


def test_an_empty_price_is_no_price():
    empty = [
        (provider.id, model.id)
        for provider in CATALOGUE.providers
        for model in provider.models
        if provider.find_model(model.id) is model and not str(model.prices)
    ]

    assert len(empty) > 100
    assert {cost(*named) for named in empty} == {None}


def test_vertex_keeps_its_price_when_the_gemini_api_reroutes_a_model():
    usage = Usage(100_000, 0, 0, 100_000, 0, 0, 0, "measured")
    december = {"at": "2026-12-10T00:00Z", "usage": usage}

    assert cost("google", "gemini-2.5-pro", **december) == 450_000
    assert cost("google-vertex", "gemini-2.5-pro", **december) == 1_125_000


def test_inconsistent_counts_are_priced_as_they_stand():
    usage = Usage(0, 1_000_000, 0, 10, 11, 0, 0, "inconsistent")

    assert cost("openai", "gpt-4o-mini", usage=usage) == 75_000 + 6
