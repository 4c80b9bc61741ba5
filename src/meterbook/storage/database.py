"""Opens a database, and is the only place that begins a transaction."""

import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from prometheus_client import Histogram
from sqlalchemy import exc

from meterbook.core.errors import BadInput, Unavailable
from meterbook.core.text import describe
from meterbook.storage.dialects import sqlite
from meterbook.storage.transaction import Transaction

_WAIT = Histogram("db_write_wait_seconds", "Time spent waiting to begin a write transaction")
_HOLD = Histogram("db_write_hold_seconds", "Time that a write transaction stayed open")
_FAILURES = (
    exc.OperationalError,
    exc.InterfaceError,
    exc.TimeoutError,
    sqlite3.OperationalError,
    OSError,
)


class Database:
    """SQLite for `sqlite:///PATH`, PostgreSQL for `postgresql://...`."""

    def __init__(self, url: str, segment_folder: Path) -> None:
        self.read_seconds_max: float | None = None
        self.last_write_failed = False
        self.segment_folder = segment_folder
        self._writing = threading.local()
        self._write_lock: Callable[[bool], AbstractContextManager[None]]
        self._failures: tuple[type[Exception], ...] = _FAILURES
        self._transaction: type[Transaction]
        if url.startswith(("postgresql://", "postgres://")):
            from meterbook.storage.dialects import postgres

            self._engine = postgres.open_engine(url)
            self._transaction = postgres.PostgresTransaction
            self._failures += postgres.DRIVER_FAILURES
            self._snapshot = postgres.snapshot
            self._write_lock = lambda _: postgres.taking_over(self._engine)
        elif url.startswith("sqlite:///"):
            path = Path(url.removeprefix("sqlite:///")).resolve()
            self._engine = sqlite.open_engine(path)
            self._transaction = sqlite.SqliteTransaction
            self._snapshot = sqlite.snapshot
            self._write_lock = sqlite.WriteLock(path).held
        else:
            raise BadInput("database: must begin with postgresql:// or sqlite:///")

    @property
    def is_sqlite(self) -> bool:
        return self._transaction is sqlite.SqliteTransaction

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        """One snapshot."""
        with (
            self._reporting_failures(),
            self._engine.connect() as connection,
            self._snapshot(connection, self.read_seconds_max),
        ):
            yield self._transaction(connection, self.segment_folder)

    def copy_into(self, path: Path) -> None:
        """Write one snapshot of a SQLite database as a new file, holding up no writer."""
        with self._reporting_failures(), self._engine.connect() as connection:
            connection.exec_driver_sql("VACUUM INTO ?", (str(path),))

    @contextmanager
    def write(self, background: bool = False) -> Iterator[Transaction]:
        """Durable when the block ends. Background work lets others go first."""
        if getattr(self._writing, "open", False):
            raise RuntimeError("write transactions do not nest")
        self._writing.open = True
        asked = time.perf_counter()
        try:
            with (
                self._reporting_failures(),
                self._write_lock(background),
                self._engine.begin() as begun,
            ):
                if self.is_sqlite:
                    begun.exec_driver_sql("BEGIN IMMEDIATE")
                granted = time.perf_counter()
                _WAIT.observe(granted - asked)
                yield self._transaction(begun, self.segment_folder)
        except Unavailable:
            self.last_write_failed = True
            raise
        finally:
            self._writing.open = False
        self.last_write_failed = False
        _HOLD.observe(time.perf_counter() - granted)

    @contextmanager
    def write_alone(self) -> Iterator[Transaction]:
        """A write transaction that no other of its kind runs beside, on a database of any age."""
        if self.is_sqlite:
            with (
                self._reporting_failures(),
                self._write_lock(False),
                self._engine.connect() as outside,
            ):
                # Only a file that is still empty can be made able to shrink.
                outside.exec_driver_sql("PRAGMA auto_vacuum = INCREMENTAL")
                outside.exec_driver_sql("PRAGMA journal_mode = WAL")
        with self.write() as tx:
            if not self.is_sqlite:
                tx.connection.exec_driver_sql("SET LOCAL lock_timeout = 0")
                tx.connection.exec_driver_sql("SELECT pg_advisory_xact_lock(27300)")
            yield tx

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
