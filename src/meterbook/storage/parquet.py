"""Parquet files, for other packages. DuckDB is loaded only when one is read or written."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from decimal import Decimal
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from meterbook.core.errors import BadInput, Conflict
from meterbook.core.text import describe

_TYPES = {
    str: "VARCHAR",
    int: "BIGINT",
    bool: "BOOLEAN",
    datetime: "TIMESTAMPTZ",
    Decimal: "DECIMAL(38, 6)",
}


class TextFile(NamedTuple):
    columns: list[str]
    row_count: int
    rows: Iterator[Sequence[str | None]]


@contextmanager
def read_as_text(path: Path) -> Iterator[TextFile]:
    """Open a user's file. Every cell comes as text, whatever its type."""
    import duckdb

    from meterbook.storage.dialects import duck

    source, name = duck.PARQUET_FILES, [duck.literal_path(path)]
    try:
        with duck.connect() as connection:
            (total,) = connection.execute(f"SELECT count(*) FROM {source}", name).fetchall()[0]
            connection.execute(f"SELECT COLUMNS(*)::VARCHAR FROM {source}", name)
            pages = iter(lambda: connection.fetchmany(2_000), [])
            columns = [column[0] for column in connection.description]
            yield TextFile(columns, total, (row for page in pages for row in page))
    except duckdb.Error as error:
        raise BadInput(f"{path.name}: cannot be read as Parquet: {describe(error)}") from None


def write_rows(path: Path, columns: Mapping[str, type], rows: Iterable[Sequence[Any]]) -> None:
    from meterbook.storage.dialects import duck

    duck.write_rows(path, {name: _TYPES[kind] for name, kind in columns.items()}, rows)


def read_rows(path: Path) -> Iterator[Any]:
    """Of one of our own files."""
    from meterbook.storage.dialects import duck

    for page in duck.pages(f"FROM {duck.PARQUET_FILES}", [duck.literal_path(path)]):
        yield from page


def read_columns(path: Path, names: Sequence[str]) -> Iterator[Any]:
    """Of one of our own files. A column that it lacks is 0."""
    from meterbook.storage.dialects import duck

    source, parameters = duck.files_as_table([path], dict.fromkeys(names, "0"))
    for page in duck.pages(f"FROM {source}", parameters):
        yield from page


def check_holds(path: Path, rows: Iterable[Any]) -> None:
    """Nothing leaves the database until it has been read back from its file, row for row."""
    for kept, row in zip_longest(read_rows(path), rows):
        if row is None or kept != tuple(row):
            raise Conflict(f"{path.name} differs from the database; run: meterbook verify")
