"""What a protocol's usage parser returns, and how that becomes part of a usage event."""

from decimal import Decimal, InvalidOperation
from typing import Any

from msgspec import Struct, field, structs

from meterbook.core.errors import BadInput
from meterbook.core.events.event import COUNT_MAX, UsageEvent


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
    # A charge that the vendor states, in dollars.
    billable_amount: Decimal | None = None
    # These two are empty unless the usage object itself names them.
    model: str = ""
    tier: str = ""
    # Work in the same reply that is priced by itself. The counts above do not include it.
    other_passes: list["ReportedUsage"] = field(default_factory=list)
    # The fields that should have held a count and did not.
    malformed: list[str] = field(default_factory=list)

    def check(self, place: str) -> "ReportedUsage":
        """Refuse malformed counts, as an importer should. `place` is the usage object's path."""
        if self.malformed:
            problem = f"must be a whole number from 0 to {COUNT_MAX:,}"
            raise BadInput(f"{place}.{self.malformed[0]}: {problem}")
        return self

    def add_to(self, event: UsageEvent) -> None:
        event.input_includes_cache = self.input_includes_cache
        event.input_tokens, event.output_tokens = self.input_tokens, self.output_tokens
        event.cache_read_input_tokens = self.cache_read_input_tokens
        event.cache_creation_input_tokens = self.cache_creation_input_tokens
        event.cache_creation_1h_input_tokens = self.cache_creation_1h_input_tokens
        event.reasoning_tokens = self.reasoning_tokens
        event.web_search_requests = self.web_search_requests
        event.billable_amount = self.billable_amount
        event.currency = None if self.billable_amount is None else "USD"

    def other_events(self, main: UsageEvent) -> list[UsageEvent]:
        """One more event of the same request for each other pass. The id's suffix is frozen."""
        events = []
        for number, other in enumerate(self.other_passes, 1):
            event = structs.replace(
                main,
                event_id=f"{main.event_id}-{number}",
                # A millisecond earlier, so that the main event decides the request.
                event_time=int(main.event_time) - 1,
                model=other.model or None,
                service_tier=other.tier or None,
                generate=False,
                error_code=None,
                usage_quality=None,
                quota_headers=None,
            )
            other.add_to(event)
            events.append(event)
        return events


class UsageFields:
    """A usage object. A parser reads every count through this, so that one rule judges them."""

    def __init__(self, usage: object) -> None:
        self._usage = usage
        self.malformed: list[str] = []

    def count(self, *path: str | int) -> int:
        """The count at this path, or 0 if there is none. A number in the path indexes a list."""
        found: Any = self._usage
        for step in path:
            if isinstance(step, int):
                found = found[step]
            else:
                found = found.get(step) if isinstance(found, dict) else None
            if found is None:
                return 0
        if type(found) is int and 0 <= found <= COUNT_MAX:
            return found
        number = _as_number(found)
        if number is None or number != int(number):
            self.malformed.append(".".join(map(str, path)))
        return int(number or 0)


def _as_number(value: object) -> Decimal | None:
    """A record that has been through other tools may have 100.0 or "100" for 100."""
    try:
        number = Decimal(value) if isinstance(value, str | float | Decimal) else None
        return number if number is not None and 0 <= number <= COUNT_MAX else None
    except InvalidOperation:
        return None
