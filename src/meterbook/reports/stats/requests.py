"""The list of requests."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from itertools import islice
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, defstruct

from meterbook.books.owners.directory import KINDS, DisplayNames, names_for
from meterbook.core.dimensions import DIMENSIONS, HIDDEN_FROM_USERS, TEAM
from meterbook.core.doubts import joined
from meterbook.core.errors import Forbidden
from meterbook.core.events.usage import Quality
from meterbook.core.execution import Execution
from meterbook.core.paging import PAGE_SIZE, PAGE_SIZE_MAX, Limit, Paging
from meterbook.core.provider_ids import endpoint_for, sees_provider_ids
from meterbook.core.request import count_of, deciding, is_pending, is_unpriced, quality_of
from meterbook.core.scope import Scope
from meterbook.core.tags import tags_in
from meterbook.core.text import Id
from meterbook.core.times import LAST_MS, to_datetime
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
from meterbook.storage.ids import with_id
from meterbook.storage.labels import Filters, matches
from meterbook.storage.ledger import entries_by_fact
from meterbook.storage.searching import Flaw, Order, requests_before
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


class RequestChoice(RangeSelection, kw_only=True):
    only: Only | None = None
    id: (
        Annotated[
            Id,
            Meta(
                description=(
                    "A request's, event's, response's or entry's. It is looked for in all time, "
                    "unless a range is given"
                )
            ),
        ]
        | None
    ) = None
    match: Annotated[
        Literal["execution", "request"],
        Meta(
            description=(
                "With `request`, the deciding execution must match, as it must for the counts of "
                "requests"
            )
        ),
    ] = "execution"


class RequestSelection(RequestChoice, kw_only=True):
    sort: Annotated[
        Order, Meta(description="Highest first. The latency is the slowest execution's")
    ] = "time"
    limit: Limit = PAGE_SIZE
    cursor: str | None = None


class ExecutionItem(_Described, kw_only=True):  # type: ignore[misc, call-arg]
    event_id: str
    response_id: str
    import_id: str
    revision: int
    event_time: datetime
    amount_micros: int
    cost_micros: int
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
    cost_micros: Figure = UNSET
    refunded_micros: int
    accounting: Literal["pending", "late_settled", "settled"]
    quality: Quality | UnsetType = UNSET
    unpriced: bool | UnsetType = UNSET
    approximate: bool | UnsetType = UNSET
    approximate_reason: str | UnsetType = UNSET
    executions: list[ExecutionItem] | UnsetType = UNSET


class RequestPage(Struct):
    items: list[RequestItem]
    next_cursor: str | None
    names: DisplayNames
    meta: AnswerMeta


def list_requests(
    db: Database, scope: Scope, selection: RequestSelection, now_ms: int
) -> RequestPage:
    with db.read() as tx:
        query = make_query(tx, scope, selection, now_ms)
        paging = Paging(selection.limit, selection.cursor)
        items, cursor = request_page(tx, scope, query, selection, paging, selection.sort)
        kinds = [k for k in KINDS if scope.role != "user" or k not in HIDDEN_FROM_USERS]
        ids = [tuple(getattr(item, kind) for kind in kinds) for item in items]
        names = names_for(tx, query.org_ids[0], kinds, ids)
    return RequestPage(items, cursor, names, meta_of(query, 0))


def request_page(
    tx: Transaction,
    scope: Scope,
    query: Query,
    choice: RequestChoice,
    paging: Paging,
    order: Order = "time",
) -> tuple[list[RequestItem], str | None]:
    if choice.only and scope.role == "user":
        raise Forbidden("only: quality is hidden from users")
    if order == "latency" and scope.role == "user":
        raise Forbidden("sort: timings are hidden from users")
    found = list(islice(_chosen(tx, scope, query, choice, paging, order), paging.limit + 1))
    page, cursor = paging.take(found, lambda each: (each[0], each[1][0].request_no))
    requests = [members for _, members in page]
    entries = entries_by_fact(tx, [e.fact_id for members in requests for e in members])
    late = {e.fact_id for of in entries.values() for e in of if e.kind == "late_settlement"}
    if scope.team:
        of_team = {name: each for name, each in query.filters.items() if name in ("account", TEAM)}
        requests = [[e for e in members if matches(e, of_team)] for members in requests]
    filters = query.filters if choice.match == "execution" or scope.key else {}
    return [_request_item(scope, filters, members, late) for members in requests], cursor


def _chosen(
    tx: Transaction, scope: Scope, query: Query, choice: RequestChoice, paging: Paging, order: Order
) -> Iterator[tuple[int, list[Execution]]]:
    """Each request's executions, after the figure that it is sorted by."""
    org_id, within, among = query.org_ids[0], (query.start_ms, query.end_ms), None
    if choice.id is not None:
        named = {lookup.request_of(e) for e in with_id(tx, org_id, choice.id) if e.request_no}
        among = [e.fact_id for members in lookup.by_request(tx, named).values() for e in members]
        within = (0, LAST_MS) if choice.start is None and choice.end is None else within
    is_whole = choice.match == "request"
    # The flaw of a request can be on another execution than the deciding one.
    filters = {} if is_whole and choice.only and not scope.team else query.filters
    before, size = paging.after(tuple[int, int]), paging.limit + 1
    while True:
        found = requests_before(
            tx, org_id, within, filters, choice.only, order, before, size, among
        )
        requests = lookup.by_request(tx, [request for _, request in found])
        for figure, request in found:
            if not is_whole or matches(deciding(_seen(scope, requests[request])), query.filters):
                yield figure, requests[request]
        if len(found) < size:
            return
        before, size = (found[-1][0], found[-1][1].request_no), min(4 * size, 4 * PAGE_SIZE_MAX)


def _seen(scope: Scope, members: list[Execution]) -> list[Execution]:
    in_order = sorted(members, key=lambda e: (e.event_time, e.event_id))
    return [
        e for e in in_order if not e.exclusion and scope.account_id in ("", e.dimensions.account)
    ]


def _request_item(
    scope: Scope, filters: Filters, members: list[Execution], settled_late: set[int]
) -> RequestItem:
    is_user = scope.role == "user"
    seen = _seen(scope, members)
    matching = [e for e in seen if matches(e, filters)]
    decider = deciding(seen)
    accounting = "late_settled" if any(e.fact_id in settled_late for e in seen) else "settled"
    item = RequestItem(
        request_id=decider.request_id,
        occurred_at=to_datetime(decider.request_ms),
        amount_micros=sum(e.net_micros for e in matching),
        refunded_micros=sum(e.refunded_micros for e in matching),
        accounting="pending" if is_pending(decider) else accounting,
        **_described(scope, decider),
        **(_tokens(matching) if scope.sees_tokens else {}),
    )
    if is_user:
        for name in HIDDEN_FROM_USERS:
            setattr(item, name, UNSET)
    else:
        item.cost_micros = sum(e.cost_micros for e in matching)
        item.quality, item.unpriced = quality_of(seen), is_unpriced(seen)
        item.approximate_reason = joined(execution.doubt for execution in seen)
        item.approximate = bool(item.approximate_reason)
        item.executions = [execution_item(scope, execution) for execution in seen]
    return item


def execution_item(scope: Scope, execution: Execution) -> ExecutionItem:
    verdict = execution.verdict
    return ExecutionItem(
        event_id=execution.event_id,
        response_id=execution.response_id if sees_provider_ids(scope) else "",
        import_id=execution.import_id,
        revision=execution.revision,
        event_time=to_datetime(execution.event_time),
        amount_micros=execution.net_micros,
        cost_micros=execution.cost_micros,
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
        **_described(scope, execution),
        **_tokens([execution]),
    )


def _described(scope: Scope, e: Execution) -> dict[str, object]:
    more = {"session": e.session, "tags": tags_in(e.tags), "request_count": count_of([e])}
    return e.dimensions._asdict() | more | {"endpoint": endpoint_for(scope, e.dimensions.endpoint)}


def _tokens(executions: Sequence[Execution]) -> dict[str, int]:
    return {name: sum(getattr(e.usage, name) for e in executions) for name in TOKENS}
