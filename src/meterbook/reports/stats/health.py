"""How calls went: requests beside the executions that they took, and why those failed."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType

from meterbook.books.owners.directory import DisplayNames, names_for
from meterbook.core.dimensions import OUTCOMES
from meterbook.core.measures import Sums
from meterbook.core.scope import READERS, Scope
from meterbook.core.times import LAST_MS
from meterbook.reports.rollups.kinds import REQUEST_HEALTH
from meterbook.reports.stats.analysis import RowLimit
from meterbook.reports.stats.figures import Rate, ratio, total_of
from meterbook.reports.stats.overview import per_minute
from meterbook.reports.stats.planner import Table, aggregate
from meterbook.reports.stats.query import (
    AnswerMeta,
    RangeSelection,
    check_dimension,
    make_query,
    meta_of,
)
from meterbook.storage.database import Database
from meterbook.storage.transaction import Row

_CAUSES = ("outcome", "error_class", "http_status")

# Sums, each with the outcome, the error class and the HTTP status that it is under.
_Parts = list[tuple[Row, Sums]]


class HealthSelection(RangeSelection, kw_only=True):
    grain: Literal["hour", "day", "month"] = "day"
    by: str | None = None
    limit: RowLimit = 50


class RequestHealth(Struct, kw_only=True):
    """Rates are null where there is nothing to divide by. The two maps count executions."""

    start: datetime | UnsetType = UNSET
    id: str | UnsetType = UNSET
    requests: int
    success: int
    failed: int
    canceled: int
    rejected: int
    executions: int
    failed_executions: int
    rpm: float
    success_rate: Rate
    upstream_failure_rate: Rate
    cancel_rate: Rate
    unmeasured_rate: Rate
    unpriced_rate: Rate
    error_classes: dict[str, int]
    http_statuses: dict[str, int]


class HealthAnswer(Struct):
    totals: RequestHealth
    series: list[RequestHealth]
    rows: list[RequestHealth]
    names: DisplayNames
    meta: AnswerMeta


def health(db: Database, scope: Scope, selection: HealthSelection, now_ms: int) -> HealthAnswer:
    scope.require(*READERS)
    rows, names = list[RequestHealth](), DisplayNames()
    with db.read() as tx:
        query = make_query(tx, scope, selection, now_ms)

        def summary(
            parts: _Parts, start_ms: int = 0, end_ms: int = LAST_MS, **named: Any
        ) -> RequestHealth:
            covered = (max(start_ms, query.start_ms), min(end_ms, query.end_ms), now_ms)
            return _summary(parts, covered, named)

        table = aggregate(tx, query, REQUEST_HEALTH, selection.grain, _CAUSES)
        if selection.by:
            check_dimension(scope, selection.by, "by")
            groups = _group(aggregate(tx, query, REQUEST_HEALTH, None, [selection.by, *_CAUSES]), 1)
            rows = [summary(parts, id=value) for value, parts in sorted(groups.items())]
            rows = sorted(rows, key=lambda row: (-row.failed_executions, -row.executions))[
                : selection.limit
            ]
            names = names_for(tx, query.org_ids[0], [selection.by], [(row.id,) for row in rows])
    by_bucket, starts = _group(table, 0), table.bucket_starts
    series = [
        summary(by_bucket.get(start_ms, []), start_ms, end_ms, start=query.calendar.local(start_ms))
        for start_ms, end_ms in zip(starts, [*starts[1:], LAST_MS], strict=False)
    ]
    totals = summary([part for parts in by_bucket.values() for part in parts])
    return HealthAnswer(totals, series, rows, names, meta_of(query, table.lag))


def _group(table: Table, place: int) -> dict[Any, _Parts]:
    groups: dict[Any, _Parts] = {}
    for key, sums in table.sums.items():
        groups.setdefault(key[place], []).append((key[-len(_CAUSES) :], sums))
    return groups


def _summary(parts: _Parts, covered: Sequence[int], named: dict[str, Any]) -> RequestHealth:
    total = total_of(sums for _, sums in parts)
    by_outcome, by_class, by_status = counts = [Counter[str]() for _ in _CAUSES]
    for causes, sums in parts:
        for count, cause in zip(counts, causes, strict=True):
            if cause and sums.executions:
                count[cause] += sums.executions
    return RequestHealth(
        **named,
        **{name: getattr(total, name) for name in ("requests", *OUTCOMES, "executions")},
        failed_executions=by_outcome["failed"],
        rpm=per_minute(total.requests, *covered),
        success_rate=ratio(total.success, total.requests),
        upstream_failure_rate=ratio(by_outcome["failed"], total.executions),
        cancel_rate=ratio(total.canceled, total.requests),
        unmeasured_rate=ratio(total.unmeasured, total.requests),
        unpriced_rate=ratio(total.unpriced, total.requests),
        error_classes=dict(sorted(by_class.items())),
        http_statuses=dict(sorted(by_status.items())),
    )
