"""Decides an execution's amount, and whether it is in doubt. Pure."""

from copy import copy
from decimal import Decimal
from functools import lru_cache

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from meterbook.books.ledger.kinds import kinds_json_of
from meterbook.books.prices.price_book import PriceBook
from meterbook.core.doubts import SENDERS_DOUBT, doubt, joined
from meterbook.core.events.event import UsageEvent
from meterbook.core.execution import Execution, PricedBy
from meterbook.core.money import AMOUNT_MICROS_MAX, EXACT, to_micros
from meterbook.core.prices.price_rules import Context
from meterbook.core.prices.rates import cost_of


class _Amount(Struct, gc=False):
    priced_by: PricedBy
    micros: int = 0
    doubt: str = ""


def take_context(execution: Execution, event: UsageEvent) -> None:
    """A revision adds to the price context. If that changes it, the rates are looked up again."""
    if not (execution.price_context or event.price_context):
        return
    old = _context_in(execution.price_context)[0]
    new = {**dict(old), **(event.price_context or {})}
    execution.price_context = msgspec.json.encode(new, order="sorted").decode() if new else ""
    if _context_in(execution.price_context)[0] != old:
        execution.card_id = 0


def settle(execution: Execution, event: UsageEvent | None, prices: PriceBook) -> None:
    amount = _amount_of(execution, event, prices)
    if amount.micros > AMOUNT_MICROS_MAX:
        raise OverflowError(f"event {execution.event_id!r} would cost more than 10^15 micros")
    if execution.usage.quality == "inconsistent" and amount.priced_by != "unpriced":
        amount.doubt = joined([amount.doubt, doubt("inconsistent_usage")])
    execution.priced_by, execution.settled_micros, execution.doubt = astuple(amount)
    execution.kinds_json = ""
    if execution.usage.units and amount.priced_by == "rates":
        card = prices.card(execution.card_id)
        execution.kinds_json = kinds_json_of(card, execution.usage, prices.registry())


def repriced(old: Execution, event: UsageEvent | None, prices: PriceBook) -> Execution | None:
    """The execution at the rates now known for its time. None if that changes nothing.

    `event` is the revision that it stands at. It can be None unless `may_report_amount`.
    """
    new = copy(old)
    new.exchange_rate = "" if prices.exchange_rate else old.exchange_rate
    found = prices.find(old.dimensions, _context_in(old.price_context)[0], old.event_time)
    if found and not (old.card_id and found.card.prices_as(prices.card(old.card_id))):
        new.card_id = found.card_id
    settle(new, event, prices)
    if new.priced_by != "rates":
        new.card_id = old.card_id
    return None if new == old else new


def may_report_amount(execution: Execution, prices: PriceBook) -> bool:
    """Whether an amount in another currency could matter to how the execution is priced."""
    can_convert = prices.currency != "USD" and prices.exchange_rate is not None
    is_plain = execution.priced_by == "rates" and "amount_set_aside" not in execution.doubt
    return can_convert or not is_plain or execution.usage.is_empty


def _amount_of(e: Execution, event: UsageEvent | None, prices: PriceBook) -> _Amount:
    """The rates that are found here stay with the execution, for its later revisions."""
    set_aside = ""
    if event and event.billable_amount is not None:
        currency = (event.currency or prices.currency).upper()
        if currency == prices.currency:
            return _Amount("reported", to_micros(event.billable_amount))
        if currency == "USD" and (rate := e.exchange_rate or prices.exchange_rate):
            e.exchange_rate = str(rate)
            converted = EXACT.multiply(event.billable_amount, Decimal(rate))
            return _Amount("converted", to_micros(converted))
        if e.usage.is_empty:
            return _Amount("unpriced")
        set_aside = doubt("amount_set_aside", currency[:16])
    context, senders_doubt = _context_in(e.price_context)
    card_id = e.card_id
    if not card_id and (found := prices.find(e.dimensions, context, e.event_time)):
        card_id = found.card_id
    if not card_id or (cost := cost_of(prices.card(card_id), e.usage, prices.registry)) is None:
        return _Amount("unpriced")
    e.card_id = card_id
    if cost.doubts or senders_doubt or set_aside:
        return _Amount("rates", cost.micros, joined([*cost.doubts, senders_doubt, set_aside]))
    return _Amount("rates", cost.micros)


@lru_cache(maxsize=1_000)
def _context_in(as_json: str) -> tuple[Context, str]:
    """What decides the rates, and the sender's own doubt."""
    context = msgspec.json.decode(as_json or "{}", type=dict[str, str])
    senders_doubt = context.pop(SENDERS_DOUBT, "")
    return tuple(context.items()), senders_doubt
