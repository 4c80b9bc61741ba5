"""Nothing leaves the database until it has been read back from its file, row for row."""

from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any

from meterbook.core.errors import Conflict


def check_holds(path: Path, order_by: str, rows: Iterator[Any]) -> None:
    from meterbook.storage.dialects import duck

    sql = f"FROM {duck.PARQUET_FILES} {order_by and f'ORDER BY {order_by}'}"
    pages = duck.pages(sql, [duck.literal_path(path)])
    for kept, row in zip_longest((each for page in pages for each in page), rows):
        if row is None or kept != tuple(row):
            raise Conflict(f"{path.name} differs from the database; run: meterbook verify")
