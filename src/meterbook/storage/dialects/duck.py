"""DuckDB, embedded, for Parquet files. It never fetches an extension."""

import glob
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import duckdb
import msgspec

from meterbook.core.errors import Unavailable
from meterbook.core.text import describe

QUERY_SECONDS_MAX = 30.0
PARQUET_FILES = "read_parquet(?, hive_partitioning = false)"

_PARQUET = "FORMAT parquet, COMPRESSION zstd, ROW_GROUP_SIZE 32768"
# The second version of the format stores a rising number in a few bits.
_COMPACT = "PARQUET_VERSION v2, DICTIONARY_SIZE_LIMIT 2048, WRITE_BLOOM_FILTER false"
# A group of rows is held whole in memory until it is written, and lines are wide.
_QUICK = "FORMAT parquet, COMPRESSION snappy, WRITE_BLOOM_FILTER false, ROW_GROUP_SIZE 16384"
_CONFIG: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "memory_limit": "256MB",
    "threads": 2,
    "temp_directory": "",
    # A file that was replaced must be read afresh.
    "enable_external_file_cache": False,
}


@cache
def _instance() -> duckdb.DuckDBPyConnection:
    """The process has one instance, so that the memory limit covers all its queries together."""
    instance = duckdb.connect(config=_CONFIG)
    instance.execute("SET GLOBAL TimeZone = 'UTC'")
    return instance


def connect() -> duckdb.DuckDBPyConnection:
    connection = _instance().cursor()
    connection.execute("SET enable_progress_bar = false")
    return connection


def literal_path(path: Path) -> str:
    """Escape a path, because DuckDB reads a file's name as a pattern."""
    return glob.escape(str(path.absolute()))


def files_as_table(paths: Sequence[Path], defaults: Mapping[str, str]) -> tuple[str, list[object]]:
    """SQL for files that never change, and its parameters.

    `defaults` has, for each column, the SQL that stands in for it in a file that lacks it.
    """
    by_columns: dict[frozenset[str], list[str]] = {}
    for path in paths:
        by_columns.setdefault(_columns_of(path), []).append(literal_path(path))
    parts = [
        ", ".join(name if name in has else f"{sql} AS {name}" for name, sql in defaults.items())
        for has in by_columns
    ]
    union = " UNION ALL ".join(f"SELECT {columns} FROM {PARQUET_FILES}" for columns in parts)
    return f"({union})", list(by_columns.values())


@lru_cache(maxsize=100_000)
def _columns_of(path: Path) -> frozenset[str]:
    schema = pages("SELECT name FROM parquet_schema(?)", [literal_path(path)])
    return frozenset(name for page in schema for (name,) in page)


def pages(sql: str, parameters: Sequence[object], page_size: int = 5_000) -> Iterator[list[Any]]:
    with _reporting_failures(), connect() as connection:
        alarm = threading.Timer(QUERY_SECONDS_MAX, connection.interrupt)
        alarm.start()
        try:
            connection.execute(sql, parameters)
        finally:
            alarm.cancel()
        while page := connection.fetchmany(page_size):
            yield page


def arrays(sql: str, parameters: Sequence[object]) -> list[Any]:
    """A whole result, as a NumPy array for each column."""
    with _reporting_failures(), connect() as connection:
        return list(connection.execute(sql, parameters).fetchnumpy().values())


def write_query(path: Path, sql: str, tables: Mapping[str, Mapping[str, Any]], level: int) -> None:
    """Write as Parquet a query over some tables, each a NumPy array for each column."""
    # An instance of its own, with one thread, needs less memory and gives it back.
    with _reporting_failures(), duckdb.connect(config=_CONFIG | {"threads": 1}) as connection:
        connection.execute("SET enable_progress_bar = false")
        for name, columns in tables.items():
            connection.register(name, columns)
        options = f"{_PARQUET}, {_COMPACT}, COMPRESSION_LEVEL {level:d}"
        connection.execute(f"COPY ({sql}) TO ? ({options})", [str(path)])


def export(
    path: Path,
    sql: str,
    parameters: Sequence[object],
    tables: Mapping[str, Mapping[str, Any]],
    summary: str,
) -> list[Any]:
    """Write a query as Parquet, quickly, and return the rows of `summary` over that `file`."""
    with _reporting_failures(), connect() as connection:
        for name, columns in tables.items():
            connection.register(name, columns)
        target = str(path).replace("'", "''")
        connection.execute(f"COPY ({sql}) TO '{target}' ({_QUICK})", parameters)
        return connection.execute(
            f"WITH file AS (FROM {PARQUET_FILES}) {summary}", [literal_path(path)]
        ).fetchall()


def write_rows(path: Path, types: Mapping[str, str], rows: Iterable[Sequence[Any]]) -> None:
    """Write any number of rows as Parquet, by way of a file. `types` are DuckDB's, by column."""
    record, encoder = msgspec.defstruct("Record", list(types)), msgspec.json.Encoder()
    with tempfile.TemporaryDirectory(prefix=".writing-", dir=path.parent) as folder:
        lines, longest = Path(folder) / "rows.jsonl", 2**20
        with lines.open("wb") as file:
            for row in rows:
                longest = max(longest, file.write(encoder.encode(record(*row)) + b"\n"))
        source = (
            "read_json($source, format = 'newline_delimited', columns = $types,"
            f" hive_partitioning = false, maximum_object_size = {2 * longest})"
        )
        with _reporting_failures(), connect() as connection:
            connection.execute(
                f"COPY (FROM {source}) TO $target ({_PARQUET})",
                {"source": literal_path(lines), "types": dict(types), "target": str(path)},
            )


@contextmanager
def _reporting_failures() -> Iterator[None]:
    try:
        yield
    except (duckdb.InterruptException, duckdb.OutOfMemoryException):
        raise Unavailable("the query needs too much time or memory; ask for less") from None
    except duckdb.IOException as error:
        raise Unavailable(f"a Parquet file cannot be used: {describe(error)}") from None
