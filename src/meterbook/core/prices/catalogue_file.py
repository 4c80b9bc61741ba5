"""Reads a published catalogue, and lays it over the bundled one."""

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from decimal import Decimal
from typing import Any

import msgspec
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
_APART = "meterbook_set_apart"
_NOT_COMPARED = {"models", "extractors"}


def read_catalogue(content: str, name: str, base: Catalogue) -> Catalogue:
    """Only what the file itself holds. Its units are added to those of `base`."""
    parts = _parts_of(content)
    listed, units = parts.get("providers"), parts.get("units", {})
    if not (isinstance(listed, list) and listed and isinstance(units, dict)):
        raise BadInput("the catalogue must be genai-prices' data, with a list of providers")
    try:
        # We have readers of our own, so its extractors need not even be valid.
        providers = _providers_from_raw([each | {"extractors": None} for each in listed])
        known = {**base.units, **UnitRegistry(units).units}
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        problem = clean_message(f"{'.'.join(map(str, first['loc']))}: {first['msg']}", 200)
        raise BadInput(f"the catalogue cannot be read: {problem}") from None
    except (TypeError, ValueError, KeyError, AttributeError, AssertionError, StopIteration):
        raise BadInput("the catalogue has a provider, a match or a unit of another form") from None
    _check(providers, known)
    return Catalogue(name, providers, known)


def _parts_of(content: str) -> dict[str, Any]:
    try:
        document = json.loads(content, parse_float=Decimal)
    except (ValueError, RecursionError):
        raise BadInput("the catalogue is not JSON") from None
    return document if isinstance(document, dict) else {"providers": document}


def added_to(stored: str, content: str, is_whole: bool) -> str | None:
    """One file that holds both, or None if `content` adds nothing. Both have been read before."""
    old, new = _parts_of(stored or "[]"), _parts_of(content)
    providers = {each["id"]: each | {"extractors": None} for each in old["providers"]}
    known = {(id_, m["id"]): m for id_, each in providers.items() for m in each["models"]}
    stated, is_changed = set(), False
    for provider in new["providers"]:
        id_, before = provider["id"], providers.get(provider["id"], {})
        models = [m for m in provider["models"] if m["prices"] or (id_, m["id"]) not in known]
        fields = before | {n: v for n, v in provider.items() if v is not None}
        is_changed |= any(known.get((id_, m["id"])) != m for m in models)
        is_changed |= any(before.get(n) != fields[n] for n in fields.keys() - _NOT_COMPARED)
        stated |= {(id_, m["id"]) for m in models}
        kept = [m for m in before.get("models", ()) if (id_, m["id"]) not in stated]
        providers[id_] = fields | {"models": [*models, *kept], "extractors": None}
    units = old.get("units", {}) | new.get("units", {})
    if not is_changed and units == old.get("units", {}):
        return None
    apart = known.keys() - stated if is_whole else set_apart(stored) | (stated - known.keys())
    try:
        merged = {"providers": [*providers.values()], "units": units, _APART: sorted(apart)}
        return msgspec.json.Encoder(decimal_format="number").encode(merged).decode()
    except UnicodeError:
        raise BadInput("the catalogue holds a broken character") from None


def set_apart(stored: str) -> set[tuple[str, str]]:
    """The stored models that the last whole catalogue lacked. They say nothing of a file's age."""
    return {(provider, model) for provider, model in _parts_of(stored or "[]").get(_APART, ())}


def laid_over(newer: Catalogue, older: Catalogue) -> Catalogue:
    """A model that the newer one has dropped keeps its price, for the calls that it once served."""
    providers = {provider.id: provider for provider in older.providers}
    for provider in newer.providers:
        old = providers.get(provider.id, provider)
        priced = {model.id for model in old.models if _has_price(model)}
        models = [m for m in provider.models if _has_price(m) or m.id not in priced]
        own = {model.id for model in models}
        stated = {name: value for name, value in vars(provider).items() if value is not None}
        stated["models"] = [*models, *(m for m in old.models if m.id not in own)]
        providers[provider.id] = replace(old, **stated)
    return Catalogue(newer.name, list(providers.values()), {**older.units, **newer.units})


def model_ids(catalogue: Catalogue) -> set[tuple[str, str]]:
    return {
        (provider.id, model.id) for provider in catalogue.providers for model in provider.models
    }


def is_whole(catalogue: Catalogue) -> bool:
    return len(model_ids(catalogue)) * _ADDITION_SHARE >= len(model_ids(bundled_catalogue()))


def is_older(
    candidate: Catalogue, current: Catalogue, apart: Collection[tuple[str, str]] = ()
) -> bool:
    """A catalogue has no version. It gains models and dated prices, so we go by those."""
    new = _dated_prices(candidate)
    if not is_whole(candidate):
        return new <= _dated_prices(bundled_catalogue()) and model_ids(candidate).isdisjoint(apart)
    known = _dated_prices(current)
    return sum(each[:2] not in apart for each in known - new) > len(new - known)


def _has_price(model: ModelInfo) -> bool:
    return any(v is not None for _, _, price in _prices_of(model) for v in vars(price).values())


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
    bundled = bundled_catalogue()
    stored = read_catalogue(content, name, bundled)
    return laid_over(bundled, stored) if is_older(stored, bundled) else laid_over(stored, bundled)
