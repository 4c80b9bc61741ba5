"""The bundled price catalogue, genai-prices, behind our own rate cards.

Its own `calc_price` takes about 200 µs a call. We resolve a card once and do the arithmetic
ourselves; a test holds the two equal across the catalogue.
"""

from dataclasses import replace
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import lru_cache
from importlib.metadata import version

from genai_prices.data_snapshot import find_provider_by_id, get_snapshot
from genai_prices.types import (
    ModelInfo,
    ModelPrice,
    Provider,
    StartDateConstraint,
    TieredPrices,
    TimeOfDateConstraint,
)

from meterbook.core.money import EXACT, plain
from meterbook.core.rates import Priced, RateCard, Rates, with_id
from meterbook.core.times import DAY_MS, MINUTE_MS, to_datetime

VERSION = f"genai-prices {version('genai-prices')}"

_PROVIDER_NAMES = {
    "claude": "anthropic",
    "codex": "openai",
    "azure_openai": "azure",
    "azure-openai": "azure",
    "azure.ai.openai": "azure",
    "fireworks_ai": "fireworks",
    "kimi": "moonshotai",
    "x_ai": "x-ai",
}
# The catalogue prices these as their successors from the day that the Gemini API reroutes them,
# and notes that Vertex does not.
_NOT_REROUTED_ON_VERTEX = {"gemini-2.5-pro", "gemini-2.5-flash"}
_BEFORE_REROUTING = datetime(2026, 11, 30, tzinfo=UTC)
_TOKEN_RATES = (
    "input_mtok",
    "cache_read_mtok",
    "cache_write_mtok",
    "cache_write_1h_mtok",
    "output_mtok",
    "output_reasoning_mtok",
)


def catalogue_card(
    provider: str, model: str, tier: str, at_ms: int, multiplier: Decimal
) -> Priced | None:
    """The catalogue's rates as of a time, or None if it has no price."""
    found = _find(provider, model)
    if found is None:
        return None
    step_ms = MINUTE_MS if found[2] else DAY_MS
    return _card(provider, model, tier, at_ms - at_ms % step_ms, multiplier)


def load_catalogue() -> list[Provider]:
    return get_snapshot().providers


@lru_cache(maxsize=10_000)
def _find(provider_name: str, model_name: str) -> tuple[Provider, ModelInfo, bool] | None:
    """The provider, the model, and whether its price depends on the time of day."""
    name = model_name.lower().removeprefix("models/")
    prefix, _, rest = name.partition("/")
    names = [name, rest, name.rpartition("/")[2]] if rest else [name]
    providers = load_catalogue()
    if named := _provider(provider_name):
        candidates = [(named, each) for each in names]
    else:
        by_prefix = _provider(prefix) if rest else None
        candidates = [(by_prefix, rest)] if by_prefix else []
        for each in names:
            candidates += [
                (p, each) for p in providers if p.model_match and p.model_match.is_match(each)
            ]
    for provider, each in candidates:
        if model := provider.find_model(each, all_providers=providers):
            rules = model.prices if isinstance(model.prices, list) else []
            by_hour = any(isinstance(rule.constraint, TimeOfDateConstraint) for rule in rules)
            return provider, model, by_hour
    return None


def _provider(name: str) -> Provider | None:
    name = name.lower()
    if not name or "compat" in name:  # "openai-compatible" names a protocol, not a vendor
        return None
    return find_provider_by_id(load_catalogue(), _PROVIDER_NAMES.get(name, name))


@lru_cache(maxsize=20_000)
def _card(
    provider_name: str, model_name: str, tier: str, at_ms: int, multiplier: Decimal
) -> Priced | None:
    found = _find(provider_name, model_name)
    assert found is not None
    provider, model, _ = found
    at = to_datetime(at_ms)
    if "vertex" in provider_name.lower() and model.id in _NOT_REROUTED_ON_VERTEX:
        at = min(at, _BEFORE_REROUTING)
    model = _without_later_peak_rates(model, at.date())
    price = standard = model.get_prices(at)
    # A reseller's entry falls back on the maker's standard rates, but not on its tiers.
    if any(own is found[1] for own in provider.models):
        price = model.get_prices(at, _tier_context(tier))
    if price.input_mtok is None and price.output_mtok is None and price.requests_kcount is None:
        return None
    rates = "standard rates" if price == standard else f"{tier} rates"
    thresholds = {
        step.start
        for name in _TOKEN_RATES
        if isinstance(rate := getattr(price, name), TieredPrices)
        for step in rate.tiers
    }
    return with_id(
        RateCard(
            f"{VERSION}, {provider.id}/{model.id}, {rates}",
            (_band(price, None), *(_band(price, above) for above in sorted(thresholds))),
            multiplier,
            _micros_each(price.web_searches_kcount),
            _micros_each(price.requests_kcount),
        )
    )


def _tier_context(tier: str) -> dict[str, str]:
    """Providers' words for a tier, under each name that the catalogue files them by."""
    word = tier.lower().removeprefix("on_demand_")
    return {"service_tier": word, "processing": word, "speed": word}


def _without_later_peak_rates(model: ModelInfo, day: date) -> ModelInfo:
    """Time-of-day rates carry no date, and belong to the latest dated price alone."""
    if not isinstance(model.prices, list):
        return model
    constraints = [rule.constraint for rule in model.prices]
    if any(isinstance(c, StartDateConstraint) and c.start_date > day for c in constraints):
        dated = [r for r in model.prices if not isinstance(r.constraint, TimeOfDateConstraint)]
        return replace(model, prices=dated)
    return model


def _band(price: ModelPrice, above: int | None) -> Rates:
    def rate(name: str, fallback: Decimal) -> Decimal:
        given: Decimal | TieredPrices | None = getattr(price, name)
        if not isinstance(given, TieredPrices):
            return fallback if given is None else plain(given)
        reached = [s.price for s in given.tiers if above is not None and s.start <= above]
        return plain(reached[-1] if reached else given.base)

    fresh, output = rate("input_mtok", Decimal(0)), rate("output_mtok", Decimal(0))
    write = rate("cache_write_mtok", fresh)
    reasoning = rate("output_reasoning_mtok", output)
    return Rates(
        above_input_tokens=above or 0,
        input=fresh,
        cache_read=rate("cache_read_mtok", fresh),
        cache_write=write,
        cache_write_1h=rate("cache_write_1h_mtok", write),
        output=output,
        reasoning=None if reasoning == output else reasoning,
    )


def _micros_each(per_thousand: Decimal | TieredPrices | None) -> Decimal:
    if isinstance(per_thousand, TieredPrices):
        per_thousand = per_thousand.base
    return plain((per_thousand or Decimal(0)).scaleb(3, EXACT))
