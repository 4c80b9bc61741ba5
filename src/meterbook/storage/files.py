"""Parquet files that belong to the books. The database records each with its checksum."""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from hashlib import file_digest
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import Column, Integer

from meterbook.core.system.syncing import sync_folder


class StoredFile(NamedTuple):
    file_name: str
    sha256: str
    size_bytes: int


def as_arrays(columns: Sequence[Column[Any]], pages: Iterable[Sequence[Any]]) -> dict[str, Any]:
    """Pages of rows as a table for `store_file`."""
    import numpy as np

    kinds = [np.int64 if isinstance(column.type, Integer) else object for column in columns]
    parts = [list(map(np.array, zip(*page, strict=True), kinds)) for page in pages]
    names = (column.name for column in columns)
    return dict(zip(names, map(np.concatenate, zip(*parts, strict=True)), strict=True))


def store_file(
    folder: Path, stem: str, sql: str, tables: Mapping[str, Mapping[str, Any]], level: int = 3
) -> StoredFile:
    """On disk when this returns. Its name holds its checksum, so no writer replaces another's."""
    from meterbook.storage.dialects import duck

    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    temporary = folder / f".writing-{secrets.token_hex(8)}"
    try:
        duck.write_query(temporary, sql, tables, level)
        checksum = checksum_of(temporary)
        stored = StoredFile(f"{stem}-{checksum[:12]}.parquet", checksum, temporary.stat().st_size)
        temporary.replace(folder / stored.file_name)
    finally:
        temporary.unlink(missing_ok=True)
    sync_folder(folder, folder / stored.file_name)
    return stored


def checksum_of(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()


def is_intact(path: Path, sha256: str) -> bool:
    """The file is read again only if it has changed since it was last checked."""
    try:
        status = path.stat()
        return _checksum(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns) == sha256
    except OSError:
        return False


@lru_cache(maxsize=100_000)
def _checksum(path: Path, *_: int) -> str:
    return checksum_of(path)
