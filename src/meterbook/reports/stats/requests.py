"""The list of requests, newest first."""

from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, defstruct

from meterbook.books.owners.directory import KINDS, Names, names_for
from meterbook.core.dimensions import DIMENSIONS, HIDDEN_FROM_USERS
from meterbook.core.doubts import joined
from meterbook.core.errors import Forbidden
from meterbook.core.events.usage import Quality
from meterbook.core.execution import Execution, value_of
from meterbook.core.paging import PAGE_SIZE, Limit, Paging
from meterbook.core.request import count_of, deciding, is_pending, is_unpriced, quality_of
from meterbook.core.scope import Scope
from meterbook.core.tags import tags_in
from meterbook.core.times import to_datetime
from meterbook.reports.stats.figures import TOKENS, Figure
from meterbook.reports.stats.query import (
    AnswerMeta,
    Query,
    RangeSelection,
    make_query,
    meta_of,
)
from meterbook.storage import lookup
from meterbook.storage.database import Database
from meterbook.storage.labels import Filters
from meterbook.storage.ledger import entries_by_fact
from meterbook.storage.searching import Flaw, requests_before
from meterbook.storage.transaction import Transaction

_Described: Any = defstruct(
    "Described",
    [
        *((name, Figure, UNSET) for name in TOKENS),
        *((n, str | UnsetType, UNSET) if n in HIDDEN_FROM_USERS else (n, str) for n in DIMENSIONS),
        ("session", str),
        ("tags", dict[str, str]),
        ("request_count", int),
    ],
    kw_only=True,
)


Only = Annotated[Flaw, Meta(description="Only the requests that are so")]


class RequestSelection(RangeSelection, kw_only=True):
    only: Only | None = None
    limit: Limit = PAGE_SIZE
    cursor: str | None = None


class ExecutionItem(_Described, kw_only=True):  # type: ignore[misc, call-arg]
    event_id: str
    response_id: str
    import_id: str
    revision: int
    event_time: datetime
    amount_micros: int
    quality: Quality
    unpriced: bool
    approximate: bool
    approximate_reason: str
    units: dict[str, int | Decimal]
    cache_write_1h_tokens: int
    web_searches: int
    http_status_code: int | None
    error_class: str
    error_code: str
    ttft_ms: int | None
    latency_ms: int | None
    anomaly_type: str
    billing_scope: str
    user_usage_scope: str
    completion_source: str
    quality_status: str


class RequestItem(_Described, kw_only=True):  # type: ignore[misc, call-arg]
    """The dimensions are the deciding execution's. Amount and tokens cover those that match."""

    request_id: str
    occurred_at: datetime
    amount_micros: int
    accounting: Literal["pending", "late_settled", "settled"]
    quality: Quality | UnsetType = UNSET
    unpriced: bool | UnsetType = UNSET
    approximate: bool | UnsetType = UNSET
    approximate_reason: str | UnsetType = UNSET
    executions: list[ExecutionItem] | UnsetType = UNSET


class RequestPage(Struct):
    items: list[RequestItem]
    next_cursor: str | None
    names: Names
    meta: AnswerMeta


def list_requests(
    db: Database, scope: Scope, selection: RequestSelection, now_ms: int
) -> RequestPage:
    with db.read() as tx:
        query = make_query(tx, scope, selection, now_ms)
        items, cursor = request_page(
            tx, scope, query, selection.only, Paging(selection.limit, selection.cursor)
        )
        kinds = [k for k in KINDS if scope.role != "user" or k not in HIDDEN_FROM_USERS]
        ids = [tuple(getattr(item, kind) for kind in kinds) for item in items]
        names = names_for(tx, query.org_ids[0], kinds, ids)
    return RequestPage(items, cursor, names, meta_of(query, 0))


def request_page(
    tx: Transaction, scope: Scope, query: Query, only: Only | None, paging: Paging
) -> tuple[list[RequestItem], str | None]:
    if only and scope.role == "user":
        raise Forbidden("only: quality is hidden from users")
    before = min(paging.after(tuple[int, int]) or (query.end_ms, 0), (query.end_ms, 0))
    found = requests_before(
        tx, query.org_ids[0], query.start_ms, before, query.filters, only, paging.limit + 1
    )
    page, cursor = paging.take(found, lambda request: (request.request_ms, request.request_no))
    requests = list(lookup.by_request(tx, page).values())
    entries = entries_by_fact(tx, [e.fact_id for members in requests for e in members])
    late = {e.fact_id for of in entries.values() for e in of if e.kind == "late_settlement"}
    if scope.team:
        requests = [
            [e for e in members if e.dimensions.account in query.filters["account"]]
            for members in requests
        ]
    return [_request_item(scope, query.filters, members, late) for members in requests], cursor


def _request_item(
    scope: Scope, filters: Filters, members: list[Execution], settled_late: set[int]
) -> RequestItem:
    is_user = scope.role == "user"
    seen = [
        e
        for e in sorted(members, key=lambda e: (e.event_time, e.event_id))
        if not e.exclusion and scope.account_id in ("", e.dimensions.account)
    ]
    matching = [e for e in seen if all(value_of(e, n) in v for n, v in filters.items())]
    decider = deciding(seen)
    accounting = "late_settled" if any(e.fact_id in settled_late for e in seen) else "settled"
    item = RequestItem(
        request_id=decider.request_id,
        occurred_at=to_datetime(decider.request_ms),
        amount_micros=sum(e.net_micros for e in matching),
        accounting="pending" if is_pending(decider) else accounting,
        **_described(decider),
        **(_tokens(matching) if scope.sees_tokens else {}),
    )
    if is_user:
        for name in HIDDEN_FROM_USERS:
            setattr(item, name, UNSET)
    else:
        item.quality, item.unpriced = quality_of(seen), is_unpriced(seen)
        item.approximate_reason = joined(execution.doubt for execution in seen)
        item.approximate = bool(item.approximate_reason)
        item.executions = [execution_item(execution) for execution in seen]
    return item


def execution_item(execution: Execution) -> ExecutionItem:
    verdict = execution.verdict
    return ExecutionItem(
        event_id=execution.event_id,
        response_id=execution.response_id,
        import_id=execution.import_id,
        revision=execution.revision,
        event_time=to_datetime(execution.event_time),
        amount_micros=execution.net_micros,
        quality=execution.usage.quality,
        unpriced=execution.priced_by == "unpriced",
        approximate=bool(execution.doubt),
        approximate_reason=execution.doubt,
        units=dict(execution.usage.units),
        cache_write_1h_tokens=execution.usage.cache_write_1h_tokens,
        web_searches=execution.usage.web_searches,
        http_status_code=int(execution.http_status) if execution.http_status else None,
        error_class=execution.error_class,
        error_code=execution.error_code,
        ttft_ms=execution.ttft_ms or None,
        latency_ms=execution.latency_ms or None,
        anomaly_type=verdict.anomaly_type,
        billing_scope=verdict.billing_scope,
        user_usage_scope=verdict.user_usage_scope,
        completion_source=verdict.completion_source,
        quality_status=verdict.quality_status,
        **_described(execution),
        **_tokens([execution]),
    )


def _described(e: Execution) -> dict[str, object]:
    more = {"session": e.session, "tags": tags_in(e.tags), "request_count": count_of([e])}
    return e.dimensions._asdict() | more


def _tokens(executions: Sequence[Execution]) -> dict[str, int]:
    return {name: sum(getattr(e.usage, name) for e in executions) for name in TOKENS}
