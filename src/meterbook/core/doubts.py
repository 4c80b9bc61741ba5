"""The reasons for which an amount is approximate."""

from collections.abc import Iterable
from typing import Literal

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
]

# Under this name, an event's `price_context` holds the doubt of its sender.
SENDERS_DOUBT = "doubt"
_SEPARATOR = "; "


def doubt(reason: Reason, detail: str = "") -> str:
    return f"{reason}: {detail.replace(_SEPARATOR, ' ')}" if detail else reason


def joined(doubts: Iterable[str]) -> str:
    return _SEPARATOR.join(dict.fromkeys(d for each in doubts for d in each.split(_SEPARATOR) if d))
