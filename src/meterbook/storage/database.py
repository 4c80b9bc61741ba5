"""Opens a database, and is the only place that begins a transaction."""

import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from prometheus_client import Histogram
from sqlalchemy import Table, exc

from meterbook.core.errors import BadInput, Unavailable
from meterbook.core.system.settings import Settings
from meterbook.core.text import describe
from meterbook.storage.archive import Archive
from meterbook.storage.dialects.base import Dialect
from meterbook.storage.dialects.clickhouse import ClickHouse
from meterbook.storage.dialects.sqlite import Sqlite
from meterbook.storage.places import Folder, place_at
from meterbook.storage.transaction import Transaction

_WAIT = Histogram("db_write_wait_seconds", "Time spent waiting to begin a write transaction")
_HOLD = Histogram("db_write_hold_seconds", "Time that a write transaction stayed open")
_FAILURES = (exc.OperationalError, exc.InterfaceError, exc.TimeoutError, OSError)


class Database:
    """SQLite for `sqlite:///PATH`, PostgreSQL for `postgresql://...`."""

    def __init__(self, url: str, archive: Archive, clickhouse: ClickHouse | None = None) -> None:
        self.read_seconds_max: float | None = None
        self.last_write_failed = False
        self.archive, self.clickhouse = archive, clickhouse
        self._writing = threading.local()
        self._dialect = _dialect_of(url)
        self._engine = self._dialect.engine
        self._failures: tuple[type[Exception], ...] = (*_FAILURES, *self._dialect.failures)
        self.has_one_writer = self._dialect.has_one_writer

    def close(self) -> None:
        self._engine.dispose()
        if self.clickhouse:
            self.clickhouse.close()

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        """Reads one snapshot."""
        with self._reporting_failures(), self._dialect.snapshot(self.read_seconds_max) as begun:
            yield self._dialect.transaction_type(begun, self.archive, self.clickhouse)

    def copy_as_sqlite(self, path: Path) -> bool:
        """Write one snapshot as a new file, holding up no writer. False if that takes a copy of
        each table, which is left to the caller."""
        with self._reporting_failures():
            return self._dialect.copy_as_sqlite(path)

    @contextmanager
    def write(self, background: bool = False, alone: bool = False) -> Iterator[Transaction]:
        """What it writes is durable when the block ends. Background work lets others go first."""
        if joined := getattr(self._writing, "joined", None):
            yield joined
            return
        if getattr(self._writing, "open", False):
            raise RuntimeError("write transactions do not nest")
        self._writing.open = True
        asked = time.perf_counter()
        try:
            with self._reporting_failures(), self._dialect.write(background, alone) as begun:
                granted = time.perf_counter()
                _WAIT.observe(granted - asked)
                yield self._dialect.transaction_type(begun, self.archive)
        except Unavailable:
            self.last_write_failed = True
            raise
        finally:
            self._writing.open = False
        self.last_write_failed = False
        _HOLD.observe(time.perf_counter() - granted)

    @contextmanager
    def write_as_one(self) -> Iterator[Transaction]:
        """Until the block ends, each write of this thread is a part of this one."""
        with self.write() as self._writing.joined:
            try:
                yield self._writing.joined
            finally:
                self._writing.joined = None

    def release_all_free_space(self) -> None:
        """Shrink SQLite's file. Writers wait, but it is far quicker than many small steps."""
        with self._reporting_failures():
            self._dialect.release_all_free_space()

    def overwrite_free_space(self, tables: Sequence[Table]) -> None:
        """Leave nothing on the disk of what has been deleted from these tables. Writers wait."""
        with self._reporting_failures():
            self._dialect.overwrite_free_space(tables)

    def write_alone(self) -> AbstractContextManager[Transaction]:
        """A write that waits for every other `write_alone`. It needs no table to exist."""
        return self.write(alone=True)

    @contextmanager
    def upgrade_lock(self, on_wait: Callable[[], None]) -> Iterator[None]:
        """Lets one process in at a time, across any number of transactions."""
        with self._reporting_failures(), self._dialect.upgrade_lock(on_wait):
            yield

    @contextmanager
    def _reporting_failures(self) -> Iterator[None]:
        try:
            yield
        except self._failures as error:
            raise Unavailable(f"storage failed: {describe(error)}") from error
        except (exc.DatabaseError, sqlite3.DatabaseError) as error:
            # SQLite reports a damaged file with the base class itself.
            if type(error) in (exc.DatabaseError, sqlite3.DatabaseError):
                raise Unavailable(f"storage failed: {describe(error)}") from error
            raise


def database_of(settings: Settings, url: str | None = None) -> Database:
    """`url` names a replica to use in place of the settings' own database."""
    place = place_at(settings.archive_dir or "segments", settings.folder)
    archive = (
        Archive(place.path)
        if isinstance(place, Folder)
        else Archive(settings.folder / "s3-copies", place)
    )
    clickhouse = settings.clickhouse and ClickHouse(
        settings.clickhouse, settings.clickhouse_cluster, settings.request_seconds_max
    )
    return Database(url or settings.database_url, archive, clickhouse or None)


def _dialect_of(url: str) -> Dialect:
    if url.startswith(("postgresql://", "postgres://")):
        # Its driver is slow to load, and most installations never need it.
        from meterbook.storage.dialects.postgres import Postgres

        return Postgres(url)
    if url.startswith("sqlite:///"):
        return Sqlite(Path(url.removeprefix("sqlite:///")).resolve())
    raise BadInput("database: must begin with postgresql:// or sqlite:///")
