"""Totals, and the same figures over time: the Overview, the last minutes, and activity."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, structs

from meterbook.core.calendar import Grain
from meterbook.core.errors import BadInput
from meterbook.core.measures import Sums
from meterbook.core.scope import READERS, Scope
from meterbook.core.times import DAY_MS, HOUR_MS, MINUTE_MS
from meterbook.reports.rollups.additive import Additive
from meterbook.reports.rollups.kinds import ACTIVITY, MONEY_OVERVIEW
from meterbook.reports.stats.figures import (
    Measures,
    Rate,
    cache_hit_rate,
    measures_of,
    shown,
    total_of,
)
from meterbook.reports.stats.planner import aggregate
from meterbook.reports.stats.query import (
    AnswerMeta,
    Compare,
    Query,
    RangeSelection,
    Selection,
    make_query,
    meta_of,
    period_before,
)
from meterbook.storage.database import Database
from meterbook.storage.log.scan import Basis
from meterbook.storage.transaction import Transaction

_WINDOW_DAYS = {"day": 1, "7d": 7, "30d": 30, "year": 365}


class OverviewSelection(RangeSelection, kw_only=True):
    grain: Literal["hour", "day", "month"] = "day"
    basis: Basis = "occurred"
    compare: Compare | None = None


class RealtimeSelection(Selection, kw_only=True):
    minutes: Annotated[int, Meta(ge=1, le=60)] = 15


class ActivitySelection(RangeSelection, kw_only=True):
    window: (
        Annotated[
            Literal["day", "7d", "30d", "year"],
            Meta(description="How far back from the end; default 30d"),
        ]
        | None
    ) = None
    grain: Annotated[Grain, Meta(description="Default: the finest that suits the range")] | None = (
        None
    )


class Totals(Measures, kw_only=True):
    rpm: float | UnsetType = UNSET


class Bucket(Measures, kw_only=True):
    start: datetime


class Period(Struct, kw_only=True):
    start: datetime
    end: datetime
    totals: Totals
    series: list[Bucket]
    cache_hit_rate: Rate | UnsetType = UNSET


class Overview(Period, kw_only=True):
    grain: Grain
    previous: Period | UnsetType = UNSET
    meta: AnswerMeta


def overview(db: Database, scope: Scope, selection: OverviewSelection, now_ms: int) -> Overview:
    with db.read() as tx:
        query = make_query(tx, scope, selection, now_ms, selection.basis)
        answer = _over_time(tx, scope, query, MONEY_OVERVIEW, selection.grain)
        if selection.compare:
            before = _over_time(tx, scope, period_before(query), MONEY_OVERVIEW, selection.grain)
            answer.previous = Period(**{f: getattr(before, f) for f in Period.__struct_fields__})
    return answer


def realtime(db: Database, scope: Scope, selection: RealtimeSelection, now_ms: int) -> Overview:
    scope.require(*READERS)
    up_to_now = RangeSelection(org_id=selection.org_id, tz=selection.tz, filters=selection.filters)
    with db.read() as tx:
        query = make_query(tx, scope, up_to_now, now_ms)
        query = structs.replace(query, start_ms=now_ms - selection.minutes * MINUTE_MS)
        return _over_time(tx, scope, query, ACTIVITY, "minute")


def activity(db: Database, scope: Scope, selection: ActivitySelection, now_ms: int) -> Overview:
    with db.read() as tx:
        query = make_query(tx, scope, selection, now_ms)
        if selection.start and selection.window:
            raise BadInput("window: cannot be given with start")
        if selection.start is None:
            start_ms = max(0, query.end_ms - _WINDOW_DAYS[selection.window or "30d"] * DAY_MS)
            query = structs.replace(query, start_ms=min(start_ms, query.end_ms))
        span_ms = query.end_ms - query.start_ms
        suited: Grain = "minute" if span_ms <= 25 * HOUR_MS else "hour"
        suited = "day" if span_ms > 32 * DAY_MS else suited
        grain = selection.grain or suited
        return _over_time(
            tx, scope, query, ACTIVITY if grain == "minute" else MONEY_OVERVIEW, grain
        )


def _over_time(
    tx: Transaction, scope: Scope, query: Query, rollup: Additive, grain: Grain
) -> Overview:
    figures = shown(scope, query.basis)
    table = aggregate(tx, query, rollup, grain, only=figures.values())
    measures, nothing, total = measures_of(figures), Sums(), total_of(table.sums.values())
    series = [
        Bucket(*measures(table.sums.get((ms,), nothing)), start=query.calendar.local(ms))
        for ms in table.bucket_starts
    ]
    totals = Totals(*measures(total))
    if totals.requests is not UNSET:
        totals.rpm = per_minute(totals.requests, query.start_ms, query.end_ms, query.now_ms)
    return Overview(
        start=query.calendar.local(query.start_ms),
        end=query.calendar.local(query.end_ms),
        totals=totals,
        series=series,
        cache_hit_rate=cache_hit_rate(total) if "input_tokens" in figures else UNSET,
        grain=grain,
        meta=meta_of(query, table.lag),
    )


def per_minute(count: int, start_ms: int, end_ms: int, now_ms: int) -> float:
    """Divide a count by the minutes of the range that have already passed."""
    passed_ms = min(end_ms, now_ms) - start_ms
    return count * MINUTE_MS / passed_ms if passed_ms > 0 else 0.0
