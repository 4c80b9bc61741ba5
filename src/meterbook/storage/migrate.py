"""Brings a database up to the schema of this version."""

from collections.abc import Callable
from pathlib import Path

from sqlalchemy import inspect, text

from meterbook.core.errors import Conflict
from meterbook.storage.database import Database
from meterbook.storage.transaction import Transaction
from meterbook.storage.upgrade_progress import report_step, showing_progress

SCHEMA_VERSIONS = ("0001", "0002", "0003")

# Runs after the migrations, in their transaction. It is given the version that the books had.
Convert = Callable[[Transaction, str], None]

_WAITING = "Waiting for another process to finish upgrading the books"


def migrate(db: Database, convert: Convert | None = None) -> bool:
    """Apply the missing migrations, all in one transaction. Refuse books newer than the code.

    Return whether this call upgraded older books.
    """
    version, latest = _read_version(db), SCHEMA_VERSIONS[-1]
    if version is None:
        # A new database has no rows to convert, so there is no progress to show.
        with db.write_alone() as tx:
            _apply_migrations(tx)
    elif version != latest:
        with showing_progress(), db.upgrade_lock(on_wait=lambda: report_step(_WAITING)):
            # Another process may have done the work while this one waited.
            if (version := _read_version(db)) != latest:
                report_step(f"Upgrading the books from schema {version} to {latest}")
                with db.write_alone() as tx:
                    _apply_migrations(tx)
                    if convert and version:
                        convert(tx, version)
                report_step(f"The books are at schema {latest}")
                return True
    return False


def _apply_migrations(tx: Transaction) -> None:
    # Alembic takes a noticeable time to load, and most starts do not need it.
    from alembic import command
    from alembic.config import Config

    tx.lift_limits()
    config = Config(attributes={"connection": tx.connection, "transaction": tx})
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
