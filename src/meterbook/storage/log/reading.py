"""Reads the log as rows, whether its lines are in the database or in sealed Parquet segments.

What to read of each line is given as SQL that SQLite, PostgreSQL and DuckDB all understand. It is
made from the schema's names and from integers, never from a caller's text.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Integer, Select, literal_column, select, text

from meterbook.core.dimensions import LABELS
from meterbook.core.measures import LAST_USED
from meterbook.core.tags import TAG_PREFIX, is_tag
from meterbook.storage.dialects.json_text import json_text_in_files
from meterbook.storage.hints import unindexed, unplanned
from meterbook.storage.labels import AllBut, column_of, matching, needs_tags, with_tags
from meterbook.storage.log.scan import Scan, TableSlice, locate, span_of, within
from meterbook.storage.schema import SEGMENT_COLUMNS, label_sets, log
from meterbook.storage.transaction import Transaction

_DERIVED = {LAST_USED: "CASE WHEN requests > 0 OR executions > 0 THEN occurred_ms ELSE 0 END"}
_EMPTY_VALUES = {
    column.name: "0::BIGINT" if isinstance(column.type, Integer) else "''"
    for column in SEGMENT_COLUMNS
}


class Shape(NamedTuple):
    """What to read of each line.

    The database and the files each give their own groups, or their own `lowest` rows, and the
    caller merges them.
    """

    columns: Sequence[str]
    aggregates: Sequence[str] = ()
    lowest: int | None = None
    # Only so many groups, those with the highest first aggregate. The database gives all its own.
    highest: int | None = None


def expression_of(name: str) -> str:
    return _DERIVED.get(name, name)


def total_of_column(name: str, of: str | None = None) -> str:
    # PostgreSQL's sums are decimals.
    return f"CAST({'max' if name == LAST_USED else 'sum'}({of or name}) AS bigint)"


def read_rows(tx: Transaction, scan: Scan, shape: Shape) -> Iterator[Any]:
    return chain.from_iterable(read_sources(tx, scan, shape))


def read_sources(tx: Transaction, scan: Scan, shape: Shape) -> Iterator[Iterator[Any]]:
    """The rows of each place that has some of the lines."""
    file_names, table_slices = locate(tx, scan)
    if file_names:
        from meterbook.storage.dialects import duck

        yield chain.from_iterable(duck.pages(*query_of_files(tx, file_names, scan, shape)))
    for table_slice in table_slices:
        yield tx.each(query_of_table(table_slice, scan, shape._replace(highest=None)))


def query_of_table(table_slice: TableSlice, scan: Scan, shape: Shape) -> Select[*tuple[Any, ...]]:
    source = table_slice.source
    if scan.filters or any(name in ("org_id", *LABELS) for name in shape.columns):
        source = source.outerjoin(label_sets, label_sets.c.label_no == unindexed(log.c.label_no))
    if needs_tags((*scan.filters, *shape.columns)):
        source = with_tags(source, log)
    statement = select(*outputs((*shape.columns, *shape.aggregates))).select_from(source)
    statement = statement.where(*table_slice.conditions, *matching(scan.filters))
    if scan.only_samples:
        statement = statement.where(unplanned(log.c.samples > 0))
    if shape.aggregates:
        statement = statement.group_by(text(_places(shape)))
    if shape.lowest:
        statement = statement.order_by(text(_places(shape))).limit(shape.lowest)
    return statement


def query_of_files(
    tx: Transaction, file_names: Sequence[str], scan: Scan, shape: Shape
) -> tuple[str, list[object]]:
    conditions = [f"event_seq > {scan.after_seq:d} AND event_seq <= {scan.through_seq:d}"]
    source, parameters = segments_as_table(tx, file_names)
    wanted = {
        _in_files(name) if is_tag(name) else label_sets.c[name].name: values
        for name, values in scan.filters.items()
    }
    for name, values in (wanted | ({"org_id": scan.org_ids} if scan.org_ids else {})).items():
        if isinstance(values, AllBut):
            conditions.append(f"{name} NOT IN (SELECT unnest(?::VARCHAR[]))")
            parameters.append(list(values.excluded))
        else:
            conditions.append(f"{name} IN ({', '.join('?' * len(values)) or 'NULL'})")
            parameters += values
    if scan.only_samples:
        conditions.append("samples > 0")
    if scan.ranges is not None:
        # DuckDB can check the span against a file's statistics.
        conditions.append(within(f"{scan.basis}_ms", [span_of(scan.ranges)]))
        if len(scan.ranges) > 1:
            conditions.append(within(f"{scan.basis}_ms", scan.ranges))
    return (
        f"SELECT {', '.join((*map(_in_files, shape.columns), *shape.aggregates))} FROM {source}"
        f" WHERE {' AND '.join(conditions)}"
        + (f" GROUP BY {_places(shape)}" if shape.aggregates else "")
        + (f" ORDER BY {_places(shape)} LIMIT {shape.lowest:d}" if shape.lowest else "")
        + (
            f" ORDER BY {len(shape.columns) + 1} DESC, {_places(shape)} LIMIT {shape.highest:d}"
            if shape.highest
            else ""
        ),
        parameters,
    )


def segments_as_table(tx: Transaction, file_names: Sequence[str]) -> tuple[str, list[object]]:
    """SQL for DuckDB, and its parameters. A column that is newer than a file is empty in it."""
    from meterbook.storage.dialects import duck

    return duck.files_as_table([tx.segment_folder / name for name in file_names], _EMPTY_VALUES)


@lru_cache(maxsize=256)
def outputs(expressions: tuple[str, ...]) -> list[ColumnElement[Any]]:
    # Two tables of the join have each of these, so they must be qualified.
    shared = {"label_no": log.c.label_no, "tag_no": log.c.tag_no}
    return [
        column_of(sql) if is_tag(sql) else shared.get(sql, literal_column(sql))
        for sql in expressions
    ]


def _in_files(sql: str) -> str:
    name = sql.removeprefix(TAG_PREFIX)
    return sql if name == sql else json_text_in_files("tags", name)


def _places(shape: Shape) -> str:
    return ", ".join(str(n + 1) for n in range(len(shape.columns)))
