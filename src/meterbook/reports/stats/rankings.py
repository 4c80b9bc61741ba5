"""Accounts, keys, models, upstreams or providers, ranked, each with a summary of its use."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from meterbook.books.owners.directory import names_for
from meterbook.core.scope import READERS, Scope
from meterbook.core.times import to_datetime_or_none
from meterbook.reports.rollups.kinds import IDENTITY
from meterbook.reports.stats.analysis import Apart, RowLimit, Sort, check_sort, sums_on_plans
from meterbook.reports.stats.figures import (
    Measures,
    Rate,
    cache_hit_rate,
    measures_of,
    ratio,
    shown,
    total_of,
)
from meterbook.reports.stats.planner import aggregate
from meterbook.reports.stats.query import AnswerMeta, RangeSelection, make_query, meta_of
from meterbook.storage.database import Database


class RankingSelection(RangeSelection, kw_only=True):
    by: Literal["account", "key", "model", "upstream", "provider"] = "account"
    limit: RowLimit = 50
    sort: Sort = "amount_micros"
    plans: Apart | None = None


class Ranked(Measures, kw_only=True):
    id: str
    name: str | None
    last_used_at: datetime | None
    success_rate: Rate
    cancel_rate: Rate
    cache_hit_rate: Rate
    latency_samples: int
    mean_ttft_ms: float | None
    mean_latency_ms: float | None


class Rankings(Struct):
    rows: list[Ranked]
    count: int
    meta: AnswerMeta


def rankings(db: Database, scope: Scope, selection: RankingSelection, now_ms: int) -> Rankings:
    scope.require(*READERS)
    figures = shown(scope, "occurred")
    check_sort(scope, selection.sort, figures)
    with db.read() as tx:
        query = make_query(tx, scope, selection, now_ms)
        table = aggregate(tx, query, IDENTITY, None, [selection.by])
        top = sorted(
            table.sums.items(), key=lambda row: (-getattr(row[1], figures[selection.sort]), row[0])
        )
        top = top[: selection.limit]
        by, listed = [selection.by], [(key[1:], sums) for key, sums in top]
        names = names_for(tx, query.org_ids[0], by, [values for values, _ in listed])
        total = total_of(table.sums.values())
        on_plans = sums_on_plans(tx, query, by, {}, listed, total) if selection.plans else []
    measures = measures_of(figures)
    rows = [
        Ranked(
            *measures(sums),
            id=key[1],
            name=names.get(selection.by, {}).get(key[1]),
            last_used_at=to_datetime_or_none(sums.last_used_ms or None),
            success_rate=ratio(sums.success, sums.requests),
            cancel_rate=ratio(sums.canceled, sums.requests),
            cache_hit_rate=cache_hit_rate(sums),
            latency_samples=sums.samples,
            mean_ttft_ms=ratio(sums.ttft_ms, sums.samples),
            mean_latency_ms=ratio(sums.latency_ms, sums.samples),
        )
        for key, sums in top
    ]
    for row, sums in zip(rows, on_plans, strict=False):
        row.subscription_micros = sums.amount_micros
    return Rankings(rows, len(table.sums), meta_of(query, table.lag))
