from contextlib import closing

import pytest
from sqlalchemy import text

from meterbook.core.errors import Conflict
from meterbook.core.events.usage import Usage
from meterbook.storage import schema
from meterbook.storage.database import Database
from meterbook.storage.ledger import Entry
from meterbook.storage.migrate import migrate

DESCRIPTIONS = {
    "sqlite": ["SELECT tbl_name, sql FROM sqlite_master WHERE type <> 'trigger'"],
    "postgresql": [
        "SELECT table_name, column_name, ordinal_position, data_type, is_nullable, column_default,"
        " collation_name FROM information_schema.columns WHERE table_schema = 'public'",
        "SELECT tablename, indexdef FROM pg_indexes WHERE schemaname = 'public'",
    ],
}


def describe(db, engine):
    with db.read() as tx:
        rows = [tuple(row) for query in DESCRIPTIONS[engine] for row in tx.rows(text(query))]
    return {row for row in rows if row[0] != "alembic_version"}


@pytest.mark.from_nothing
def test_the_migrations_give_exactly_the_declared_schema(books, engine, postgres, tmp_path):
    url = f"sqlite:///{tmp_path}/declared" if engine == "sqlite" else postgres.new_database()
    with closing(Database(url, tmp_path)) as declared:
        with declared.write() as tx:
            schema.metadata.create_all(tx.connection)

        assert describe(books.db, engine) == describe(declared, engine) != set()


def test_rows_are_built_in_the_order_of_their_columns():
    assert schema.facts.columns.keys()[-7:] == list(Usage._fields[:-1])
    assert schema.ledger.columns.keys() == ["entry_no", "org_no", *Entry._fields[2:]]


def test_a_database_newer_than_the_code_is_refused(books):
    books.sql("UPDATE alembic_version SET version_num = '9999'")

    with pytest.raises(Conflict, match="upgrade Meterbook"):
        migrate(books.db)


@pytest.mark.from_nothing
def test_the_zone_and_the_currency_are_kept_from_the_first_start(open_with):
    open_with(timezone="Asia/Kolkata", currency="inr")

    assert open_with(timezone=None).diagnostics()["meta"]["timezone"] == "Asia/Kolkata"
    with pytest.raises(Conflict, match="meterbook rebuild --timezone UTC"):
        open_with(timezone="UTC")
    with pytest.raises(Conflict, match="INR"):
        open_with(timezone=None, currency="USD")


def test_write_transactions_do_not_nest(books):
    with books.db.write(), pytest.raises(RuntimeError, match="nest"), books.db.write():
        pass


def test_a_read_is_one_snapshot_and_a_commit_is_synced(books, engine):
    count = text("SELECT count(*) FROM prices")
    setting = "PRAGMA synchronous" if engine == "sqlite" else "SHOW synchronous_commit"

    with books.db.read() as tx:
        before = tx.value(count)
        books.price(model="new")
        assert tx.value(count) == before
        assert tx.value(text(setting)) in (2, "on")
