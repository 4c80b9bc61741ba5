"""Decides an execution's cost and amount, and whether it is in doubt."""

from copy import copy
from decimal import Decimal
from functools import lru_cache

import msgspec

from meterbook.books.ledger.kinds import kinds_json_of
from meterbook.books.prices.price_book import PriceBook
from meterbook.core.doubts import SENDERS_DOUBT, doubt, joined, without
from meterbook.core.events.event import UsageEvent, charged_elsewhere
from meterbook.core.execution import Execution
from meterbook.core.money import AMOUNT_MICROS_MAX, EXACT, from_micros, to_micros
from meterbook.core.prices.amounts import CallCost, amount_of, cost_of_call, markup_on
from meterbook.core.prices.price_rules import Context
from meterbook.core.prices.rates import Priced
from meterbook.core.tags import tags_in
from meterbook.core.units import CACHE_WRITE, CACHE_WRITE_1H

_STATED = ("reported", "converted")
# These doubts matter only where the price has a rate for the unit.
_DOUBTED_UNITS = (("unknown_cache_writes", CACHE_WRITE), ("unknown_cache_lifetime", CACHE_WRITE_1H))


def take_context(execution: Execution, event: UsageEvent) -> None:
    """A revision adds to the price context. If that changes it, the rates are looked up again."""
    if not (execution.price_context or event.price_context):
        return
    old = _context_in(execution.price_context)[0]
    new = {**dict(old), **(event.price_context or {})}
    execution.price_context = msgspec.json.encode(new, order="sorted").decode() if new else ""
    if _context_in(execution.price_context)[0] != old:
        execution.card_id = 0


def settle(
    execution: Execution, event: UsageEvent | None, prices: PriceBook, anew: bool = False
) -> None:
    """The rates and the markup that are found here stay with it, for its later revisions."""
    e, card_id = execution, execution.card_id
    context, senders_doubt = _context_in(e.price_context)

    def find_rates() -> Priced | None:
        if card_id:
            return Priced(card_id, prices.card(card_id))
        return prices.find(e.org_id, e.dimensions, context, e.event_time)

    rate = Decimal(e.exchange_rate) if e.exchange_rate else prices.exchange_rate
    cost = cost_of_call(event, e.usage, prices.currency, rate, find_rates, prices.registry)
    if senders_doubt and cost.rates:
        rated = cost.rates.card.bands[0].rates
        senders_doubt = without(senders_doubt, [r for r, u in _DOUBTED_UNITS if u not in rated])
    charged_micros = charged_elsewhere(event) if cost.priced_by in _STATED else None
    # A stated amount leaves no doubt of the price, but its call may still be another source's.
    is_open = cost.rates or charged_micros is not None or "may_repeat" in senders_doubt
    doubts = [*cost.doubts, senders_doubt] if is_open and cost.priced_by != "unpriced" else []
    if e.usage.quality == "inconsistent" and cost.priced_by != "unpriced":
        doubts.append(doubt("inconsistent_usage"))
    if cost.priced_by == "converted":
        e.exchange_rate = str(rate)
    e.card_id = cost.rates.card_id if cost.rates else card_id
    if anew or (e.priced_by, card_id) != (cost.priced_by, e.card_id):
        e.markup = _markup_for(e, cost, prices)
    e.priced_by, e.doubt = cost.priced_by, joined(doubts) if any(doubts) else ""
    _take_amount(e, cost, prices)
    if charged_micros is not None:
        times = Decimal(e.exchange_rate if cost.priced_by == "converted" else 1)
        e.settled_micros = to_micros(EXACT.multiply(from_micros(charged_micros), times))
        e.markup, e.markup_micros = "", e.settled_micros - cost.micros


def repriced(old: Execution, event: UsageEvent | None, prices: PriceBook) -> Execution | None:
    """The execution at the rates and the markup now known for its time. None if nothing changes.

    `event` is the revision that it stands at. It can be None unless `may_report_amount`.
    """
    new = copy(old)
    if old.priced_by == "reported":
        if _markup_for(old, CallCost("reported"), prices) != old.markup:
            _mark_up_again(new, prices)
        return None if new == old else new
    new.exchange_rate = "" if prices.exchange_rate else old.exchange_rate
    context = _context_in(old.price_context)[0]
    found = prices.find(old.org_id, old.dimensions, context, old.event_time)
    if found and not (old.card_id and found.card.prices_as(prices.card(old.card_id))):
        new.card_id = found.card_id
    settle(new, event, prices, anew=True)
    if new.priced_by != "rates":
        new.card_id = old.card_id
    return None if new == old else new


def follow_owner(old: Execution, new: Execution, prices: PriceBook) -> None:
    """If `new` has another account or other tags, and so another markup, give it that amount."""
    is_moved = (old.dimensions.account, old.tags) != (new.dimensions.account, new.tags)
    if is_moved and new.has_price and _named_markup(old, prices) != _named_markup(new, prices):
        _mark_up_again(new, prices)


def may_report_amount(execution: Execution, prices: PriceBook) -> bool:
    """Whether an amount in another currency could matter to how the execution is priced."""
    can_convert = prices.currency != "USD" and prices.exchange_rate is not None
    is_plain = execution.priced_by == "rates" and "amount_set_aside" not in execution.doubt
    may_matter = can_convert or not is_plain or execution.usage.is_empty
    return may_matter and execution.priced_by != "reported"


def _mark_up_again(e: Execution, prices: PriceBook) -> None:
    """The cost stays. Only its raw event has a stated one to more than six places."""
    micros = e.settled_micros - e.markup_micros
    cost = CallCost(e.priced_by, micros, from_micros(micros))
    if e.priced_by == "rates":
        cost.rates = Priced(e.card_id, prices.card(e.card_id))
    elif (event := prices.event_of(e)) and event.billable_amount is not None:
        rate = e.exchange_rate if e.priced_by == "converted" else 1
        cost.stated = EXACT.multiply(event.billable_amount, Decimal(rate))
    e.markup = _markup_for(e, cost, prices)
    _take_amount(e, cost, prices)


def _take_amount(e: Execution, cost: CallCost, prices: PriceBook) -> None:
    micros = amount_of(cost, e.markup, e.usage, prices.registry)
    if max(micros, cost.micros) > AMOUNT_MICROS_MAX:
        raise OverflowError(f"event {e.event_id!r} would cost more than 10^15 micros")
    e.settled_micros, e.markup_micros, e.kinds_json = micros, micros - cost.micros, ""
    if e.usage.units and cost.rates:
        e.kinds_json = kinds_json_of(cost.rates.card.times(e.markup), e.usage, prices.registry())


def _markup_for(e: Execution, cost: CallCost, prices: PriceBook) -> str:
    if cost.priced_by == "unpriced":
        return ""
    card = cost.rates.card if cost.rates else None
    return markup_on(card, _named_markup(e, prices), prices.catalogue_markup)


def _named_markup(e: Execution, prices: PriceBook) -> str | None:
    return prices.named_markup(e.org_id, e.dimensions, tags_in(e.tags), e.occurred_ms)


@lru_cache(maxsize=1_000)
def _context_in(as_json: str) -> tuple[Context, str]:
    """What decides the rates, and the sender's own doubt."""
    context = msgspec.json.decode(as_json or "{}", type=dict[str, str])
    senders_doubt = context.pop(SENDERS_DOUBT, "")
    return tuple(context.items()), senders_doubt
