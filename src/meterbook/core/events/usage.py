"""An event's tokens as four disjoint buckets, and how far they can be trusted."""

from typing import Literal, NamedTuple

from meterbook.core.events.event import UsageEvent
from meterbook.core.units import Units

Quality = Literal["measured", "partial", "unmeasured", "inconsistent"]


class Usage(NamedTuple):
    input_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    output_tokens: int
    reasoning_tokens: int  # part of the output
    cache_write_1h_tokens: int  # part of the writes
    web_searches: int
    quality: Quality
    # Whatever else was used. Those that are tokens are parts of the counts above.
    units: Units = ()
    # For a sum of calls: how many, or 1 if that is not known. It is 0 for a single call.
    summed_calls: int = 0
    # For a sum: a size of prompt that is in its calls' long-context band, or 0 if none is known.
    prompt_tokens_each: int = 0

    @property
    def prompt_tokens(self) -> int:
        return self.input_tokens + self.cache_read_tokens + self.cache_write_tokens

    @property
    def is_empty(self) -> bool:
        return not (self.total_tokens or self.web_searches or self.units)

    @property
    def total_tokens(self) -> int:
        return self.prompt_tokens + self.output_tokens


def usage_of(event: UsageEvent, with_extras: bool = True) -> Usage:
    units = tuple(sorted(event.units.items())) if event.units and with_extras else ()
    calls = each = 0
    if with_extras and (event.request_count or event.is_sum):
        count = event.request_count
        calls = (count if count > 1 else 0) if count else int(event.is_sum is True)
        each = (event.prompt_tokens_each or 0) if calls else 0
    fresh, output = event.input_tokens or 0, event.output_tokens or 0
    read = event.cache_read_input_tokens or event.cached_input_tokens or 0
    write = event.cache_creation_input_tokens or 0
    write_1h = event.cache_creation_1h_input_tokens or 0
    reasoning, searches = event.reasoning_tokens or 0, event.web_search_requests or 0

    cache_is_inside = event.input_includes_cache
    if cache_is_inside is None:
        cache_is_inside = event.total_tokens == fresh + output and read + write <= fresh
    if cache_is_inside:
        fresh -= read + write
    total = fresh + read + write + output

    quality: Quality
    if (
        event.usage_quality == "inconsistent"
        or fresh < 0
        or reasoning > output
        or write_1h > write
        or (event.total_tokens and event.total_tokens != total)
    ):
        quality = "inconsistent"
        fresh, write_1h = max(fresh, 0), min(write_1h, write)
    elif not (total or searches or units or event.billable_amount):
        quality = "unmeasured"
    elif event.usage_quality == "partial" or event.completion in ("partial", "interrupted"):
        quality = "partial"
    else:
        quality = "measured"
    return Usage(
        fresh, read, write, output, reasoning, write_1h, searches, quality, units, calls, each
    )
