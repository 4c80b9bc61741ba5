"""The reasons for which an amount is approximate."""

from collections.abc import Collection, Iterable
from typing import Literal

from meterbook.core.events.event import TEXT_LENGTH_MAX, UsageEvent

Reason = Literal[
    # The books find these.
    "unit_without_rate",
    "malformed_units",
    "no_rates_for",
    "loose_match",
    "unknown_provider",
    "amount_set_aside",
    "unknown_band",
    "inconsistent_usage",
    # Our own readers of replies report these.
    "malformed_usage",
    "unread_usage",
    "assumed_model",
    # Importers report these.
    "unknown_cache",
    "unknown_cache_writes",
    "unknown_cache_lifetime",
    "unknown_plan",
    "may_repeat",
]

# Under this name, an event's `price_context` holds the doubt of its sender.
SENDERS_DOUBT = "doubt"
_SEPARATOR = "; "


def doubt(reason: Reason, detail: str = "") -> str:
    return f"{reason}: {detail.replace(_SEPARATOR, ' ')}" if detail else reason


def mark(event: UsageEvent, reason: Reason) -> None:
    context = event.price_context or {}
    doubts = joined([context.get(SENDERS_DOUBT, ""), reason])
    event.price_context = context | {SENDERS_DOUBT: doubts[:TEXT_LENGTH_MAX]}


def without(doubts: str, moot: Collection[str]) -> str:
    return _SEPARATOR.join(each for each in doubts.split(_SEPARATOR) if each not in moot)


def joined(doubts: Iterable[str]) -> str:
    return _SEPARATOR.join(dict.fromkeys(d for each in doubts for d in each.split(_SEPARATOR) if d))
