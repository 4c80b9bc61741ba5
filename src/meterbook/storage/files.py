"""Parquet files that belong to the books. The database records each with its checksum."""

from collections.abc import Iterable, Sequence
from hashlib import file_digest
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import Column, Integer

# Each file's size and times when it was last read, and its checksum then.
_checked: dict[Path, tuple[object, str]] = {}


class StoredFile(NamedTuple):
    file_name: str
    sha256: str
    size_bytes: int


def as_arrays(columns: Sequence[Column[Any]], pages: Iterable[Sequence[Any]]) -> dict[str, Any]:
    """Pages of rows as a table for `Archive.store`."""
    import numpy as np

    kinds = [np.int64 if isinstance(column.type, Integer) else object for column in columns]
    parts: dict[str, list[Any]] = {column.name: [] for column in columns}
    for page in pages:
        for own, values, kind in zip(parts.values(), zip(*page, strict=True), kinds, strict=True):
            own.append(np.fromiter(values, kind, len(page)))
    # Each column's parts are freed as soon as they are joined.
    return {column.name: np.concatenate(parts.pop(column.name)) for column in columns}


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
