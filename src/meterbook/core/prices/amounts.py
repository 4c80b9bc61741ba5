"""The one rule for a call's cost and its amount. The projector and the proxy both go by it."""

from collections.abc import Callable
from decimal import Decimal

from msgspec import Struct

from meterbook.core.doubts import doubt
from meterbook.core.events.event import UsageEvent
from meterbook.core.events.usage import Usage
from meterbook.core.execution import PricedBy
from meterbook.core.money import EXACT, to_micros
from meterbook.core.prices.own_price import is_operators
from meterbook.core.prices.rates import Priced, RateCard, cost_of
from meterbook.core.units import Registry


class CallCost(Struct, gc=False):
    """What the provider charges. It was `stated` exactly, or it comes from `rates`."""

    priced_by: PricedBy
    micros: int = 0
    stated: Decimal = Decimal(0)
    rates: Priced | None = None
    doubts: tuple[str, ...] = ()


def cost_of_call(
    event: UsageEvent | None,
    usage: Usage,
    currency: str,
    dollar_rate: Decimal | None,
    find_rates: Callable[[], Priced | None],
    registry: Callable[[], Registry],
) -> CallCost:
    set_aside: tuple[str, ...] = ()
    if event and (stated := event.billable_amount) is not None:
        own_currency = (event.currency or currency).upper()
        if own_currency == currency:
            return CallCost("reported", to_micros(stated), stated)
        if own_currency == "USD" and dollar_rate:
            converted = EXACT.multiply(stated, dollar_rate)
            return CallCost("converted", to_micros(converted), converted)
        if usage.is_empty:
            return CallCost("unpriced")
        set_aside = (doubt("amount_set_aside", own_currency[:16]),)
    if (rates := find_rates()) is None or (cost := cost_of(rates.card, usage, registry)) is None:
        return CallCost("unpriced")
    return CallCost("rates", cost.micros, rates=rates, doubts=cost.doubts + set_aside)


def markup_on(card: RateCard | None, named: str | None, of_catalogue: Decimal) -> str:
    """The multiplier, or nothing for 1. The catalogue's yields to any markup that is `named`."""
    if named is None:
        named = "1" if card is None or is_operators(card) else str(of_catalogue)
    return "" if named == "1" else named


def amount_of(cost: CallCost, markup: str, usage: Usage, registry: Callable[[], Registry]) -> int:
    """It is rounded once, from the exact cost."""
    if not markup:
        return cost.micros
    if cost.rates and (marked_up := cost_of(cost.rates.card.times(markup), usage, registry)):
        return marked_up.micros
    return to_micros(EXACT.multiply(cost.stated, Decimal(markup)))
