"""What a protocol's usage parser returns, and how that becomes part of a usage event."""

import re
from decimal import Decimal
from typing import Any, Self

from msgspec import Struct, field, structs

from meterbook.core import units
from meterbook.core.doubts import SENDERS_DOUBT, Reason, doubt
from meterbook.core.errors import BadInput
from meterbook.core.events.event import (
    BILLABLE_AMOUNT_MAX,
    COUNT_MAX,
    TEXT_LENGTH_MAX,
    UNKNOWN_FIELDS_MAX,
    UsageEvent,
)
from meterbook.core.money import EXACT
from meterbook.core.units import Quantity
from meterbook.protocols.counts import Counts
from meterbook.protocols.lenient import at

_OWN_FIELDS = frozenset((*units.BUCKETS, units.WEB_SEARCHES))
_TEXT_TOKENS = re.compile(r"_text_.*tokens$")
_OTHER_MODALITY = re.compile("_(audio|image|video)_")


class ReportedUsage(Struct, kw_only=True):
    """The content of one usage object. The counts have the names of a usage event's fields."""

    input_includes_cache: bool
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_input_tokens: int = 0
    cache_creation_input_tokens: int = 0
    cache_creation_1h_input_tokens: int = 0
    reasoning_tokens: int = 0
    web_search_requests: int = 0
    units: dict[str, Quantity] = field(default_factory=dict)
    price_context: dict[str, str] = field(default_factory=dict)
    # A charge that the vendor states, in dollars.
    billable_amount: Decimal | None = None
    # These two are empty unless the usage object itself names them.
    model: str = ""
    tier: str = ""
    # Work in the same reply that is priced by itself, by the frozen suffix of its event's id. The
    # counts above do not include it.
    other_passes: dict[str, "ReportedUsage"] = field(default_factory=dict)
    malformed: list[str] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, counts: Counts, input_includes_cache: bool) -> Self:
        more = {n: q for n, q in counts.items() if n not in _OWN_FIELDS and q and n[0] != "_"}
        # Where all is text, saying so adds nothing, and would make every plain call cost more work.
        if more and not any(map(_OTHER_MODALITY.search, more)):
            more = {name: each for name, each in more.items() if not _TEXT_TOKENS.search(name)}
        count = counts.get
        return cls(
            input_includes_cache=input_includes_cache,
            input_tokens=int(count(units.INPUT, 0)),
            output_tokens=int(count(units.OUTPUT, 0)),
            cache_read_input_tokens=int(count(units.CACHE_READ, 0)),
            cache_creation_input_tokens=int(count(units.CACHE_WRITE, 0)),
            cache_creation_1h_input_tokens=int(count(units.CACHE_WRITE_1H, 0)),
            reasoning_tokens=int(count(units.REASONING, 0)),
            web_search_requests=int(count(units.WEB_SEARCHES, 0)),
            units=more,
            malformed=counts.malformed,
            unknown=counts.unknown,
        )

    @classmethod
    def of_units(cls, **quantities: Quantity) -> Self:
        return cls(input_includes_cache=True, units={n: q for n, q in quantities.items() if q})

    @property
    def has_tokens(self) -> bool:
        cache = self.cache_read_input_tokens or self.cache_creation_input_tokens
        return bool(self.input_tokens or self.output_tokens or cache)

    @property
    def is_empty(self) -> bool:
        others = self.units or self.web_search_requests or self.billable_amount or self.other_passes
        return not (self.has_tokens or others)

    def add_doubt(self, reason: Reason, detail: str = "") -> None:
        self.price_context[SENDERS_DOUBT] = doubt(reason, detail)[:TEXT_LENGTH_MAX]

    def check(self, place: str) -> Self:
        """Refuse malformed counts, as an importer should. `place` is the usage object's path."""
        passes: list[ReportedUsage] = [self, *self.other_passes.values()]
        for each in passes:
            if each.malformed:
                problem = f"must be a whole number from 0 to {COUNT_MAX:,}"
                raise BadInput(f"{place}.{each.malformed[0]}: {problem}")
        return self

    def add_to(self, event: UsageEvent) -> None:
        event.input_includes_cache = self.input_includes_cache
        event.input_tokens, event.output_tokens = self.input_tokens, self.output_tokens
        event.cache_read_input_tokens = self.cache_read_input_tokens
        event.cache_creation_input_tokens = self.cache_creation_input_tokens
        event.cache_creation_1h_input_tokens = self.cache_creation_1h_input_tokens
        event.reasoning_tokens = self.reasoning_tokens
        event.web_search_requests = self.web_search_requests
        event.units = self.units or None
        event.billable_amount = self.billable_amount
        event.currency = None if self.billable_amount is None else "USD"
        event.unknown_usage_fields = self.unknown[:UNKNOWN_FIELDS_MAX] or None
        if self.malformed:
            self.add_doubt("malformed_usage", self.malformed[0])
        if self.price_context:
            event.price_context = (event.price_context or {}) | self.price_context

    def events(self, main: UsageEvent) -> list[UsageEvent]:
        """Add the usage to `main`. Return it, and an event of the same request for each pass."""
        events = [main]
        for suffix, other in self.other_passes.items():
            is_same_model = other.model in ("", main.model)
            event = structs.replace(
                main,
                event_id=f"{main.event_id}-{suffix}",
                # A millisecond earlier, so that the main event decides the request.
                event_time=int(main.event_time) - 1,
                model=other.model or main.model,
                # An unknown model must not be priced as the one that the caller asked for.
                requested_model=main.requested_model if is_same_model else None,
                service_tier=other.tier or None,
                generate=False,
                error_code=None,
                usage_quality=None,
                quota_headers=None,
            )
            other.add_to(event)
            if self.billable_amount is not None:  # it is the charge for the whole reply
                event.billable_amount, event.currency = Decimal(0), "USD"
            events.append(event)
        self.add_to(main)
        return events


# For a table of counts, to which these are known.
CHARGE_FIELDS = dict.fromkeys(("cost", "cost_details", "cost_in_usd_ticks", "estimated_cost"), "")
_DOLLAR, _TICK = Decimal(1), Decimal("1e-10")


def stated_cost(usage: dict[str, Any]) -> Decimal | None:
    cost, scale = usage.get("cost"), _DOLLAR
    if isinstance(cost, dict):  # Perplexity
        cost = cost.get("total_cost") if cost.get("currency", "USD") == "USD" else None
    elif cost is None and (cost := usage.get("estimated_cost")) is None:  # DeepInfra
        cost, scale = usage.get("cost_in_usd_ticks"), _TICK  # xAI
    if cost is None:
        return None
    parts: list[Any] = [cost]
    # With the caller's own provider key, OpenRouter's `cost` is only its own fee.
    if usage.get("is_byok") is True:
        parts.append(at(usage, "cost_details", "upstream_inference_cost"))
    total = Decimal(0)
    for part in parts:
        if type(part) not in (int, Decimal) or not 0 <= part <= BILLABLE_AMOUNT_MAX // 2 / scale:
            return None
        total = EXACT.add(total, EXACT.multiply(part, scale))
    return total
