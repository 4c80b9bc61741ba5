"""The fold that merges latency samples into sketches, and keeps a few of each day to draw."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from sqlalchemy import and_, select

from meterbook.calendar import Calendar, Grain
from meterbook.db.transaction import Row, Transaction
from meterbook.log.lines import Array, Lines
from meterbook.log.scan import Basis
from meterbook.rollups.rollup import KEY_SIZE, Cut, Groups, Rollup
from meterbook.rollups.sketch import (
    POINTS_MAX,
    Histogram,
    Point,
    Sketch,
    bin_of,
    decode_sketch,
    encode_sketch,
)

POINT_COLUMNS = ("sample_rank", "fact_id", "occurred_ms", "ttft_ms", "latency_ms")
# In rows of their own, so that percentiles are read without them.
POINTS = Cut(100, (), grains=("day",))
_BIN_BITS = 16


@dataclass(frozen=True)
class Latency(Rollup):
    def prepare(self, tx: Transaction, rows: list[Row]) -> list[Row]:
        key = list(self.table.primary_key.columns)
        wanted = tx.table_of(key, [row[:KEY_SIZE] for row in rows])
        # An outer join keeps the keys as the outer loop, so each is one probe.
        found = wanted.outerjoin(
            self.table, and_(*(c == wanted.c[f"c{n}"] for n, c in enumerate(key)))
        )
        stored = {row[:KEY_SIZE]: row for row in tx.rows(select(self.table).select_from(found))}
        return [
            self.merge(row, stored[row[:KEY_SIZE]]) if row[:KEY_SIZE] in stored else row
            for row in rows
        ]

    def store(self, tx: Transaction, rows: list[Row]) -> None:
        tx.replace(self.table, rows)

    def merge(self, a: Row, b: Row) -> Row:
        sketch = decode_sketch(b[-1])
        sketch.absorb(decode_sketch(a[-1]))
        return (*a[:-1], encode_sketch(sketch))

    def _fold(
        self, lines: Lines, calendar: Calendar, only: Basis | None
    ) -> Iterator[tuple[Cut, Grain, Groups]]:
        sampled = np.flatnonzero(lines.columns["samples"])
        if not len(sampled):
            return
        points = np.stack([lines.columns[name][sampled] for name in POINT_COLUMNS])
        timings = [(values, _bins_of(values)) for values in points[-2:]]
        for cut in (*self.cuts, POINTS):
            distinct, at = lines.values(cut.columns)
            for grain in cut.grains:
                starts, bucket_at = lines.buckets(calendar, grain, "occurred")
                keys = (bucket_at * len(distinct) + at[lines.labels_at])[sampled]
                keys, group_at = np.unique(keys, return_inverse=True)
                sketches = (
                    (Sketch(points=kept) for kept in _lowest(group_at, points))
                    if cut is POINTS
                    else map(Sketch, *(_histograms(group_at, *each) for each in timings))
                )
                buckets, which = np.divmod(keys, len(distinct))
                named = map(distinct.__getitem__, which.tolist())
                figures = ([encode_sketch(sketch)] for sketch in sketches)
                yield cut, grain, zip(starts[buckets].tolist(), named, figures, strict=True)


def _bins_of(values: Array) -> Array:
    distinct, at = np.unique(values, return_inverse=True)
    return np.array(list(map(bin_of, distinct.tolist())), np.int64)[at]


def _spans(group_at: Array) -> Iterator[tuple[int, int]]:
    """Where each group begins and ends, once they are in order."""
    return pairwise([0, *np.bincount(group_at).cumsum().tolist()])


def _histograms(group_at: Array, values: Array, bins: Array) -> Iterator[Histogram]:
    maxima = np.zeros(group_at.max() + 1, np.int64)
    np.maximum.at(maxima, group_at, values)
    cells, counted = np.unique(group_at << _BIN_BITS | bins, return_counts=True)
    names, counts = (cells & 2**_BIN_BITS - 1).tolist(), counted.tolist()
    for max_ms, (a, b) in zip(maxima.tolist(), _spans(cells >> _BIN_BITS), strict=True):
        yield Histogram(max_ms, dict(zip(names[a:b], counts[a:b], strict=True)))


def _lowest(group_at: Array, points: Array) -> Iterator[list[Point]]:
    order = np.lexsort((points[1], points[0], group_at))
    for first, end in _spans(group_at):
        yield list(map(tuple, points[:, order[first:end][:POINTS_MAX]].T.tolist()))
