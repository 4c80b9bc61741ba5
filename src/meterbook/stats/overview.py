"""The Overview: totals, and the same figures over time."""

from datetime import datetime
from typing import Literal

from msgspec import UNSET, Struct, UnsetType

from meterbook.access.scope import Scope
from meterbook.db.database import Database
from meterbook.log.reading import Basis
from meterbook.measures import Sums
from meterbook.rollups.kinds import MONEY_OVERVIEW
from meterbook.stats.figures import Measures, figures_of, shown, total_of
from meterbook.stats.planner import aggregate
from meterbook.stats.query import AnswerMeta, Query, RangeSelection, make_query, meta_of
from meterbook.times import MINUTE_MS


class OverviewSelection(RangeSelection, kw_only=True):
    grain: Literal["hour", "day"] = "day"
    basis: Basis = "occurred"


class Totals(Measures, kw_only=True):
    rpm: float | UnsetType = UNSET


class Bucket(Measures, kw_only=True):
    start: datetime


class Overview(Struct):
    totals: Totals
    series: list[Bucket]
    meta: AnswerMeta


def overview(db: Database, scope: Scope, asked: OverviewSelection, now_ms: int) -> Overview:
    with db.read() as tx:
        query = make_query(tx, scope, asked, now_ms, asked.basis)
        table = aggregate(tx, query, MONEY_OVERVIEW, asked.grain)
    figures, nothing = shown(scope, query.basis), Sums()
    series = [
        Bucket(
            start=query.calendar.local(start_ms),
            **figures_of(table.sums.get((start_ms,), nothing), figures),
        )
        for start_ms in table.bucket_starts
    ]
    totals = Totals(**figures_of(total_of(table.sums.values()), figures))
    if totals.requests is not UNSET:
        totals.rpm = per_minute(totals.requests, query)
    return Overview(totals, series, meta_of(query, table.lag))


def per_minute(count: int, query: Query) -> float:
    """Over the minutes of the range that have passed."""
    passed_ms = min(query.end_ms, query.now_ms) - query.start_ms
    return count * MINUTE_MS / passed_ms if passed_ms > 0 else 0.0
