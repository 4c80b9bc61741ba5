"""Brings a database up to the schema of this version."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock
from sqlalchemy import inspect, text

from meterbook.core.errors import Conflict
from meterbook.storage.database import Database
from meterbook.storage.transaction import Transaction
from meterbook.storage.upgrade_progress import report_step, showing_progress

SCHEMA_VERSIONS = ("0001", "0002")

_WAITING = "Waiting for another process to finish upgrading the books"
_UPGRADE_LOCK = 27301
# Settings that an older server does not have are passed over.
_LIFT_LIMITS = """
    SELECT set_config(name, wanted, true) FROM pg_settings JOIN (VALUES
        ('statement_timeout', '0'), ('lock_timeout', '0'), ('transaction_timeout', '0'),
        ('idle_in_transaction_session_timeout', '0'),
        ('application_name', 'meterbook upgrade'),
        ('enable_seqscan', 'on'), ('enable_bitmapscan', 'on'),
        ('enable_hashjoin', 'on'), ('enable_mergejoin', 'on')
    ) AS lifted (name, wanted) USING (name)
"""


def migrate(db: Database) -> None:
    """Apply the missing migrations, all in one transaction. Refuse books newer than the code."""
    version, latest = _read_version(db), SCHEMA_VERSIONS[-1]
    if version is None:
        # A new database has no rows to convert, so there is no progress to show.
        _apply_migrations(db)
    elif version != latest:
        with upgrading(db):
            # Another process may have done the work while this one waited.
            if (version := _read_version(db)) != latest:
                report_step(f"Upgrading the books from schema {version} to {latest}")
                _apply_migrations(db)
                report_step(f"The books are at schema {latest}")


@contextmanager
def upgrading(db: Database) -> Iterator[None]:
    """Show the steps that the block reports, and let one process at a time run such a block.

    The others wait for as long as it takes. The lock is freed if its holder is killed.
    """
    with showing_progress(), _lock_file(db) if db.is_sqlite else _advisory_lock(db):
        yield


def lift_limits(db: Database, tx: Transaction) -> None:
    """Let this transaction take as long as it needs, and let its queries scan whole tables.

    It also takes another application name. A node ends any writer named `meterbook` that seems
    frozen, and an upgrade that computes between two statements would seem so.
    """
    if not db.is_sqlite:
        tx.connection.exec_driver_sql(_LIFT_LIMITS)


@contextmanager
def _lock_file(db: Database) -> Iterator[None]:
    with db.read() as tx:
        lock = FileLock(f"{tx.connection.engine.url.database}-upgrade")
    try:
        lock.acquire(blocking=False)
    except TimeoutError:
        report_step(_WAITING)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _advisory_lock(db: Database) -> Iterator[None]:
    # This transaction only holds the lock. The work is done on other connections.
    with db.read() as tx:
        lift_limits(db, tx)
        if not tx.value(text(f"SELECT pg_try_advisory_xact_lock({_UPGRADE_LOCK})")):
            report_step(_WAITING)
            tx.value(text(f"SELECT pg_advisory_xact_lock({_UPGRADE_LOCK})"))
        yield


def _apply_migrations(db: Database) -> None:
    # Alembic takes a noticeable time to load, and most starts do not need it.
    from alembic import command
    from alembic.config import Config

    with db.write_alone() as tx:
        lift_limits(db, tx)
        config = Config(attributes={"connection": tx.connection})
        folder = Path(__file__).with_name("migrations")
        config.set_main_option("script_location", str(folder).replace("%", "%%"))
        command.upgrade(config, SCHEMA_VERSIONS[-1])


def _read_version(db: Database) -> str | None:
    """The version of the stored schema, or None if the database is new."""
    with db.read() as tx:
        if not inspect(tx.connection).has_table("alembic_version"):
            return None
        version: str = tx.value(text("SELECT version_num FROM alembic_version"))
    if version not in SCHEMA_VERSIONS:
        raise Conflict(
            f"these books have schema {version}, and this program knows schemas only up to "
            f"{SCHEMA_VERSIONS[-1]}; upgrade Meterbook to open them"
        )
    return version
