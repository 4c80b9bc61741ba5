"""Brings a database up to the schema of this version."""

from pathlib import Path

from sqlalchemy import inspect, text

from meterbook.core.errors import Conflict
from meterbook.storage.database import Database
from meterbook.storage.transaction import Transaction

SCHEMA_VERSIONS = ("0001", "0002")


def migrate(db: Database) -> None:
    """Apply the missing migrations in one transaction. Refuse a database newer than the code."""
    with db.read() as tx:
        if _is_current(tx):
            return
    # Alembic takes a noticeable time to load, and most starts do not need it.
    from alembic import command
    from alembic.config import Config

    with db.write_alone() as tx:
        if not _is_current(tx):
            config = Config(attributes={"connection": tx.connection})
            folder = Path(__file__).with_name("migrations")
            config.set_main_option("script_location", str(folder).replace("%", "%%"))
            command.upgrade(config, SCHEMA_VERSIONS[-1])


def _is_current(tx: Transaction) -> bool:
    if not inspect(tx.connection).has_table("alembic_version"):
        return False
    version: str = tx.value(text("SELECT version_num FROM alembic_version"))
    if version not in SCHEMA_VERSIONS:
        raise Conflict(
            f"the database has schema {version}, newer than this program's "
            f"{SCHEMA_VERSIONS[-1]}; upgrade Meterbook"
        )
    return version == SCHEMA_VERSIONS[-1]
