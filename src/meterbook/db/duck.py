"""DuckDB, embedded, for Parquet files. It never fetches an extension."""

import glob
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import duckdb
import msgspec

from meterbook.errors import Unavailable
from meterbook.text import describe

QUERY_SECONDS_MAX = 30.0
PARQUET_FILES = "read_parquet(?, hive_partitioning = false)"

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
    """One for the process, so that the memory limit holds across all queries."""
    return duckdb.connect(config=_CONFIG)


def connect() -> duckdb.DuckDBPyConnection:
    connection = _instance().cursor()
    connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    return connection


def literal_path(path: Path) -> str:
    """DuckDB reads a file's name as a pattern."""
    return glob.escape(str(path.absolute()))


def pages(sql: str, parameters: Sequence[object], page_size: int = 5_000) -> Iterator[list[Any]]:
    with _connected() as connection:
        alarm = threading.Timer(QUERY_SECONDS_MAX, connection.interrupt)
        alarm.start()
        try:
            connection.execute(sql, parameters)
        finally:
            alarm.cancel()
        while page := connection.fetchmany(page_size):
            yield page


def write_parquet(
    path: Path, types: Mapping[str, str], rows: Iterable[Sequence[Any]], order_by: str = ""
) -> None:
    """`types` are DuckDB's, by column. Rows go through a file, which it reads far faster."""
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
        with _connected() as connection:
            connection.execute(
                f"COPY (FROM {source} {order_by and f'ORDER BY {order_by}'}) TO $target"
                " (FORMAT parquet, COMPRESSION zstd, ROW_GROUP_SIZE 32768)",
                {"source": literal_path(lines), "types": dict(types), "target": str(path)},
            )


@contextmanager
def _connected() -> Iterator[duckdb.DuckDBPyConnection]:
    try:
        with connect() as connection:
            yield connection
    except (duckdb.InterruptException, duckdb.OutOfMemoryException):
        raise Unavailable("the query needs too much time or memory; ask for less") from None
    except duckdb.IOException as error:
        raise Unavailable(f"a Parquet file cannot be used: {describe(error)}") from None
