"""DuckDB, embedded, for Parquet files. It never fetches an extension."""

import glob
from pathlib import Path

import duckdb

_CONFIG = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "memory_limit": "256MB",
    "threads": 2,
    "temp_directory": "",
}


def connect() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config={**_CONFIG})  # type: ignore[dict-item]
    connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    return connection


def literal_path(path: Path) -> str:
    """DuckDB reads a file's name as a pattern."""
    return glob.escape(str(path.absolute()))
