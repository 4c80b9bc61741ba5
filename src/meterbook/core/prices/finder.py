"""Finds the rates for a call: the operator's prices first, then the catalogue."""

from collections.abc import Callable, Iterable
from decimal import Decimal
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, NamedTuple

from meterbook.core.dimensions import Dimensions
from meterbook.core.money import EXACT, plain
from meterbook.core.prices.model_names import is_glob, router_in, without_date
from meterbook.core.prices.own_price import Price, decode_price, operator_card
from meterbook.core.prices.price_rules import Context
from meterbook.core.prices.rates import Priced
from meterbook.core.units import Registry

if TYPE_CHECKING:
    from meterbook.core.prices.catalogue import Catalogue

# How many times one price may lead to another by `same_as`.
STEPS_MAX = 4
_ONE = Decimal(1)


class OwnPrice(NamedTuple):
    price_no: int
    as_json: str

    @property
    def price(self) -> Price:
        return decode_price(self.as_json)


class Terms(NamedTuple):
    """The operator's terms for the catalogue. Without a rate for the dollar, it is not used.

    `multiplier` is a markup, and so is in no card. The others give the cost.
    """

    dollar_rate: Decimal | None
    multiplier: Decimal
    provider_multipliers: dict[str, Decimal]


class RateFinder:
    def __init__(
        self, own: Iterable[OwnPrice], terms: Terms, catalogue: Callable[[], "Catalogue"]
    ) -> None:
        self._terms, self._load_catalogue = terms, catalogue
        self._multipliers: dict[tuple[str, Decimal], Decimal] = {}
        self._own: dict[str, list[OwnPrice]] = {}
        self._globs: list[OwnPrice] = []
        for each in sorted(own, key=_rank, reverse=True):
            self._own.setdefault(each.price.model, []).append(each)
            self._globs += [each] if is_glob(each.price.model) else []
        self._globs_for = lru_cache(maxsize=1_000)(self._match_globs)

    def find(self, org_id: str, call: Dimensions, context: Context, at_ms: int) -> Priced | None:
        priced = self._for_model(org_id, call.model or call.alias, call, context, at_ms)
        if priced is None and call.model and call.alias and call.alias != call.model:
            return self._for_model(org_id, call.alias, call, context, at_ms)
        return priced

    def registry(self) -> Registry:
        return self._catalogue.registry

    @cached_property
    def _catalogue(self) -> "Catalogue":
        # The catalogue takes 12 MB, which a process that never needs it can save.
        return self._load_catalogue()

    def _for_model(
        self, org_id: str, model: str, call: Dimensions, context: Context, at_ms: int
    ) -> Priced | None:
        times = _ONE
        for step in range(STEPS_MAX + 1):
            own = _in_force(self._own.get(model, ()), org_id, call, at_ms)
            own = own or _in_force(self._own.get(without_date(model), ()), org_id, call, at_ms)
            # A name that `same_as` gave is meant as it stands, and may fit the glob that led to it.
            if own is None and self._globs and not step:
                own = _in_force(self._globs_for(model), org_id, call, at_ms)
            if own is None:
                if call.alias and (router := router_in(call.alias)):
                    context = (*context, ("router", router))
                priced = self._from_catalogue(
                    call.provider, model, call.tier, context, at_ms, times, is_chosen=step > 0
                )
                # The model that a name stands for need not be one that this provider lists.
                if priced is None and step:
                    return self._from_catalogue("", model, call.tier, context, at_ms, times, True)
                return priced
            if own.price.same_as is None:
                return operator_card(own.price_no, own.as_json, context, times)
            model, multiplier = own.price.same_as, own.price.multiplier
            times = times if multiplier is None else EXACT.multiply(times, multiplier)
        return None

    def _match_globs(self, model: str) -> list[OwnPrice]:
        names = {model, without_date(model)}
        return [own for own in self._globs if any(fnmatchcase(n, own.price.model) for n in names)]

    def _from_catalogue(
        self,
        provider: str,
        model: str,
        tier: str,
        context: Context,
        at_ms: int,
        times: Decimal,
        is_chosen: bool,
    ) -> Priced | None:
        rate = self._terms.dollar_rate
        if not (model and rate and (found := self._catalogue.find(provider, model))):
            return None
        key = (found.provider.id, times)
        if key not in self._multipliers:
            of_provider = self._terms.provider_multipliers.get(found.provider.id, _ONE)
            for factor in (rate, of_provider):
                times = EXACT.multiply(times, factor)
            self._multipliers[key] = plain(times)
        return self._catalogue.card(
            provider, model, tier, context, at_ms, self._multipliers[key], is_chosen
        )


def _in_force(
    ranked: Iterable[OwnPrice], org_id: str, call: Dimensions, at_ms: int
) -> OwnPrice | None:
    for own in ranked:
        price = own.price
        if (
            int(price.effective_from) <= at_ms
            and (price.provider or call.provider) == call.provider
            and (price.org_id or org_id) == org_id
            and (price.tier or call.tier) == call.tier
        ):
            return own
    return None


def _rank(own: OwnPrice) -> tuple[int, ...]:
    """The length tells globs apart."""
    price = own.price
    named, length = bool(price.provider) + bool(price.tier), len(price.model.replace("*", ""))
    return named, length, int(price.effective_from), own.price_no
