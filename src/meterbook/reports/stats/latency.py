"""Percentiles of TTFT and latency, and a stable sample of the calls behind them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from heapq import merge, nsmallest
from itertools import islice
from typing import Any, Literal

import numpy as np
from msgspec import UNSET, Struct, UnsetType
from sqlalchemy import select

from meterbook.books.owners.directory import DisplayNames, names_for
from meterbook.core.calendar import Grain
from meterbook.core.dimensions import LABELS
from meterbook.core.scope import READERS, Scope
from meterbook.core.tags import is_tag
from meterbook.reports.rollups.kinds import LATENCY
from meterbook.reports.rollups.latency import POINT_COLUMNS, POINTS
from meterbook.reports.rollups.rollup import GRAINS
from meterbook.reports.rollups.sketch import (
    NO_SAMPLES,
    POINTS_MAX,
    Histogram,
    Point,
    Sketch,
    bins_of,
    decode_points,
    decode_sketch,
    merged_sketches,
    sketches_of,
    without,
)
from meterbook.reports.stats.analysis import RowLimit
from meterbook.reports.stats.planner import Plan, check_group_count, grouped_rows
from meterbook.reports.stats.query import (
    AnswerMeta,
    Query,
    RangeSelection,
    check_dimension,
    make_query,
    meta_of,
)
from meterbook.storage.database import Database
from meterbook.storage.log.cells import Array, distinct_pairs
from meterbook.storage.log.lines import distinct_values, read_arrays, read_labels, read_tag_values
from meterbook.storage.log.reading import read_rows, split_at_watermark
from meterbook.storage.log.scan import Scan
from meterbook.storage.log.shape import Shape, first_of_bin
from meterbook.storage.lookup import event_ids_of
from meterbook.storage.overflow import with_other
from meterbook.storage.transaction import Row, Transaction

_NOTHING = Sketch(NO_SAMPLES, NO_SAMPLES)
_PARTS_MAX = 200
_SAMPLE_COLUMNS = ("occurred_ms", "ttft_ms", "latency_ms")


class LatencySelection(RangeSelection, kw_only=True):
    grain: Literal["hour", "day", "month"] | None = None
    by: str | None = None
    limit: RowLimit = 50


class Percentiles(Struct):
    """By nearest rank, within 1%. The maximum is exact."""

    p50: int | None
    p95: int | None
    p99: int | None
    max: int | None


class Timings(Struct, kw_only=True):
    start: datetime | UnsetType = UNSET
    id: str | UnsetType = UNSET
    samples: int
    ttft_ms: Percentiles
    latency_ms: Percentiles


class Sample(Struct):
    event_id: str
    ttft_ms: int
    latency_ms: int


class LatencyAnswer(Timings, kw_only=True):
    """`series` is filled if a grain is asked for, and `rows` if a breakdown is."""

    points: list[Sample]
    series: list[Timings]
    rows: list[Timings]
    names: DisplayNames
    meta: AnswerMeta


def latency(db: Database, scope: Scope, selection: LatencySelection, now_ms: int) -> LatencyAnswer:
    scope.require(*READERS)
    rows, names = list[Timings](), DisplayNames()
    with db.read() as tx:
        query = make_query(tx, scope, selection, now_ms)
        plan, by_bucket = _sketches(tx, query, selection.grain, ())
        points = _samples(tx, _points(tx, query, plan))
        if selection.by:
            check_dimension(scope, selection.by, "by")
            groups = sorted(_sketches(tx, query, None, [selection.by])[1].items(), key=_most_first)
            rows = [
                Timings(id=key[1], **_figures(sketch)) for key, sketch in groups[: selection.limit]
            ]
            names = names_for(tx, query.org_ids[0], [selection.by], [(row.id,) for row in rows])
    series = [
        Timings(
            start=query.calendar.local(start_ms), **_figures(by_bucket.get((start_ms,), _NOTHING))
        )
        for start_ms in (plan.bucket_starts if selection.grain else ())
    ]
    whole = merged_sketches(list(by_bucket.values()))
    meta = meta_of(query, plan.lag)
    return LatencyAnswer(
        **_figures(whole), points=points, series=series, rows=rows, names=names, meta=meta
    )


def _most_first(group: tuple[Row, Sketch]) -> Row:
    return -int(group[1].ttft.counts.sum()), group[0]


def _sketches(
    tx: Transaction, query: Query, grain: Grain | None, by: Sequence[str], can_subtract: bool = True
) -> tuple[Plan, dict[Row, Sketch]]:
    plan = Plan(tx, query, LATENCY, grain, by, can_subtract)
    parts = defaultdict[Row, list[Sketch]](list)

    def add(key: Row, sketch: Sketch) -> None:
        parts[key].append(sketch)
        if len(parts[key]) > _PARTS_MAX:
            parts[key] = [merged_sketches(parts[key])]
        check_group_count(len(parts))

    for row in plan.rollup_rows(["sketch_json"], summed=False):
        add(plan.key_of(row), decode_sketch(row[-1]))
    for scan in plan.log_scans():
        for key, sketch in _from_log(tx, plan, by, scan):
            add(key, sketch)
    sketches = {key: merged_sketches(each) for key, each in parts.items()}
    for key, surplus in _from_log(tx, plan, by, plan.surplus()):
        if (rest := without(sketches[key], surplus)) is None:
            return _sketches(tx, query, grain, by, can_subtract=False)
        sketches[key] = rest
    return plan, sketches


def _from_log(
    tx: Transaction, plan: Plan, by: Sequence[str], scan: Scan
) -> Iterator[tuple[Row, Sketch]]:
    older, scan = split_at_watermark(tx, scan)
    if older:
        yield from _of_bins(tx, plan, older)
    columns = ("tag_no" if any(map(is_tag, by)) else "label_no", *_SAMPLE_COLUMNS)
    for page in read_arrays(tx, scan._replace(only_samples=True), columns):
        yield from _of_samples(tx, plan, by, *page)


def _of_bins(tx: Transaction, plan: Plan, scan: Scan) -> Iterator[tuple[Row, Sketch]]:
    """Where there are far too many samples to bring out, the engine counts them by bin."""
    found: list[dict[Row, list[Row]]] = [defaultdict(list), defaultdict(list)]
    for name, of_timing in zip(_SAMPLE_COLUMNS[1:], found, strict=True):
        shape = Shape([*plan.groups, first_of_bin(name)], ["sum(samples)", f"max({name})"])
        for row in grouped_rows(tx, scan, shape):
            if row[-2]:
                of_timing[plan.key_of(row)].append(row[-3:])
    for key in found[0]:
        columns = (np.array(of_timing[key], np.int64).T for of_timing in found)
        yield (
            key,
            Sketch(
                *(
                    Histogram(int(most.max()), bins_of(firsts), counts)
                    for firsts, counts, most in columns
                )
            ),
        )


def _of_samples(
    tx: Transaction, plan: Plan, by: Sequence[str], label_nos: Array, times: Array, *timings: Array
) -> Iterator[tuple[Row, Sketch]]:
    values: list[Row] = [()]
    values_at = np.zeros_like(label_nos)
    if by and is_tag(by[0]):
        values, values_at = read_tag_values(tx, label_nos, by[0])
    elif by:
        labels, labels_at = read_labels(tx, label_nos)
        values, at = distinct_values(with_other(tx, labels, LABELS, plan.whole.filters), by)
        values_at = at[labels_at]
    bucket_at = np.searchsorted(plan.bucket_starts, times, side="right") - 1
    buckets, which, group_at = distinct_pairs(bucket_at, values_at)
    for bucket, value, sketch in zip(buckets, which, sketches_of(group_at, *timings), strict=True):
        yield (plan.bucket_starts[bucket], *plan.shown(values[value][1:])), sketch


def _figures(sketch: Sketch) -> dict[str, Any]:
    def percentiles(histogram: Histogram) -> Percentiles:
        return Percentiles(*map(histogram.percentile, (50, 95, 99, 100)))

    return {
        "samples": int(sketch.ttft.counts.sum()),
        "ttft_ms": percentiles(sketch.ttft),
        "latency_ms": percentiles(sketch.latency),
    }


def _points(tx: Transaction, query: Query, plan: Plan) -> list[Point]:
    """The samples in the range with the lowest ranks, however they are found."""
    if query.filters or not plan.uses_rollup:
        return _lowest(tx, plan.whole)
    stored, calendar = LATENCY.table.c, query.installation.calendar
    days = select(stored.bucket_ms, stored.sketch_json).where(
        *(stored.generation == plan.checkpoint.generation, stored.org_id == query.org_ids[0]),
        *(stored.grouping_no == POINTS.number, stored.grain == GRAINS["day"]),
        stored.bucket_ms.between(calendar.floor("day", query.start_ms), query.end_ms - 1),
    )
    kept = {day_ms: decode_points(text) for day_ms, text in tx.rows(days.order_by("bucket_ms"))}
    tail = _lowest(tx, plan.whole._replace(after_seq=plan.checkpoint.seq))
    in_order = merge(tail, *(points for points, _ in kept.values()))
    found = list(islice((p for p in in_order if query.start_ms <= p[2] < query.end_ms), POINTS_MAX))
    # A day that is only partly in the range may have dropped samples that belong here.
    short = [
        (max(day_ms, query.start_ms), min(calendar.ceiling("day", day_ms + 1), query.end_ms))
        for day_ms, (_, cut_off) in kept.items()
        if cut_off and (len(found) < POINTS_MAX or found[-1] > cut_off)
    ]
    others = (p for p in found if not any(start <= p[2] < end for start, end in short))
    return list(islice(merge(others, _lowest(tx, plan.whole._replace(ranges=short))), POINTS_MAX))


def _lowest(tx: Transaction, scan: Scan) -> list[Point]:
    rows = read_rows(tx, scan._replace(only_samples=True), Shape(POINT_COLUMNS, lowest=POINTS_MAX))
    return nsmallest(POINTS_MAX, map(tuple, rows))


def _samples(tx: Transaction, points: list[Point]) -> list[Sample]:
    event_ids = event_ids_of(tx, [point[1] for point in points])
    return [Sample(event_ids[point[1]], point[3], point[4]) for point in points]
