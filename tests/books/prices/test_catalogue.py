"""Our rate cards against genai-prices' own calculation, and the places where we differ."""

from datetime import datetime
from decimal import Decimal

import genai_prices
import pytest
from genai_prices.types import ClauseEquals, ClauseOr

from meterbook.books.prices.catalogue import catalogue_card, load_catalogue
from meterbook.core.events.usage import Usage
from meterbook.core.rates import amount_micros, exact_micros
from tests.support.harness import ms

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


def cost(provider, model, tier="", at="2026-11-20T12:00Z", usage=MILLION):
    found = catalogue_card(provider, model, tier, ms(at), Decimal(1))
    return found and amount_micros(found[1], usage)


def theirs(usage, *arguments, **options):
    counts = genai_prices.Usage(
        input_tokens=usage.prompt_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        cache_write_1h_tokens=usage.cache_write_1h_tokens,
        output_tokens=usage.output_tokens,
        output_reasoning_tokens=usage.reasoning_tokens,
        web_searches=usage.web_searches,
    )
    return genai_prices.calc_price(counts, *arguments, **options).total_price * 1_000_000


def name_of(model):
    clauses = model.match.or_ if isinstance(model.match, ClauseOr) else [model.match]
    named = [clause.equals for clause in clauses if isinstance(clause, ClauseEquals)]
    return named[0] if named and not model.is_match(model.id) else model.id


@pytest.mark.parametrize("at", ["2025-06-01T12:00Z", "2026-12-20T02:00Z"])
def test_our_arithmetic_equals_theirs_across_the_catalogue(at):
    compared = 0
    for provider in load_catalogue():
        for model in provider.models:
            name = name_of(model)
            if provider.find_model(name) is None:
                continue
            for tier, context in CONTEXTS.items() if model.price_variants else [("", {})]:
                found = catalogue_card(provider.id, name, tier, ms(at), Decimal(1))
                asked = {"provider_id": provider.id, "price_context": context}
                asked["genai_request_timestamp"] = datetime.fromisoformat(at)
                for usage in USAGES:
                    ours = exact_micros(found[1], usage) if found else 0
                    assert ours == theirs(usage, name, **asked), (provider.id, name, tier, usage)
                compared += found is not None
    assert compared > 2_500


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
    _, card = catalogue_card("openai", "gpt-5", "gold", ms("2026-11-20"), Decimal(1))

    assert card.version == "genai-prices 0.4.0, openai/gpt-5, standard rates"


def test_a_later_peak_rate_does_not_rewrite_history():
    assert cost("deepseek", "deepseek-v4-flash", at="2026-07-01T02:00Z") == 140_000
    assert cost("deepseek", "deepseek-v4-flash", at="2026-10-01T02:00Z") == 300_000
    assert cost("deepseek", "deepseek-v4-flash", at="2026-10-01T04:00Z") == 150_000


def test_an_empty_price_is_no_price():
    empty = [
        (provider.id, model.id)
        for provider in load_catalogue()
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
