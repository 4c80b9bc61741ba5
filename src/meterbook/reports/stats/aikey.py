"""The six usage views that aikey's dashboard reads, in its shapes."""

from datetime import date, timedelta
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import UNSET, Meta, Raw, Struct, UnsetType, field, structs

from meterbook.core.errors import BadInput
from meterbook.core.measures import Sums
from meterbook.core.money import from_micros
from meterbook.core.scope import Scope
from meterbook.reports.rollups.kinds import MONEY_OVERVIEW
from meterbook.reports.stats.planner import aggregate
from meterbook.reports.stats.query import Query, RangeSelection, Selection, make_query
from meterbook.storage.database import Database
from meterbook.storage.labels import Filters
from meterbook.storage.orgs import all_org_ids
from meterbook.storage.searching import span_of_requests
from meterbook.storage.transaction import Transaction

_USERS_OWN = {"user_usage_scope": ["normal"]}
_BILLED_TO_ORG = {"billing_scope": ["org_only", "org_and_user"]}
_ROW_KEYS = {"protocol": "protocol_type", "account": "account_id", "seat": "seat_id"}
# Written as exact digits, never through a float.
_Dollars = Annotated[
    Any, Meta(description="Only in books kept in USD", extra_json_schema={"type": "number"})
]


class View(NamedTuple):
    is_personal: bool
    by_day: bool
    by: tuple[str, ...]
    scopes: Filters
    limit: int | None = None


VIEWS = {
    "personal/timeline": View(True, True, (), _USERS_OWN),
    "personal/by-protocol/timeline": View(True, True, ("protocol",), _USERS_OWN),
    "personal/by-protocol/total": View(True, False, ("protocol",), _USERS_OWN),
    "master/ranking": View(False, False, ("account", "seat"), _USERS_OWN, limit=50),
    "master/by-protocol/total": View(False, False, ("protocol",), _BILLED_TO_ORG),
    "master/timeline": View(False, True, (), _BILLED_TO_ORG),
}


class UsageSelection(Selection, kw_only=True):
    seat_id: str | None = None
    account_id: str | None = None
    app_slug: str | None = None
    start_date: date | None = None
    end_date: Annotated[date, Meta(description="Inclusive; default today")] | None = None
    limit: (
        Annotated[
            str,
            Meta(pattern="^(all|[1-9][0-9]{0,8})$(?!\\n)", description="a number from 1, or all"),
        ]
        | None
    ) = None
    offset: Annotated[int, Meta(ge=0)] = 0
    scope: Literal["org_billing"] | None = None


class UsageRow(Struct, kw_only=True):
    day: date | UnsetType = field(default=UNSET, name="date")
    protocol_type: str | UnsetType = UNSET
    account_id: str | UnsetType = UNSET
    seat_id: str | UnsetType = UNSET
    total_tokens: int
    request_count: int
    priced_request_count: int
    unpriced_request_count: int
    amount_micros: int
    cost_micros: int
    cost_usd: _Dollars = UNSET


def usage_view(
    db: Database, scope: Scope, view: View, selection: UsageSelection, now_ms: int
) -> list[UsageRow]:
    scope.require("admin")
    with db.read() as tx:
        query = _query(tx, scope, view, selection, now_ms)
        table = aggregate(tx, query, MONEY_OVERVIEW, "day" if view.by_day else None, view.by)
    found = sorted(
        (
            (key, s)
            for key, s in table.sums.items()
            if s.requests or s.total_tokens or s.amount_micros
        ),
        key=lambda row: (0 if view.by_day else -row[1].total_tokens, row[0]),
    )
    limit = view.limit
    if selection.limit:
        limit = None if selection.limit == "all" else int(selection.limit)
    rows = []
    for (start_ms, *values), sums in found[selection.offset :][:limit]:
        row = _row(sums, query.installation.currency)
        if view.by_day:
            row.day = query.calendar.local(start_ms).date()
        for name, value in zip(view.by, values, strict=True):
            setattr(row, _ROW_KEYS[name], value)
        rows.append(row)
    return rows


def _query(
    tx: Transaction, scope: Scope, view: View, selection: UsageSelection, now_ms: int
) -> Query:
    org_id = scope.org_or_all(selection.org_id)
    if org_id is None and not view.is_personal:
        raise BadInput("org_id: is required")
    filters = dict(selection.filters)
    if {"seat", "account", "project"} & filters.keys():
        raise BadInput("seat, account, project: these routes take seat_id, account_id and app_slug")
    if selection.seat_id:
        filters["seat"] = [selection.seat_id]
    elif selection.account_id and selection.org_id != "personal":
        filters["account"] = [selection.account_id]
    elif view.is_personal and selection.org_id != "personal":
        raise BadInput("seat_id: is required, or else account_id or org_id=personal")
    if selection.app_slug:
        filters["project"] = [selection.app_slug]
    query = make_query(
        tx, scope, RangeSelection(org_id=org_id, tz=selection.tz, filters=filters), now_ms
    )

    org_ids = (org_id,) if org_id else all_org_ids(tx)
    last_day = selection.end_date or query.calendar.local(now_ms).date()
    last_day = min(max(last_day, date(1999, 1, 1)), date(9999, 1, 1))
    start_ms = query.calendar.start_of(selection.start_date or last_day - timedelta(days=30))
    end_ms = query.calendar.start_of(last_day + timedelta(days=1))
    # Days without usage are left out, so only the days that have some count against the limit.
    first_ms, last_ms = span_of_requests(tx, org_ids)
    start_ms = max(start_ms, query.calendar.floor("day", first_ms))
    end_ms = max(start_ms, min(end_ms, query.calendar.ceiling("day", last_ms + 1)))
    scopes = _BILLED_TO_ORG if selection.scope else view.scopes
    return structs.replace(
        query,
        org_ids=org_ids,
        start_ms=start_ms,
        end_ms=end_ms,
        filters={**query.filters, **scopes},
    )


def _row(sums: Sums, currency: str) -> UsageRow:
    row = UsageRow(
        total_tokens=sums.total_tokens,
        request_count=sums.requests,
        priced_request_count=sums.requests - sums.unpriced - sums.unmeasured,
        unpriced_request_count=sums.unpriced,
        amount_micros=sums.amount_micros,
        cost_micros=sums.cost_micros,
    )
    if currency == "USD":
        row.cost_usd = Raw(format(from_micros(sums.amount_micros), "f"))
    return row
