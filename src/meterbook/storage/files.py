"""Parquet files that belong to the books. The database records each with its checksum."""

import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from hashlib import file_digest
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import Column, Integer, select

from meterbook.core.system.syncing import sync_folder
from meterbook.storage.schema import raw_archives, segments
from meterbook.storage.transaction import Transaction

_READING_SECONDS_MAX = 0.2
# Each file's size and times when it was last read, and its checksum then.
_checked: dict[Path, tuple[object, str]] = {}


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
    """Write a Parquet file and sync it.

    Its name holds its checksum, so no writer can replace another's file.
    """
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


def is_intact(path: Path, sha256: str, may_read: bool = True) -> bool:
    """The file is read only if it has changed since it was last checked.

    If it would have to be read and may not be, it is given the benefit of the doubt.
    """
    try:
        status = path.stat()
        version = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        checked_version, checksum = _checked.get(path, (None, ""))
        if checked_version != version:
            if not may_read:
                return True
            _checked[path] = _, checksum = version, checksum_of(path)
        return checksum == sha256
    except OSError:
        return False


def only_copies(tx: Transaction) -> list[StoredFile]:
    """The files whose rows have left the database."""
    of_log, of_events = (
        select(*(t.c[n] for n in StoredFile._fields)) for t in (segments, raw_archives)
    )
    found = tx.rows(of_log.where(segments.c.state != "sealed").union_all(of_events))
    return [StoredFile(*row) for row in found]


def count_lost(folder: Path, files: Iterable[StoredFile]) -> int:
    """Count those that are missing or damaged, without taking long.

    A missing file is always noticed. Reading a large archive for damage takes several calls.
    """
    deadline = time.monotonic() + _READING_SECONDS_MAX
    return sum(
        not is_intact(folder / file.file_name, file.sha256, time.monotonic() < deadline)
        for file in files
    )
