"""The books' Parquet files. Those in S3 are read through copies in a local folder."""

import secrets
import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from meterbook.core.errors import Unavailable
from meterbook.core.system.disk import sync_folder
from meterbook.storage.files import StoredFile, checksum_of, is_intact
from meterbook.storage.places import Bucket

_READING_SECONDS_MAX = 0.2
_LISTING_SECONDS = 30
_PAUSE_SECONDS = 5
_NEW_SECONDS_MAX = 300
_UNUSED_SECONDS_MAX = 2 * 86_400


class Archive:
    def __init__(self, folder: Path, bucket: Bucket | None = None) -> None:
        self.folder, self._bucket = folder, bucket
        self._listed: dict[str, int] = {}
        self._listed_at = self._failed_at = self._trimmed_at = -float(_UNUSED_SECONDS_MAX)

    def __str__(self) -> str:
        return str(self._bucket or self.folder)

    def store(
        self, stem: str, sql: str, tables: Mapping[str, Mapping[str, Any]], level: int = 3
    ) -> StoredFile:
        """Write a query's result. Its name holds its checksum, so it replaces no other file."""
        from meterbook.storage.dialects import duck

        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        temporary = self.folder / f".writing-{secrets.token_hex(8)}"
        try:
            duck.write_query(temporary, sql, tables, level)
            checksum = checksum_of(temporary)
            stored = StoredFile(
                f"{stem}-{checksum[:12]}.parquet", checksum, temporary.stat().st_size
            )
            temporary.replace(self.folder / stored.file_name)
        finally:
            temporary.unlink(missing_ok=True)
        self.keep(stored)
        return stored

    def keep(self, file: StoredFile) -> None:
        """Make a file that has been put in the folder safe."""
        if self._bucket is None:
            sync_folder(self.folder, self.folder / file.file_name)
            return
        self._bucket.upload(self.folder / file.file_name, file.file_name)
        if not self.is_sound(file):
            raise Unavailable(f"{self} did not give back {file.file_name} as it was sent")

    def remove(self, name: str) -> None:
        (self.folder / name).unlink(missing_ok=True)
        if self._bucket:
            self._bucket.remove(name)

    def names(self) -> set[str]:
        """Of every file that is there, whether or not the books name it."""
        return {path.name for path in self.folder.glob("*")}.union(
            self._bucket.sizes() if self._bucket else ()
        )

    def fetch(self, name: str) -> Path:
        if self._bucket and not (self.folder / name).exists():
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._bucket.download(name, self.folder / name)
        return self.folder / name

    def drop_copies(self, but: Collection[str]) -> None:
        """Remove the local copies of files that the books no longer name."""
        for path in self.folder.glob("*.parquet") if self._bucket else ():
            with suppress(OSError):
                # A new file is here for a moment before it is named.
                if path.name not in but and time.time() - path.stat().st_mtime > _NEW_SECONDS_MAX:
                    path.unlink()

    def is_readable(self, file: StoredFile) -> bool:
        """Whether the folder has it whole, if need be after fetching it."""
        if is_intact(self.folder / file.file_name, file.sha256):
            return True
        if self._bucket and time.monotonic() - self._failed_at > _PAUSE_SECONDS:
            try:
                return self.is_sound(file)
            except Unavailable:
                self._failed_at = time.monotonic()
        return False

    def is_sound(self, file: StoredFile) -> bool:
        """Whether it is whole where it is kept. A local copy proves nothing."""
        path = self.folder / file.file_name
        if self._bucket:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._trim()
            if not self._bucket.download(file.file_name, path):
                return False
        return is_intact(path, file.sha256)

    def lost_among(self, files: Iterable[StoredFile]) -> list[StoredFile]:
        """Those that are missing or damaged, without taking long.

        A missing file is always noticed. Reading a large folder for damage takes several calls,
        and in S3 only sizes are compared.
        """
        if self._bucket is None:
            deadline = time.monotonic() + _READING_SECONDS_MAX
            return [
                f
                for f in files
                if not is_intact(self.folder / f.file_name, f.sha256, time.monotonic() < deadline)
            ]
        files = list(files)
        is_old = time.monotonic() - self._listed_at > _LISTING_SECONDS
        if files and (is_old or any(file.file_name not in self._listed for file in files)):
            self._listed, self._listed_at = {}, time.monotonic()
            if self._listed_at - self._failed_at > _PAUSE_SECONDS:
                try:
                    self._listed = self._bucket.sizes()
                except Unavailable:
                    self._failed_at = time.monotonic()
        return [file for file in files if self._listed.get(file.file_name) != file.size_bytes]

    def _trim(self) -> None:
        """Remove the local copies that have not been read lately."""
        if time.monotonic() - self._trimmed_at > 3_600:
            self._trimmed_at = time.monotonic()
            for path in self.folder.glob("*.parquet"):
                with suppress(OSError):
                    if time.time() - path.stat().st_atime > _UNUSED_SECONDS_MAX:
                        path.unlink()
