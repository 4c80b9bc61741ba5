"""SQLite: one writer at a time across all processes, and a sync at every commit."""

import sqlite3
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout
from sqlalchemy import (
    URL,
    ColumnElement,
    Connection,
    Integer,
    Subquery,
    Table,
    create_engine,
    event,
    func,
    literal_column,
    select,
    text,
)

from meterbook.core.errors import BadInput, Unavailable
from meterbook.storage.dialects.base import Dialect
from meterbook.storage.transaction import Columns, Row, Transaction

_WAIT_SECONDS_MAX = 10.0
_POLL_SECONDS = 0.001
_PATIENCE_SECONDS = 0.1
_STEPS_BETWEEN_CHECKS = 200_000
_PAGES_PER_RELEASE = 2_000
_INCREMENTAL = 2
_TRUNCATIONS_MAX = 10
# Whoever takes the WAL past its limit copies it into the database. Background work has the higher
# limit, so that under load the collector does this while the projector decides its next page.
_WAL_PAGES, _WAL_PAGES_IN_BACKGROUND = 8_000, 16_000
_PRAGMAS = (
    "synchronous = FULL",
    # Without this, INSERT OR REPLACE deletes ledger entries past the triggers that forbid it.
    "recursive_triggers = ON",
    "temp_store = MEMORY",
    # Some builds fill each freed page with zeros, which would make an upgrade write all of them.
    "secure_delete = FAST",
    # The cache is small, because each connection has its own and empties it at another's commit.
    "cache_size = -3000",
    "journal_size_limit = 67108864",
)


class Sqlite(Dialect):
    has_one_writer = True
    failures = (sqlite3.OperationalError,)

    def __init__(self, path: Path) -> None:
        if sqlite3.sqlite_version_info < (3, 38):  # which brought `->>`
            raise BadInput(
                f"this Python has SQLite {sqlite3.sqlite_version}, and 3.38 or later is needed; "
                "use a Python that brings its own, as `uv python install` does"
            )
        self._lock = WriteLock(path)
        self.transaction_type = SqliteTransaction
        self.engine = create_engine(
            URL.create("sqlite", database=str(path)),
            connect_args={"isolation_level": None, "timeout": 5, "check_same_thread": False},
            pool_size=8,
            max_overflow=32,
            pool_use_lifo=True,
            hide_parameters=True,
        )
        event.listen(self.engine, "connect", _configure)

    @contextmanager
    def snapshot(self, seconds_max: float | None) -> Iterator[Connection]:
        with self.engine.connect() as connection:
            driver: Any = connection.connection.driver_connection
            connection.exec_driver_sql("BEGIN")
            if seconds_max is None:
                yield connection
                return
            deadline = time.monotonic() + seconds_max
            driver.set_progress_handler(lambda: time.monotonic() > deadline, _STEPS_BETWEEN_CHECKS)
            try:
                yield connection
            finally:
                driver.set_progress_handler(None, 0)

    @contextmanager
    def write(self, background: bool, alone: bool) -> Iterator[Connection]:
        with self._lock.held(background), self.engine.begin() as connection:
            if alone:
                # A file's first write comes this way. Only an empty file can be set to shrink.
                connection.exec_driver_sql("PRAGMA auto_vacuum = INCREMENTAL")
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            pages = _WAL_PAGES_IN_BACKGROUND if background else _WAL_PAGES
            connection.exec_driver_sql(f"PRAGMA wal_autocheckpoint = {pages}")
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    @contextmanager
    def upgrade_lock(self, on_wait: Callable[[], None]) -> Iterator[None]:
        lock = FileLock(f"{self.engine.url.database}-upgrade")
        try:
            held = lock.acquire(blocking=False)
        except Timeout:
            on_wait()
            held = lock.acquire()
        with held:
            yield

    def overwrite_free_space(self, tables: Sequence[Table]) -> None:
        """Only a VACUUM does: splitting a page leaves old copies of rows in the gaps of others."""
        with self.engine.connect() as connection:
            run = connection.exec_driver_sql
            try:
                with self._lock.held(background=False):
                    run("PRAGMA temp_store = FILE")
                    run("VACUUM")
            finally:
                run("PRAGMA temp_store = MEMORY")
            # The WAL still has the old pages. It can be emptied once no reader is older than it.
            for _ in range(_TRUNCATIONS_MAX):
                with self._lock.held(background=False):
                    if not run("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]:
                        return
                time.sleep(1)
        raise Unavailable("a long read keeps the old pages in use; run it again")

    def release_all_free_space(self) -> None:
        """In one write. In steps, SQLite searches all the free pages for each one that it frees."""
        with self._lock.held(background=False), self.engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA auto_vacuum = FULL")
            connection.exec_driver_sql("PRAGMA auto_vacuum = INCREMENTAL")

    def copy_as_sqlite(self, path: Path) -> bool:
        with self.engine.connect() as connection:
            connection.exec_driver_sql("VACUUM INTO ?", (str(path),))
        return True


def _configure(connection: sqlite3.Connection, _: object) -> None:
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


class WriteLock:
    """Held until COMMIT has returned, so that no two connections write or checkpoint at once.

    Before SQLite 3.51.3 that is reported to risk corruption. A writer holds the turnstile while
    it waits, so whoever has just written cannot get straight back in. Background work stays out
    of the turnstile while ingest keeps the lock busy, but only for a tenth of a second.
    """

    def __init__(self, path: Path) -> None:
        self._threads = threading.Lock()
        self._turnstile = FileLock(f"{path}-turnstile", poll_interval=_POLL_SECONDS)
        self._writer = FileLock(f"{path}-writer", poll_interval=_POLL_SECONDS)

    @contextmanager
    def held(self, background: bool) -> Iterator[None]:
        with ExitStack() as locks:
            if not self._threads.acquire(timeout=_WAIT_SECONDS_MAX):
                raise Unavailable("the database is busy")
            locks.callback(self._threads.release)
            taken = background and self._take_when_idle()
            if not taken and not self._take(_WAIT_SECONDS_MAX):
                raise Unavailable("the database is busy")
            locks.callback(self._writer.release)
            yield

    def _take_when_idle(self) -> bool:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            if self._take(0):
                return True
            time.sleep(_POLL_SECONDS)
        return False

    def _take(self, timeout_seconds: float) -> bool:
        try:
            with self._turnstile.acquire(timeout_seconds):
                self._writer.acquire(timeout_seconds)
        except Timeout:
            return False
        return True


class SqliteTransaction(Transaction):
    def one_of(self, column: ColumnElement[Any], values: Iterable[Any]) -> ColumnElement[bool]:
        each = func.json_each(msgspec.json.encode(list(values)).decode()).table_valued("value")
        return column.in_(select(each.c.value.cast(column.type)))

    def table_of(self, like: Columns, rows: Collection[Row]) -> Subquery:
        if len(like) == 2 and all(isinstance(column.type, Integer) for column in like):
            # As an object's names and values, no row has to be parsed again for each column.
            pairs = ",".join([f'"{first:d}":{second:d}' for first, second in rows])
            each = func.json_each(f"{{{pairs}}}").table_valued("key", "value")
            named = (c.cast(Integer).label(f"c{n}") for n, c in enumerate(each.c))
            return select(*named).select_from(each).subquery()
        each = func.json_each(msgspec.json.encode(list(rows)).decode()).table_valued("value")
        # Without the cast, SQLite would not look an integer up in an index.
        columns = [
            func.json_extract(each.c.value, literal_column(f"'$[{n}]'")).cast(c.type).label(f"c{n}")
            for n, c in enumerate(like)
        ]
        return select(*columns).select_from(each).subquery()

    def next_ids(self, table: Table, count: int) -> Sequence[int]:
        stored = text("SELECT seq FROM sqlite_sequence WHERE name = :name")
        last: int = self.value(stored.bindparams(name=table.name)) or 0
        return range(last + 1, last + 1 + count)

    def keep_writers_out(self, tables: Sequence[Table]) -> None:
        """There is only ever one writer."""

    def lift_limits(self) -> None:
        """A write has none."""

    def note_bulk_load(self, table: Table, last_id: int | None) -> None:
        if last_id:
            run = self.connection.exec_driver_sql
            run("DELETE FROM sqlite_sequence WHERE name = ?", (table.name,))
            run("INSERT INTO sqlite_sequence VALUES (?, ?)", (table.name, last_id))

    def release_free_space(self) -> bool:
        driver: Any = self.connection.connection.driver_connection
        # A file that another tool made or vacuumed may be unable to shrink.
        if driver.execute("PRAGMA auto_vacuum").fetchone() != (_INCREMENTAL,):
            return False
        (free,) = driver.execute("PRAGMA freelist_count").fetchone()
        # One page at a time, because the drivers of Python 3.11 and 3.12 step this differently.
        for _ in range(min(free, _PAGES_PER_RELEASE)):
            driver.execute("PRAGMA incremental_vacuum(1)").close()
        return bool(free > _PAGES_PER_RELEASE)

    def _write(
        self, table: Table, rows: Sequence[Row], on_conflict: str, key: Sequence[str] = ()
    ) -> int:
        names = table.columns.keys()
        driver: Any = self.connection.connection.driver_connection
        row, written, changed = f"({', '.join('?' * len(names))})", 0, 0
        # Many rows in one statement halve the time. We use only a few sizes, so that they stay
        # prepared.
        for size in (64, 8, 1):
            firsts = range(written, len(rows) - size + 1, size)
            # A failure undoes the transaction, so a statement need not be able to undo itself.
            sql = f"INSERT OR FAIL INTO {table.name} ({', '.join(names)}) VALUES "
            if firsts:
                values = (list(chain.from_iterable(rows[n : n + size])) for n in firsts)
                sql += f"{', '.join([row] * size)} {on_conflict}"
                changed += driver.executemany(sql, values).rowcount
            written += size * len(firsts)
        return changed
