"""The model's prices: which one a call gets, and what it then costs."""

import re
from fractions import Fraction

from tests.system.model_usage import text

AUDIO = "output_audio_tokens"
NEW_SONNET_RATES_MS = 1_773_360_000_000  # 2026-03-13, in UTC

# Copied by hand from the catalogue. Each model has its provider, what each tier multiplies the
# rates for tokens by, and its rates from each time on.
_NAMES = ("input", "cache_read", "cache_write", "cache_write_1h", "output")
_SONNET = dict(zip(_NAMES, ("3", "0.3", "3.75", "6", "15"), strict=True))
_LONG_SONNET = dict(zip(_NAMES, ("6", "0.6", "7.5", "12", "22.5"), strict=True))
CATALOGUE = {
    "claude-sonnet-4-6": (
        "anthropic",
        {"": "1", "batch": "0.5"},
        {0: {0: _SONNET, 200_000: _LONG_SONNET}, NEW_SONNET_RATES_MS: {0: _SONNET}},
    ),
    "gpt-5-mini": (
        "openai",
        {"": "1", "batch": "0.5", "flex": "0.5"},
        {0: {0: {"input": "0.25", "cache_read": "0.025", "output": "2"}}},
    ),
}
PROVIDERS = [provider for provider, _, _ in CATALOGUE.values()]


def undated(model):
    return re.sub(r"-\d{4}-\d\d-\d\d$", "", model)


class Prices:
    def __init__(self):
        self.own, self.markup, self.factors = [], "1", {}

    def set_terms(self, terms):
        self.markup = terms["multiplier"]
        if "providers" in terms:
            self.factors = {name: own["multiplier"] for name, own in terms["providers"].items()}

    def find(self, org, model, requested_model, provider, tier, time):
        for name in (model, requested_model):
            if price := (
                self._own(org, name, provider, tier, time)
                or self._own(org, undated(name), provider, tier, time)
                or self._listed(undated(name), provider, tier, time)
            ):
                return price
        return None

    def _own(self, org, model, provider, tier, time):
        fitting = [
            price
            for price in self.own
            if price["model"] == model
            and price["effective_from"] <= time
            and text(price, "org_id") in ("", org)
            and text(price, "provider") in ("", provider)
            and text(price, "tier") in ("", tier)
        ]

        def rank(price):
            return bool(price.get("provider")) + bool(price.get("tier")), price["effective_from"]

        return max(reversed(fitting), key=rank, default=None)  # the last stored wins a tie

    def _listed(self, model, provider, tier, time):
        """The catalogue's price under today's terms, in the shape of an operator's."""
        model = model.removeprefix("openai/")
        if model not in CATALOGUE:
            return None
        maker, tiers, dated = CATALOGUE[model]
        if provider in PROVIDERS and provider != maker:
            return None
        lowest, *bands = (
            {name: Fraction(rate) * Fraction(tiers.get(tier, "1")) for name, rate in rates.items()}
            | {"above_input_tokens": above}
            for above, rates in dated[max(since for since in dated if since <= time)].items()
        )
        return lowest | {
            "long_context": bands,
            "web_search": "10",
            "multiplier": Fraction(self.factors.get(maker, "1")),
            "is_listed": True,
            # AWS charges more for Sonnet, so it matters whose unknown name a call gives.
            "is_in_doubt": tier not in tiers
            or (maker == "anthropic" and provider not in ("", *PROVIDERS)),
        }


def cost(report, price):
    """Exact micros, and whether they are in doubt. A rate per million is micros per token."""
    prompt = report.input + report.cache_read + report.cache_write
    bands = [b for b in price.get("long_context") or [] if prompt > b["above_input_tokens"]]
    band_unknown, bands = (bool(bands), []) if report.calls > 1 else (False, bands)
    rates = max(bands, key=lambda band: band["above_input_tokens"], default=price)

    def rate(*names):
        return next(Fraction(rates[name]) for name in names if rates.get(name) is not None)

    by_unit = {n: Fraction(r) for n, r in (price.get("units", {}) | rates.get("units", {})).items()}
    by_unit["web_searches"] = price.get("web_search") and Fraction(price["web_search"]) / 1000
    audio = report.units.get(AUDIO, 0) if AUDIO in by_unit else 0
    others = {n: q for n, q in report.units.items() if n != AUDIO} | {
        "web_searches": report.searches
    }
    in_doubt = audio > report.output or any(q and by_unit.get(n) is None for n, q in others.items())
    audio = min(audio, report.output)
    micros = (
        report.input * rate("input")
        + report.cache_read * rate("cache_read", "input")
        + (report.cache_write - report.write_1h) * rate("cache_write", "input")
        + report.write_1h * rate("cache_write_1h", "cache_write", "input")
        + (report.output - audio) * rate("output")
        + audio * by_unit.get(AUDIO, 0)
        + sum(quantity * (by_unit.get(name) or 0) * 10**6 for name, quantity in others.items())
    )
    exact = micros * Fraction(price.get("multiplier") or "1")
    return exact, in_doubt or band_unknown or price.get("is_in_doubt", False)
