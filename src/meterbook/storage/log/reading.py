"""Reads the log as rows, wherever its lines are: in ClickHouse, in segments or in the database."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from heapq import nsmallest
from itertools import chain
from typing import Any

from sqlalchemy import ColumnElement, Select, literal_column, select, text

from meterbook.core.dimensions import LABELS, TEAM
from meterbook.core.errors import Unavailable
from meterbook.core.tags import TAG_PREFIX, is_tag
from meterbook.storage.dialects.json_text import json_text_in_files
from meterbook.storage.execution_rows import HAS_LABELS
from meterbook.storage.hints import unplanned
from meterbook.storage.labels import (
    AllBut,
    column_of,
    crossings_in,
    matching,
    needs_tags,
    on_labels,
    with_tags,
)
from meterbook.storage.log.loads import usable
from meterbook.storage.log.scan import Scan, TableSlice, is_short, locate, span_of, within
from meterbook.storage.log.shape import MOVE_COUNT, Shape, places_of, total_of_column
from meterbook.storage.moves import Moves, count_as_sql, count_of_moves, with_teams
from meterbook.storage.row import SOURCE_OF
from meterbook.storage.schema import LINE_NUMBERS, LINE_TEXTS, book_rows, label_sets
from meterbook.storage.transaction import Row, Transaction

_EMPTY_VALUES = dict.fromkeys(LINE_NUMBERS, "0::BIGINT") | dict.fromkeys(LINE_TEXTS, "''")
# The log's columns as SQL over `book_rows`. Other tables of the join have the last two as well.
_IN_ROWS = {
    **{name: f"({column} * (measures >> {bit} & 1))" for name, (column, bit) in SOURCE_OF.items()},
    "occurred_ms": "request_ms",
    "label_no": "book_rows.label_no",
    "tag_no": "book_rows.tag_no",
}
_NAME = re.compile(r"'[^']*'|\w+")


def read_rows(tx: Transaction, scan: Scan, shape: Shape) -> Iterator[Any]:
    """With the column `team`, a group can come in several rows, as it can from several places."""
    if TEAM not in shape.columns:
        return chain.from_iterable(read_sources(tx, scan, shape))
    assert scan.teams is not None
    columns = ["account" if name == TEAM else name for name in shape.columns]
    counted = shape._replace(columns=columns + [MOVE_COUNT] * bool(scan.teams.earlier))
    rows = read_rows(tx, scan, counted)
    return with_teams(rows, scan.teams, shape.columns.index(TEAM), len(columns))


def read_sources(tx: Transaction, scan: Scan, shape: Shape) -> Iterator[Iterator[Any]]:
    """The rows of each place that has some of the lines."""
    loaded, scan = from_clickhouse(tx, scan, shape)
    yield loaded
    file_names, table_slices = locate(tx, scan)
    if file_names:
        from meterbook.storage.dialects import duck

        yield chain.from_iterable(duck.pages(*query_of_files(tx, file_names, scan, shape)))
    for table_slice in table_slices:
        yield tx.each(query_of_table(table_slice, scan, shape._replace(highest=None)))


def split_at_watermark(tx: Transaction, scan: Scan) -> tuple[Scan | None, Scan]:
    """The part of a scan that ClickHouse is to serve, and the rest."""
    last_seq = min(usable(tx).last_seq, scan.through_seq)
    older = scan._replace(through_seq=last_seq)
    if (
        last_seq <= scan.after_seq
        or scan.ranges == []
        or scan.org_ids == ()
        or (scan.after_seq and is_short(older))
    ):
        return None, scan
    return older, scan._replace(after_seq=last_seq)


def from_clickhouse(tx: Transaction, scan: Scan, shape: Shape) -> tuple[Iterator[Any], Scan]:
    """Its rows, and what is left to read elsewhere. If it fails, that is the whole scan."""
    older, rest = split_at_watermark(tx, scan)
    if older and tx.clickhouse:
        from meterbook.storage.dialects.clickhouse_log import read_lines

        with suppress(Unavailable):
            return iter(read_lines(tx.clickhouse, tx.loaded, older, shape)), rest
    return iter(()), scan


def query_of_table(table_slice: TableSlice, scan: Scan, shape: Shape) -> Select[*tuple[Any, ...]]:
    source = table_slice.source
    if scan.filters or any(name in ("org_id", *LABELS) for name in shape.columns):
        source = source.outerjoin(label_sets, HAS_LABELS)
    if needs_tags((*scan.filters, *shape.columns)):
        source = with_tags(source, book_rows)
    outputs = (
        count_of_moves(scan.teams.move_times(), "account", "request_ms")
        if scan.teams and each == MOVE_COUNT
        else _in_rows(each)
        for each in (*shape.columns, *shape.aggregates)
    )
    statement = select(*outputs).select_from(source)
    is_line = _in_rows("samples" if scan.only_samples else "measures") > 0
    statement = statement.where(*table_slice.conditions, unplanned(is_line))
    statement = statement.where(*matching(scan.filters))
    if shape.aggregates:
        statement = statement.group_by(text(places_of(shape)))
    if shape.lowest:
        statement = statement.order_by(text(places_of(shape))).limit(shape.lowest)
    return statement


def query_of_files(
    tx: Transaction, file_names: Sequence[str], scan: Scan, shape: Shape
) -> tuple[str, list[object]]:
    conditions = [f"event_seq > {scan.after_seq:d} AND event_seq <= {scan.through_seq:d}"]
    source, parameters = segments_as_table(tx, file_names)
    wanted = {
        _in_files(name) if is_tag(name) else label_sets.c[name].name: values
        for name, values in on_labels(scan.filters).items()
    }
    for name, values in (wanted | ({"org_id": scan.org_ids} if scan.org_ids else {})).items():
        if isinstance(values, AllBut):
            conditions.append(f"{name} NOT IN (SELECT unnest(?::VARCHAR[]))")
            parameters.append(list(values.excluded))
        else:
            conditions.append(f"{name} IN ({', '.join('?' * len(values)) or 'NULL'})")
            parameters += values
    if crossings := crossings_in(scan.filters):
        conditions.append(f"{_count_in_files(crossings)} % 2 = 0")
    if scan.only_samples:
        conditions.append("samples > 0")
    if scan.ranges is not None:
        # DuckDB can check the span against a file's statistics.
        conditions.append(within(f"{scan.basis}_ms", [span_of(scan.ranges)]))
        if len(scan.ranges) > 1:
            conditions.append(within(f"{scan.basis}_ms", scan.ranges))
    columns = (
        _count_in_files(scan.teams.move_times())
        if scan.teams and each == MOVE_COUNT
        else _in_files(each)
        for each in shape.columns
    )
    return (
        f"SELECT {', '.join((*columns, *shape.aggregates))} FROM {source}"
        f" WHERE {' AND '.join(conditions)}"
        + (f" GROUP BY {places_of(shape)}" if shape.aggregates else "")
        + (f" ORDER BY {places_of(shape)} LIMIT {shape.lowest:d}" if shape.lowest else "")
        + (
            f" ORDER BY {len(shape.columns) + 1} DESC, {places_of(shape)} LIMIT {shape.highest:d}"
            if shape.highest
            else ""
        ),
        parameters,
    )


def segments_as_table(tx: Transaction, file_names: Sequence[str]) -> tuple[str, list[object]]:
    """SQL for DuckDB, and its parameters. A column that a file lacks is empty in it."""
    from meterbook.storage.dialects import duck

    return duck.files_as_table([tx.archive.folder / name for name in file_names], _EMPTY_VALUES)


@lru_cache(maxsize=1_024)
def _in_rows(sql: str) -> ColumnElement[Any]:
    if is_tag(sql):
        return column_of(sql)
    return literal_column(_NAME.sub(lambda name: _IN_ROWS.get(name[0], name[0]), sql))


def _in_files(sql: str) -> str:
    name = sql.removeprefix(TAG_PREFIX)
    return sql if name == sql else json_text_in_files("tags", name)


def _count_in_files(moves: Moves) -> str:
    return count_as_sql(
        moves, "account", "occurred_ms", lambda id_: "'{}'".format(id_.replace("'", "''"))
    )


# So many more are asked for than are needed, since other sources add to their sums.
_MARGIN = 1_000


def leaders(tx: Transaction, scan: Scan, by: Sequence[str], figure: str, count: int) -> list[Row]:
    """Some groups, among which are the first `count` by `figure` descending, and then by value."""
    asked = count + _MARGIN
    while True:
        sums, cut = Counter[Row](), list[tuple[set[Row], int]]()
        for source in read_sources(
            tx, scan, Shape(by, [total_of_column("", figure)], highest=asked)
        ):
            own = {tuple(row[:-1]): row[-1] for row in source}
            sums.update(own)
            if len(own) == asked:
                cut.append((set(own), max(0, min(own.values()))))
        # A group that a source has left out has at most that source's lowest sum there.
        doubts = {group: sum(most for has, most in cut if group not in has) for group in sums}
        known = (group for group in sums if all(group in has for has, _ in cut))
        first = nsmallest(count, known, key=lambda group: (-sums[group], group))
        if not cut:
            return first
        if len(first) == count and (least := sums[first[-1]]) >= sum(most for _, most in cut):
            rivals = (g for g, doubt in doubts.items() if doubt and sums[g] + doubt >= least)
            unsure = (g for g in sums if sums[g] >= least and any(g not in has for has, _ in cut))
            return list({*first, *rivals, *unsure})
        asked *= 4
