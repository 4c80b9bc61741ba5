"""Answers a Query: whole days, then whole hours, from a rollup; the rest from the log.

The rollup and the ragged edges are read up to the checkpoint, and the log after it is added, all
in the caller's one snapshot. So the answer is current however far the rollup lags.
"""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import pairwise
from math import gcd
from typing import Any, NamedTuple

from sqlalchemy import and_, func, select

from meterbook.calendar import Calendar, Grain
from meterbook.db.transaction import Row, Transaction
from meterbook.log.reading import Range, Summing, sum_ranges, sum_tail
from meterbook.measures import Sums
from meterbook.rollups.kinds import GRAINS, Cut, Rollup
from meterbook.rollups.runner import read_checkpoint
from meterbook.stats.query import Query

_ONE_SLOT_MS = 2**62

# The ranges to read at each grain of the rollup; under None, those to read from the log.
Cover = dict[Grain | None, list[Range]]


class Table(NamedTuple):
    """`sums` is keyed by a bucket's beginning, then the values grouped by. It has no empty row."""

    sums: dict[Row, Sums]
    bucket_starts: list[int]
    lag: int


def aggregate(
    tx: Transaction, query: Query, rollup: Rollup, grain: Grain | None, by: Sequence[str] = ()
) -> Table:
    """With no grain, the whole range is one bucket."""
    within = (query.start_ms, query.end_ms)
    edges = query.calendar.edges(grain, *within) if grain else list(within)
    # The longest stretch of the log that cannot straddle two buckets.
    slot_ms = gcd(*edges) if grain and edges else _ONE_SLOT_MS
    measures = rollup.measures_by(query.basis)
    summing = Summing(query.org_ids, query.filters, query.basis, by, measures, slot_ms)
    checkpoint = read_checkpoint(tx, rollup)
    cut = _narrowest_cut(rollup, summing)
    cover = _cover(query, grain, edges) if cut and checkpoint.seq else {}

    rows: list[Any] = []
    if cut and any(cover):
        for source, ranges in cover.items():
            if source:
                rows += _sum_rollup(tx, rollup, cut, checkpoint.generation, source, ranges, summing)
        rows += sum_ranges(tx, summing, cover.get(None, []), checkpoint.seq)
        rows += sum_tail(tx, summing, within, (checkpoint.seq, query.head_seq))
    elif query.start_ms < query.end_ms:
        rows += sum_ranges(tx, summing, [within], query.head_seq)
    starts = edges[:-1]
    return Table(_by_bucket(rows, starts, summing), starts, query.head_seq - checkpoint.seq)


def _narrowest_cut(rollup: Rollup, summing: Summing) -> Cut | None:
    needed = {*summing.filters, *summing.by}
    fitting = (c for c in rollup.cuts if c.basis == summing.basis and needed <= set(c.columns))
    return next(fitting, None)


def _cover(query: Query, grain: Grain | None, edges: list[int]) -> Cover:
    stored = query.installation.calendar
    grains = list(GRAINS)
    if grain:
        grains = grains[grains.index(grain) :] if grain in grains else []
    pieces = [(query.start_ms, query.end_ms)]
    if query.calendar.name != stored.name:
        # A stored bucket serves another zone only where it falls inside one of that zone's.
        pieces = [(max(a, query.start_ms), min(b, query.end_ms)) for a, b in pairwise(edges)]
    cover: Cover = {}
    for piece in pieces:
        _split(cover, stored, grains, *piece)
    return cover


def _split(cover: Cover, stored: Calendar, grains: list[Grain], start_ms: int, end_ms: int) -> None:
    if start_ms >= end_ms:
        return
    if not grains:
        _extend(cover.setdefault(None, []), start_ms, end_ms)
        return
    first_ms, last_ms = stored.ceiling(grains[0], start_ms), stored.floor(grains[0], end_ms)
    if first_ms >= last_ms:
        _split(cover, stored, grains[1:], start_ms, end_ms)
        return
    _split(cover, stored, grains[1:], start_ms, first_ms)
    _extend(cover.setdefault(grains[0], []), first_ms, last_ms)
    _split(cover, stored, grains[1:], last_ms, end_ms)


def _extend(ranges: list[Range], start_ms: int, end_ms: int) -> None:
    if ranges and ranges[-1][1] == start_ms:
        start_ms = ranges.pop()[0]
    ranges.append((start_ms, end_ms))


def _sum_rollup(
    tx: Transaction,
    rollup: Rollup,
    cut: Cut,
    generation: int,
    grain: Grain,
    ranges: list[Range],
    summing: Summing,
) -> list[Any]:
    stored = rollup.table.c
    value = {name: stored[f"value_{n}"] for n, name in enumerate(cut.columns)}
    wanted = tx.table_of([stored.bucket_ms, stored.bucket_ms], ranges)
    rows = wanted.outerjoin(
        rollup.table,
        and_(
            stored.generation == generation,
            stored.org_id.in_(summing.org_ids),
            stored.cut == cut.number,
            stored.grain == GRAINS[grain],
            stored.bucket_ms >= wanted.c.c0,
            stored.bucket_ms < wanted.c.c1,
            *(value[name].in_(values) for name, values in summing.filters.items()),
        ),
    )
    groups = [value[name] for name in summing.by]
    by_time = [] if summing.slot_ms == _ONE_SLOT_MS else [stored.bucket_ms]
    sums = [func.sum(stored[name]) for name in summing.measures]
    statement = select(func.min(stored.bucket_ms), *groups, *sums).select_from(rows)
    return [row for row in tx.rows(statement.group_by(*by_time, *groups)) if row[0] is not None]


def _by_bucket(rows: Iterable[Any], starts: list[int], summing: Summing) -> dict[Row, Sums]:
    sums_at = 1 + len(summing.by)
    groups: dict[Row, list[Row]] = {}
    for row in rows:
        bucket_ms = starts[max(0, bisect_right(starts, row[0]) - 1)]
        groups.setdefault((bucket_ms, *row[1:sums_at]), []).append(row[sums_at:])
    table = {}
    for key, group in groups.items():
        # PostgreSQL's sums are decimals.
        totals = [sum(map(int, column)) for column in zip(*group, strict=True)]
        if any(totals):
            table[key] = Sums(**dict(zip(summing.measures, totals, strict=True)))
    return table
