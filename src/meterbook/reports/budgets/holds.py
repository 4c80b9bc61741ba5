"""The calls whose worst case is held under some budget, because their cost is not known."""

from datetime import datetime
from itertools import islice

from msgspec import Struct

from meterbook.books.admin.budgets import budgets_by_org
from meterbook.core.paging import Page, Paging
from meterbook.core.provider_ids import endpoint_for
from meterbook.core.scope import Scope
from meterbook.core.times import to_datetime
from meterbook.reports.budgets.spend import load_org_budgets
from meterbook.reports.stats.query import RangeSelection, make_query
from meterbook.storage.database import Database
from meterbook.storage.holds import held_calls


class HoldItem(Struct):
    """`id` is that of the call's event. The hold is released by it."""

    id: str
    request_id: str
    occurred_at: datetime
    account_id: str
    key: str
    model: str
    endpoint: str
    held_micros: int


def list_holds(
    db: Database, scope: Scope, org_id: str | None, paging: Paging, now_ms: int
) -> Page[HoldItem]:
    """The last to be reported come first. A user gets their own, and a team's viewer the team's."""
    (before_id,) = paging.after(tuple[int]) or (None,)
    with db.read() as tx:
        query = make_query(tx, scope, RangeSelection(org_id=org_id), now_ms)
        (org_id,) = query.org_ids
        budgets = load_org_budgets(tx, org_id, budgets_by_org(tx, org_id).get(org_id, {}))
        standing = held_calls(tx, org_id, budgets.held_since_ms(now_ms), query.filters, before_id)
        counted = (each for each in standing if budgets.counts(each[0], now_ms))
        found = list(islice(counted, paging.limit + 1))
    page, cursor = paging.take(found, lambda each: (each[0].fact_id,))
    items = [
        HoldItem(
            id=call.event_id,
            request_id=call.request_id,
            occurred_at=to_datetime(call.request_ms),
            account_id=call.dimensions.account,
            key=call.dimensions.key,
            model=call.dimensions.model,
            endpoint=endpoint_for(scope, call.dimensions.endpoint),
            held_micros=micros,
        )
        for call, micros in page
    ]
    return Page(items, cursor)
