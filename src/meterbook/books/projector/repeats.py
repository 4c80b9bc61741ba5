"""Books a plain call that shares no id with any other, which is what nearly every event is.

The rules are not stated again here. They decide one call of each kind in a page, and its row is
then repeated with each call's own ids, times, counts and amount.
"""

from collections import Counter
from collections.abc import Sequence

from msgspec import structs

from meterbook.books.ledger.change_set import RequestName, gives_sample
from meterbook.books.ledger.delta import measures_of_first
from meterbook.books.ledger.kinds import plain_split
from meterbook.books.projector.context import Loaded
from meterbook.books.projector.decide import whole_ms
from meterbook.core.events.event import UsageEvent, times_of
from meterbook.core.events.usage import usage_of
from meterbook.core.money import AMOUNT_MICROS_MAX
from meterbook.core.prices.amounts import markup_on
from meterbook.core.tags import as_text
from meterbook.storage.id_runs import REQUESTS
from meterbook.storage.ledger import Account, add_to_balance
from meterbook.storage.row import BookRow

_NO_SPEND = (0, 0, 0, 0, 0, 0)


class Repeats:
    def __init__(
        self, loaded: Loaded, events: Sequence[UsageEvent], balances: dict[Account, int]
    ) -> None:
        self._loaded, self._balances = loaded, balances
        self._rows, self._digests = loaded.calls.change_set.rows, loaded.calls.change_set.digests
        self._patterns: dict[object, BookRow] = {}
        self._shared: set[str | None] = {*loaded.calls.loaded_ids()}
        for ids in ([e.event_id for e in events], [e.request_id for e in events]):
            self._shared.update(each for each, count in Counter(ids).items() if count > 1)
        self._shared -= {None, ""}
        named = map(loaded.prices.markups, {e.org_id for e in events})
        self._has_markups = loaded.prices.catalogue_markup != 1 or any(named)

    def book(self, ods_id: int, event: UsageEvent) -> bool:
        """False if the event must take the ordinary path. If this raises, nothing has changed."""
        if (
            event.billable_amount is not None
            or (event.units or event.price_context or event.web_search_requests)
            or (event.request_count or event.is_sum or event.hold_micros or event.is_superseded)
            or not self._shared.isdisjoint((event.event_id, event.request_id, event.response_id))
        ):
            return False
        (event_ms, occurred_ms), usage = times_of(event), usage_of(event)
        ttft_ms, latency_ms = whole_ms(event.ttft_ms), whole_ms(event.latency_ms)
        labelled = self._loaded.labeller.label(event, event_ms)
        dimensions, is_measured = labelled.dimensions, usage.quality != "unmeasured"
        if dimensions.outcome == "rejected":
            return False
        prices, org_id, markup = self._loaded.prices, event.org_id, ""
        priced = prices.find(org_id, dimensions, (), event_ms) if is_measured else None
        if priced and self._has_markups:
            named = prices.named_markup(org_id, dimensions, event.tags, occurred_ms)
            markup = markup_on(priced.card, named, prices.catalogue_markup)
        # All that the rules read of such an event, apart from what is replaced below.
        case = (
            *(labelled, priced and priced.card_id, usage.quality, ttft_ms > 0 and latency_ms > 0),
            *(event.error_code, event.error_message, event.import_id, markup),
        )
        spend = at_cost = plain_split(priced.card, usage) if priced else _NO_SPEND
        if priced and markup:
            spend = plain_split(priced.card.times(markup), usage)
        if (
            not (spend and at_cost)
            or spend[0] > AMOUNT_MICROS_MAX
            or at_cost[0] > AMOUNT_MICROS_MAX
        ):
            return False
        if (pattern := self._patterns.get(case)) is None:
            pattern = self._patterns[case] = self._decide(ods_id, event)
        if not pattern.measures:
            return False
        add_to_balance(self._balances, (org_id, dimensions.account), -spend[0])

        row = structs.replace(pattern)
        row.fact_id, row.event_id, row.revision = ods_id, event.event_id, event.revision or 0
        row.request_id, row.response_id = event.request_id or "", event.response_id or ""
        row.request_ms, row.event_offset_ms = occurred_ms, event_ms - occurred_ms
        row.ttft_ms, row.latency_ms = ttft_ms, latency_ms
        row.input_tokens, row.cache_read_tokens, row.cache_write_tokens = usage[:3]
        row.output_tokens, row.reasoning_tokens, row.cache_write_1h_tokens = usage[3:6]
        row.amount_micros, row.input_micros, row.cache_read_micros = spend[:3]
        row.cache_write_micros, row.output_micros, row.saved_micros = spend[3:]
        row.markup_micros, rows = spend[0] - at_cost[0], self._rows
        rows.add_repeat(row, (event.session_id or "", as_text(event.tags) if event.tags else ""))
        if row.request_id:
            name = RequestName(org_id, labelled.claim.account_id, dimensions.key, row.request_id)
            rows.ids.add(REQUESTS, self._digests[name], ods_id, occurred_ms)
        if row.response_id:
            rows.ids.add_response(org_id, dimensions.source, row.response_id, ods_id, event_ms)
        return True

    def _decide(self, ods_id: int, event: UsageEvent) -> BookRow:
        """The row of a call that is in no total has no measures."""
        if (e := self._loaded.first_projection(ods_id, event)).exclusion:
            return BookRow()
        e.request_ms, e.sampled = e.occurred_ms, gives_sample(e)
        return self._rows.row_of(e, measures_of_first(e, e.sampled))
