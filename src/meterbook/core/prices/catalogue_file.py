"""Reads a published catalogue, and lays it over the bundled one."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from typing import Any

import pydantic
from genai_prices.types import (
    ModelInfo,
    ModelPrice,
    Provider,
    TieredPrices,
    _providers_from_raw,
)
from genai_prices.units import UnitDef, UnitRegistry

from meterbook.core.errors import BadInput
from meterbook.core.money import check_decimal
from meterbook.core.prices.catalogue import Catalogue, bundled_catalogue
from meterbook.core.prices.matching import patterns_of
from meterbook.core.text import clean_message, is_storable
from meterbook.core.units import UNIT_NAME

_PRICE_MAX = 1_000_000
# A file with fewer models than this share of ours is an addition, and not a whole catalogue.
_ADDITION_SHARE = 10


def read_catalogue(content: str, name: str) -> Catalogue:
    """Only what the file itself holds. Its units are added to the bundled ones."""
    try:
        document = json.loads(content, parse_float=Decimal)
    except (ValueError, RecursionError):
        raise BadInput("the catalogue is not JSON") from None
    parts = document if isinstance(document, dict) else {"providers": document}
    listed, units = parts.get("providers"), parts.get("units", {})
    if not (isinstance(listed, list) and listed and isinstance(units, dict)):
        raise BadInput("the catalogue must be genai-prices' data, with a list of providers")
    try:
        # We have readers of our own, so its extractors need not even be valid.
        providers = _providers_from_raw([each | {"extractors": None} for each in listed])
        known = {**bundled_catalogue().units, **UnitRegistry(units).units}
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        problem = clean_message(f"{'.'.join(map(str, first['loc']))}: {first['msg']}", 200)
        raise BadInput(f"the catalogue cannot be read: {problem}") from None
    except (TypeError, ValueError, KeyError, AttributeError, AssertionError, StopIteration):
        raise BadInput("the catalogue has a provider, a match or a unit of another form") from None
    _check(providers, known)
    return Catalogue(name, providers, known)


def laid_over(newer: Catalogue, older: Catalogue) -> Catalogue:
    """A model that the newer one has dropped keeps its price, for the calls that it once served."""
    providers = {provider.id: provider for provider in older.providers}
    for provider in newer.providers:
        own = {model.id for model in provider.models}
        old = providers.get(provider.id, provider)
        stated = {name: value for name, value in vars(provider).items() if value is not None}
        stated["models"] = [*provider.models, *(m for m in old.models if m.id not in own)]
        providers[provider.id] = replace(old, **stated)
    return Catalogue(newer.name, list(providers.values()), newer.units)


def model_ids(catalogue: Catalogue) -> set[tuple[str, str]]:
    return {
        (provider.id, model.id) for provider in catalogue.providers for model in provider.models
    }


def is_older(candidate: Catalogue, current: Catalogue) -> bool:
    """A catalogue has no version. It gains models and dated prices, so we go by those."""
    new, known = _dated_prices(candidate), _dated_prices(current)
    if len(new) * _ADDITION_SHARE < len(known):
        return new <= known
    return len(known - new) > len(new - known)


def _dated_prices(catalogue: Catalogue) -> set[tuple[object, ...]]:
    return {
        (provider.id, model.id, str(when), getattr(constraint, "start_date", None))
        for provider in catalogue.providers
        for model in provider.models
        for when, constraint, _ in _prices_of(model)
    }


def _prices_of(model: ModelInfo) -> Iterator[tuple[object, object, ModelPrice]]:
    if isinstance(model.prices, list):
        yield from ((None, price.constraint, price.prices) for price in model.prices)
    else:
        yield None, None, model.prices
    yield from ((v.when, v.constraint, v.prices) for v in model.price_variants or ())


def _check(providers: list[Provider], units: dict[str, UnitDef]) -> None:
    for name, unit in units.items():
        is_text = all(isinstance(word, str) for word in (*unit.dimensions.values(), unit.price_key))
        has_per = type(unit.per) is int and 0 < unit.per <= 10**12
        if not (UNIT_NAME.fullmatch(name) and has_per and unit.dimensions and is_text):
            raise BadInput(f"the catalogue's unit {name[:64]!r} is not valid")
    price_keys = {unit.price_key for unit in units.values()}
    for provider in providers:
        _check_patterns(provider.id, provider.model_match, provider.provider_match)
        for model in provider.models:
            place = f"{provider.id}/{model.id}"[:200]
            _check_patterns(place, model.match)
            if model.prices == []:
                raise BadInput(f"{place!r}: has an empty list of prices")
            for _, _, price in _prices_of(model):
                _check_price(place, price, price_keys)


def _check_patterns(place: str, *clauses: Any) -> None:
    try:
        for clause in filter(None, clauses):
            list(map(re.compile, patterns_of(clause)))
    except re.error:
        raise BadInput(f"{place!r}: has a regular expression that is not valid") from None
    if not is_storable(place):
        raise BadInput(f"{place!r}: holds a NUL or a broken character")


def _check_price(place: str, price: ModelPrice, price_keys: set[str]) -> None:
    if not isinstance(price, ModelPrice):
        raise BadInput(f"{place}: has prices of another form")
    for key, given in vars(price).items():
        if key not in price_keys:
            raise BadInput(f"{place}: has the price {key[:64]!r}, which is for no unit")
        steps = (
            [given.base, *(s.price for s in given.tiers)]
            if isinstance(given, TieredPrices)
            else [given]
        )
        for step in steps:
            check_decimal(f"{place}: {key}", step or Decimal(0), _PRICE_MAX, 30)


def with_bundled(content: str, name: str) -> Catalogue:
    """A later release of Meterbook can bundle a catalogue that is newer than the stored one."""
    stored, bundled = read_catalogue(content, name), bundled_catalogue()
    return bundled if is_older(stored, bundled) else laid_over(stored, bundled)
