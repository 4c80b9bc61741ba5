"""The fold that merges latency samples into sketches, and keeps a few of each day to draw."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from meterbook.core.calendar import Grain
from meterbook.reports.rollups.rollup import GROUPING_AT, KEY_SIZE, Grouping, Groups, Rollup
from meterbook.reports.rollups.sketch import (
    POINTS_MAX,
    Point,
    decode_points,
    decode_sketch,
    encode_points,
    encode_sketch,
    merged_sketches,
    sketches_of,
    spans_of,
)
from meterbook.storage.log.cells import Array, distinct_pairs
from meterbook.storage.log.lines import Grid, Lines, distinct_values
from meterbook.storage.log.scan import Basis
from meterbook.storage.rollup_rows import rows_with_keys
from meterbook.storage.transaction import Row, Transaction

POINT_COLUMNS = ("sample_rank", "fact_id", "occurred_ms", "ttft_ms", "latency_ms")
# The samples to draw have rows of their own, so that percentiles can be read without them.
POINTS = Grouping(100, (), grains=("day",), has_old_days=True)


@dataclass(frozen=True)
class Latency(Rollup):
    def prepare(self, tx: Transaction, rows: list[Row]) -> list[Row]:
        found = rows_with_keys(tx, self.table, [row[:KEY_SIZE] for row in rows])
        stored = {row[:KEY_SIZE]: row for row in found}
        return [
            self.merge(row, stored[row[:KEY_SIZE]]) if row[:KEY_SIZE] in stored else row
            for row in rows
        ]

    def store(self, tx: Transaction, rows: list[Row]) -> None:
        tx.replace(self.table, rows)

    def merge(self, a: Row, b: Row) -> Row:
        if a[GROUPING_AT] == POINTS.number:
            return (*a[:-1], encode_points(decode_points(a[-1])[0], decode_points(b[-1])[0]))
        both = [decode_sketch(a[-1]), decode_sketch(b[-1])]
        return (*a[:-1], encode_sketch(merged_sketches(both)))

    def _fold(
        self, lines: Lines, grid: Grid, only: Basis | None
    ) -> Iterator[tuple[Grouping, Grain, Groups]]:
        sampled = np.flatnonzero(lines.columns["samples"])
        if not len(sampled):
            return
        points = np.stack([lines.columns[name][sampled] for name in POINT_COLUMNS])
        labels_at = lines.labels_at[sampled]
        for grouping in (*self.groupings, POINTS):
            distinct, at = distinct_values(lines.labels, grouping.columns)
            for grain in grouping.grains:
                starts, bucket_at = lines.buckets(grouping.grid_for(lines, grid), grain, "occurred")
                buckets, which, group_at = distinct_pairs(bucket_at[sampled], at[labels_at])
                if grouping is POINTS:
                    texts = map(encode_points, _lowest(group_at, points))
                else:
                    texts = map(encode_sketch, sketches_of(group_at, *points[-2:]))
                named = map(distinct.__getitem__, which.tolist())
                yield grouping, grain, zip(starts[buckets].tolist(), named, zip(texts), strict=True)


def _lowest(group_at: Array, points: Array) -> Iterator[list[Point]]:
    order = np.lexsort((points[1], points[0], group_at))
    for first, end in spans_of(group_at):
        yield list(map(tuple, points[:, order[first:end][:POINTS_MAX]].T.tolist()))
