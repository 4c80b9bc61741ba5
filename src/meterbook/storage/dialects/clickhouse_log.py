"""The log's table in ClickHouse, and a scan as its SQL.

The pre-aggregates are projections. They live in the same parts as the lines, so they can neither
lag nor differ between replicas, and the engine picks one wherever a query fits it.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from meterbook.core.errors import LacksLines
from meterbook.core.measures import HEALTH_MEASURES, LAST_USED, MEASURES
from meterbook.core.tags import TAG_PREFIX
from meterbook.storage.dialects.clickhouse import ClickHouse, literal
from meterbook.storage.dialects.json_text import json_text_in_clickhouse
from meterbook.storage.labels import AllBut, crossings_in, on_labels
from meterbook.storage.log.loads import Loaded
from meterbook.storage.log.scan import Range, Scan, span_of, within
from meterbook.storage.log.shape import MOVE_COUNT, Shape, expression_of, first_of_bin
from meterbook.storage.moves import Moves, cut_at
from meterbook.storage.schema import LINE_NUMBERS, LINE_TEXTS

# Every zone's hours and days begin on a quarter of an hour.
SLOT_MS = 900_000
# The engine matches a projection to a query by its columns, and not reliably by expressions.
_WORKED_OUT = {
    "used_ms": expression_of(LAST_USED),
    "ttft_bin": first_of_bin("ttft_ms"),
    "latency_bin": first_of_bin("latency_ms"),
}
# What a load adds to each line.
ADDED = {
    **_WORKED_OUT,
    "slot_ms": f"occurred_ms - occurred_ms % {SLOT_MS}",
    "shard_no": "(event_seq - 1) % {shards:d}",
    "load_no": "{load_no:d}",
}

_SUMS = [*(f"sum({name})" for name in MEASURES), "max(used_ms)"]
_ERRORS = ["outcome", "error_class", "http_status"]
_PROJECTIONS = [
    *(
        (labels.split(), _SUMS)
        for labels in (
            "plan unit",
            "provider protocol",
            "model",
            "project",
            "upstream",
            "account key",
        )
    ),
    *(
        ([name, *_ERRORS], [f"sum({m})" for m in HEALTH_MEASURES])
        for name in ("provider", "upstream")
    ),
    *(([f"{name}_bin"], ["sum(samples)", f"max({name}_ms)"]) for name in ("ttft", "latency")),
]
_OF_SAMPLES = (
    "org_id, sample_rank, samples, fact_id, occurred_ms, slot_ms, load_no, ttft_ms, latency_ms"
)
_CUTS_MAX = 100
_BUCKET = re.compile(r"occurred_ms - occurred_ms % (\d+)")


def statements_to_create(clickhouse: ClickHouse, name: str) -> Iterator[str]:
    def kind_of(column: str) -> str:
        return "String" if column in ("session", "tags") else "LowCardinality(String)"

    columns = [f"{each} Int64 CODEC(T64, LZ4)" for each in LINE_NUMBERS]
    columns += [f"{each} {kind_of(each)}" for each in LINE_TEXTS]
    columns += [f"{each} Int64" for each in ADDED]
    projections = ["PROJECTION lines (SELECT load_no, min(shard_no), count() GROUP BY load_no)"]
    for number, (labels, sums) in enumerate(_PROJECTIONS):
        keys = ", ".join(["org_id", "slot_ms", "load_no", *labels])
        projections.append(
            f"PROJECTION sums_{number} (SELECT {keys}, {', '.join(sums)} GROUP BY {keys})"
        )
    projections.append(f"PROJECTION ranked (SELECT {_OF_SAMPLES} ORDER BY org_id, sample_rank)")
    indexes = [
        f"INDEX {each}_range {each} TYPE minmax GRANULARITY 1"
        for each in ("event_seq", "booked_ms")
    ]
    engine = (
        f"ReplicatedMergeTree('/clickhouse/tables/{{shard}}/{name}', '{{replica}}')"
        if clickhouse.cluster
        else "MergeTree"
    )
    yield (
        f"CREATE TABLE IF NOT EXISTS {_named(clickhouse, name)}{_on_cluster(clickhouse)} "
        f"({', '.join([*columns, *indexes, *projections])}) ENGINE = {engine} ORDER BY (org_id, "
        "slot_ms, occurred_ms)"
    )
    if clickhouse.cluster:
        yield (
            "CREATE TABLE IF NOT EXISTS "
            f"{table_to_fill(clickhouse, name)}{_on_cluster(clickhouse)} ({', '.join(columns)}) "
            f"ENGINE = Distributed('{clickhouse.cluster}', '{clickhouse.database}', '{name}', "
            "shard_no)"
        )


def statements_to_drop(clickhouse: ClickHouse, name: str) -> Iterator[str]:
    for table in dict.fromkeys((table_to_fill(clickhouse, name), _named(clickhouse, name))):
        yield (
            f"DROP TABLE IF EXISTS {table}{_on_cluster(clickhouse)} SYNC SETTINGS "
            "max_table_size_to_drop = 0"
        )


def table_to_fill(clickhouse: ClickHouse, name: str) -> str:
    return _named(clickhouse, f"{name}_all" if clickhouse.cluster else name)


def count_shards(clickhouse: ClickHouse) -> int:
    if not clickhouse.cluster:
        return 1
    ((count,),) = clickhouse.rows(
        f"SELECT count() FROM cluster('{clickhouse.cluster}', system.one)"
    )
    return int(count)


def has_database(clickhouse: ClickHouse) -> bool:
    return any(
        clickhouse.rows(f"SELECT 1 FROM system.databases WHERE name = '{clickhouse.database}'")
    )


def statement_for_database(clickhouse: ClickHouse) -> str:
    return f"CREATE DATABASE IF NOT EXISTS `{clickhouse.database}`{_on_cluster(clickhouse)}"


def check_whole(clickhouse: ClickHouse, loaded: Loaded) -> None:
    """Raise unless one replica of each shard has each line of those loads once."""
    query = _on_each_shard(clickhouse, _count_of_lines(clickhouse, loaded, 0))
    _if_whole(loaded, clickhouse.rows(query))


def read_lines(
    clickhouse: ClickHouse, loaded: Loaded, scan: Scan, shape: Shape
) -> list[Sequence[Any]]:
    """Each shard gives its own groups, except where only the highest are wanted."""
    rows = clickhouse.rows(_query_of_lines(clickhouse, loaded, scan, shape))
    return _if_whole(loaded, rows)[: shape.highest]


def _count_of_lines(clickhouse: ClickHouse, loaded: Loaded, columns: int) -> str:
    """A row in which the replica that answers says which shard it is, and how many lines it has.

    It comes first in a query, so that it counts no line which the rest of the query misses. It is
    no subquery, because the first server would work that out for all of them.
    """
    unused = "".join(f"NULL AS c{n}, " for n in range(columns))
    return (
        f"SELECT {unused}concat(toString(min(shard_no)), ':', toString(count())) AS has "
        f"FROM {_named(clickhouse, loaded.table_name)} WHERE {_counts(loaded)}"
    )


def _if_whole(loaded: Loaded, rows: Sequence[Sequence[Any]]) -> list[Sequence[Any]]:
    # A shard that has no line cannot say which it is.
    counts = sorted(row[-1] for row in rows if row[-1] not in ("", "0:0"))
    if counts != sorted(f"{no}:{lines}" for no, lines in enumerate(loaded.lines) if lines):
        raise LacksLines("ClickHouse failed: it lacks lines")
    return [row[:-1] for row in rows if not row[-1]]


def _query_of_lines(clickhouse: ClickHouse, loaded: Loaded, scan: Scan, shape: Shape) -> str:
    table = _named(clickhouse, loaded.table_name)
    conditions = [_counts(loaded)]
    if scan.after_seq or scan.through_seq < loaded.last_seq:
        conditions.append(f"event_seq > {scan.after_seq:d} AND event_seq <= {scan.through_seq:d}")
    for name, values in {
        **on_labels(scan.filters),
        **({"org_id": scan.org_ids} if scan.org_ids else {}),
    }.items():
        is_all_but = isinstance(values, AllBut)
        listed = sorted(values.excluded) if isinstance(values, AllBut) else values
        conditions.append(
            f"{_column(name)} {'NOT ' * is_all_but}IN {literal(listed)}"
            if listed
            else str(int(is_all_but))
        )
    if shape.lowest and scan.only_samples and not scan.filters:
        conditions.append(_has_low_rank(table, scan, shape.lowest, conditions))
    conditions += ["samples > 0"] * scan.only_samples
    parts = [_count_of_lines(clickhouse, loaded, len(shape.columns) + len(shape.aggregates))]
    crossings = crossings_in(scan.filters)
    moves = scan.teams.move_times() if scan.teams and MOVE_COUNT in shape.columns else {}
    for is_by_slot, ranges in _parts(scan, shape, crossings, moves):
        columns = [
            _BUCKET.sub(r"slot_ms - slot_ms % \1", each) if is_by_slot else each
            for each in shape.columns
        ]
        outputs = (
            f"{_count(moves, is_by_slot) if each == MOVE_COUNT else _column(each)} AS c{n}"
            for n, each in enumerate((*columns, *shape.aggregates))
        )
        present = [f"{_count(crossings, is_by_slot)} % 2 = 0"] if crossings else []
        groups = ", ".join(f"c{n}" for n in range(len(columns)))
        parts.append(
            f"SELECT {', '.join(outputs)}, '' AS has FROM {table}"
            f" WHERE {' AND '.join([*conditions, *present, *_times(scan, ranges, is_by_slot)])}"
            + (f" GROUP BY {groups}" if shape.aggregates else "")
            + (f" ORDER BY {groups} LIMIT {shape.lowest:d}" if shape.lowest else "")
        )
    sql = _on_each_shard(clickhouse, " UNION ALL ".join(parts))
    if not shape.highest:
        return sql
    total = f"sum(c{len(shape.columns)})"
    return (
        f"SELECT {groups}, {total}, has FROM ({sql}) GROUP BY {groups}, has "
        f"ORDER BY has DESC, {total} DESC, {groups} LIMIT {shape.highest + len(loaded.lines):d}"
    )


def _has_low_rank(table: str, scan: Scan, wanted: int, conditions: list[str]) -> str:
    """Ranks are hashes, so the count of samples says how low the lowest are, with room to spare."""
    (is_by_slot, ranges), *_ = _parts(scan, Shape([], ["sum(samples)"]))
    counted = " AND ".join([*conditions, *_times(scan, ranges, is_by_slot)])
    samples = f"(SELECT sum(samples) FROM {table} WHERE {counted})"
    # Where no line matches, the subquery can give no row, which is then read as 0.
    divisor = f"greatest(1, assumeNotNull({samples}))"
    return f"sample_rank <= intDiv({2**31 * (2 * wanted + 100)}, {divisor})"


def _count(moves: Moves, is_by_slot: bool) -> str:
    """Each account's first move is looked up, then its second, and so on.

    The nested CASE that the other engines get took over 30 s here, with 3,000 accounts.
    """
    time, passed = "slot_ms" if is_by_slot else "occurred_ms", []
    for n in range(max(map(len, moves.values()))):
        own = {account: times[n] for account, times in moves.items() if n < len(times)}
        at = f"transform(account, array{literal(list(own))}, {list(own.values())}, {2**62})"
        passed.append(f"({time} >= {at})")
    return f"({' + '.join(passed)})"


def _parts(scan: Scan, shape: Shape, *moves: Moves) -> list[tuple[bool, Sequence[Range] | None]]:
    """Whole slots can be read from a projection, and the ragged ends from the lines.

    A slot in which someone moved between teams is not whole.
    """
    sizes = [int(size) for each in shape.columns for size in _BUCKET.findall(each)]
    needs_times = any("occurred_ms" in _BUCKET.sub("", each) for each in shape.columns)
    if (
        not shape.aggregates
        or scan.basis != "occurred"
        or needs_times
        or any(size % SLOT_MS for size in sizes)
    ):
        return [(False, scan.ranges)]
    if scan.ranges is None:
        return [(not any(moves), None)]
    if len(pieces := cut_at(scan.ranges, *moves)) > len(scan.ranges) + _CUTS_MAX:
        return [(False, scan.ranges)]
    whole, ragged = list[Range](), list[Range]()
    for start_ms, end_ms in pieces:
        first_ms = min(end_ms, -(-start_ms // SLOT_MS) * SLOT_MS)
        last_ms = max(first_ms, end_ms - end_ms % SLOT_MS)
        whole += [(first_ms, last_ms)] * (first_ms < last_ms)
        ragged += [(a, b) for a, b in ((start_ms, first_ms), (last_ms, end_ms)) if a < b]
    found: list[tuple[bool, Sequence[Range] | None]] = [(True, whole), (False, ragged)]
    return [part for part in found if part[1]] or [(False, scan.ranges)]


def _times(scan: Scan, ranges: Sequence[Range] | None, is_by_slot: bool) -> list[str]:
    if ranges is None:
        return []
    # The table's key takes a few plain ranges, and not a search among many.
    keyed = ranges if len(ranges) <= 8 else [span_of(ranges)]
    slots = " OR ".join(within("slot_ms", [(a - a % SLOT_MS, b)]) for a, b in keyed)
    exact = within("slot_ms" if is_by_slot else f"{scan.basis}_ms", ranges)
    return (
        [exact, f"({slots})"]
        if scan.basis == "occurred"
        else [exact, within("booked_ms", [span_of(ranges)])]
    )


def _counts(loaded: Loaded) -> str:
    return (
        f"load_no <= {loaded.last_no:d} AND load_no NOT IN "
        f"({', '.join(map(str, [0, *loaded.void_nos]))})"
    )


def _on_each_shard(clickhouse: ClickHouse, sql: str) -> str:
    return (
        f"SELECT * FROM cluster('{clickhouse.cluster}', view({sql}))" if clickhouse.cluster else sql
    )


def _column(sql: str) -> str:
    if sql.startswith(TAG_PREFIX):
        return json_text_in_clickhouse("tags", sql.removeprefix(TAG_PREFIX))
    for name, expression in _WORKED_OUT.items():
        sql = sql.replace(expression, name)
    return sql


def _named(clickhouse: ClickHouse, name: str) -> str:
    return f"`{clickhouse.database}`.{name}"


def _on_cluster(clickhouse: ClickHouse) -> str:
    return f" ON CLUSTER '{clickhouse.cluster}'" if clickhouse.cluster else ""
