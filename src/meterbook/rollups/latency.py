"""The fold that merges latency samples into sketches, and keeps a few of each day to draw."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from heapq import nsmallest
from itertools import compress

from sqlalchemy import and_, select

from meterbook.calendar import Calendar, Grain
from meterbook.db.transaction import Row, Transaction
from meterbook.log.reading import Basis
from meterbook.rollups.rollup import KEY_SIZE, Columns, Cut, Rollup, bucket_starts
from meterbook.rollups.sketch import POINTS_MAX, Point, Sketch, decode_sketch, encode_sketch

POINT_COLUMNS = ("sample_rank", "fact_id", "occurred_ms", "ttft_ms", "latency_ms")
# In rows of their own, so that percentiles are read without them.
POINTS = Cut(100, (), grains=("day",))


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

    def _figures_read(self) -> Sequence[str]:
        return "samples", "sample_rank", "fact_id", "ttft_ms", "latency_ms"

    def _fold(
        self, columns: Columns, calendar: Calendar, only: Basis | None
    ) -> Iterator[tuple[Cut, Grain, Row, Row]]:
        sampled = {name: list(compress(each, columns["samples"])) for name, each in columns.items()}
        points: list[Point] = list(zip(*(sampled[name] for name in POINT_COLUMNS), strict=True))
        starts = {
            g: bucket_starts(calendar, g, sampled["occurred_ms"]) for g in self.cuts[0].grains
        }
        for cut in (*self.cuts, POINTS):
            for grain in cut.grains:
                values = [sampled[name] for name in ("org_id", *cut.columns)]
                groups: dict[Row, list[Point]] = defaultdict(list)
                for key, point in zip(
                    zip(starts[grain], *values, strict=True), points, strict=True
                ):
                    groups[key].append(point)
                for key, group in groups.items():
                    sketch = (
                        Sketch(points=nsmallest(POINTS_MAX, group)) if cut is POINTS else _of(group)
                    )
                    yield cut, grain, key, (encode_sketch(sketch),)


def _of(points: list[Point]) -> Sketch:
    sketch = Sketch()
    for point in points:
        sketch.ttft.add(point[3])
        sketch.latency.add(point[4])
    return sketch
