import ast
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import msgspec
import pytest
from sqlalchemy import text

import meterbook
from meterbook.core.errors import Conflict
from meterbook.storage.database import database_of
from meterbook.storage.migrate import migrate
from tests.storage.structure import declared_structure, structure_of


@pytest.mark.from_nothing
def test_the_migrations_give_the_declared_schema(books):
    assert structure_of(books.db) == declared_structure(books.db)


@pytest.mark.parametrize(
    ("change", "noticed"),
    [
        ("ALTER TABLE tokens ADD COLUMN extra TEXT", ("tokens", "column", "extra")),
        ("ALTER TABLE tokens RENAME COLUMN label TO title", ("tokens", "column", "label")),
        ("CREATE INDEX extra ON tokens (role) WHERE role <> ''", ("tokens", "index", "extra")),
        (
            "DROP INDEX attribute_sets_by_digest",
            ("attribute_sets", "index", "attribute_sets_by_digest"),
        ),
    ],
)
def test_a_difference_in_the_schema_is_noticed(books, change, noticed):
    before = structure_of(books.db)
    books.sql(change)

    assert noticed in {name for name, _ in before.items() ^ structure_of(books.db).items()}


def test_an_upgrade_mends_caps_and_finds_who_made_each_token_and_key(settings):
    stored = [
        """INSERT INTO budgets VALUES ('o', 'a', '{"limit_micros": -1}'), ('o', 'b', 'torn'),
            ('o', 'c', '{"limit_micros": 9999999999000000}')""",
        "INSERT INTO directory VALUES (1, 'o', 'account', 'ana', '', '', false, 0)",
    ]
    for n, actor in enumerate(("ana", "t0 (laptop)", "the command line")):
        stored += [
            f"INSERT INTO tokens VALUES ('t{n}', '{n}', 'admin', 'o', '', '', '', 0, NULL, '')",
            f"INSERT INTO audit_trail VALUES ({n}, 'o', '{actor}', 'token.create', 't{n}', '', 0)",
        ]
    # Each key's maker, account and end, and then whether it is self-made and what it shares.
    keys = {
        "capped": ("the command line", "bo", 0, (0, "")),
        "newer": ("t0 (laptop)", "bo", 0, (0, "")),
        "by token": ("user (phone)", "bo", 0, (1, "capped")),
        "by link": ("a link for the role user", "bo", 0, (1, "capped")),
        "by sso": ("bo", "bo", 0, (1, "capped")),
        "revoked": ("bo", "bo", 5, (1, "")),
        "assigned to cy": ("bo", "bo", 0, (0, "")),
        "of cy": ("cy", "cy", 0, (1, "assigned to cy")),
        "given none": ("di", "di", 0, (1, "")),
        "of an admin": ("ana", "ana", 0, (0, "")),
    }
    for n, (key, (actor, account, ended, _)) in enumerate(keys.items(), 3):
        stored += [
            f"""INSERT INTO issued_keys VALUES
                ('{key}', 'o', '{n}', '{account}', '', '', {n}, 0, {ended})""",
            f"INSERT INTO audit_trail VALUES ({n}, 'o', '{actor}', 'key.create', '{key}', '', 0)",
        ]
    stored += [
        "INSERT INTO tokens VALUES ('user', 'u', 'user', 'o', 'bo', '', '', 0, NULL, '')",
        """INSERT INTO budgets VALUES ('o', 'cap-capped', '{"where": {"key": ["capped"]}}')""",
        """INSERT INTO managed_key_control_events VALUES (1, 'o', 'e',
            'assigned to cy', 'key_assigned', 9, NULL, 'cy', '', '', '', '', '', '')""",
    ]
    settings.folder.mkdir()
    with closing(database_of(settings)) as db:
        with patch("meterbook.storage.migrate.SCHEMA_VERSIONS", ("0001", "0002")):
            migrate(db)
        with db.write() as tx:
            for statement in stored:
                tx.execute(text(statement))

        migrate(db)

        with db.read() as tx:
            low, torn, high, cap = tx.values(
                text("SELECT budget_json FROM budgets ORDER BY budget_id")
            )
            shares = tx.rows(text("SELECT key_id, is_self_made, given_id FROM issued_keys"))
            makers = tx.values(text("SELECT made_by FROM tokens ORDER BY token_id"))
    assert [msgspec.json.decode(each)["limit_micros"] for each in (low, high)] == [0, 10**15]
    assert (torn, makers) == ("torn", ["ana", "ana", "", ""])
    assert {row[0]: row[1:] for row in shares} == {key: each[3] for key, each in keys.items()}
    assert msgspec.json.decode(cap)["where"]["key"] == ["capped", "by token", "by link", "by sso"]


def test_a_database_newer_than_the_code_is_refused(books):
    books.sql("UPDATE alembic_version SET version_num = '9999'")

    with pytest.raises(Conflict, match=r"have schema 9999, .* upgrade Meterbook"):
        migrate(books.db)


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


def test_the_tables_that_hold_a_call_are_known_only_to_storage_and_to_upkeep():
    """Any other table belongs to the one feature that uses it."""
    tables = """book_rows label_sets tag_sets attribute_sets orgs balances bookings id_runs log_head
        event_keys raw_batches raw_archives failures segments installation"""
    upkeep = ("verify", "upgrading", "erasing", "backups", "archive")
    for path in (root := Path(meterbook.__file__).parent).rglob("*.py"):
        if {"storage", *upkeep}.isdisjoint(path.relative_to(root).parts):
            tree = ast.parse(path.read_text())
            imports = (node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom))
            names = {(n.module, alias.name) for n in imports for alias in n.names}
            closed = {("meterbook.storage.schema", table) for table in tables.split()}
            assert names.isdisjoint({*closed, ("meterbook.storage", "schema")}), path
