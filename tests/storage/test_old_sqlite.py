import sqlite3

import pytest


@pytest.mark.parametrize("engine", ["sqlite"])
def test_a_sqlite_that_is_too_old_is_named(cli, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 37, 2))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.37.2")

    ran = cli("tokens", "create", "--role", "viewer")

    assert ran.code != 0
    assert "has SQLite 3.37.2, and 3.38 or later is needed" in ran.err
