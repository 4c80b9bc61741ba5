import json
import sqlite3
from contextlib import closing
from hashlib import sha256

import pytest

from tests.ingest.sources.cpa import record
from tests.support.harness import call, pick

COLUMNS = (
    "id INTEGER PRIMARY KEY, timestamp DATETIME, request_id, api_group_key, provider, endpoint,"
    " auth_index, auth_type, model, model_alias, service_tier, failed, latency_ms, input_tokens,"
    " output_tokens, cache_read_tokens, total_tokens, source"
)
TABLES = f"""
CREATE TABLE usage_events ({COLUMNS});
CREATE TABLE usage_events_archive ({COLUMNS});
CREATE TABLE schema_migrations (version);
INSERT INTO schema_migrations VALUES ('20260601_backfill_claude_usage_tokens'),
    ('20260605_backfill_gemini_codex_token_format'), ('20260710_backfill_cache_read_tokens');
CREATE TABLE cpa_api_keys (api_key, key_alias, is_deleted);
INSERT INTO cpa_api_keys VALUES ('sk-client-secret', 'Ana', 0);
CREATE TABLE usage_identities (identity, auth_type, name, alias, provider);
INSERT INTO usage_identities VALUES ('u1', 2, 'upstream-secret', NULL, 'relay');
CREATE TABLE model_price_settings (id, model, prompt_price_per1_m, completion_price_per1_m,
    cache_read_price_per1_m, price_multiplier);
INSERT INTO model_price_settings VALUES (1, 'k', 1.1, 4.0, 0.1, 2.0), (2, 'm', 99, 99, 99, 1);
CREATE TABLE model_price_rules (model_price_setting_id, key, value, multiplier);
INSERT INTO model_price_rules VALUES (1, 'service_tier', 'priority', 2), (1, 'endpoint', 'x', 3);
"""


def keeper_file(path, *rows):
    usual = {"timestamp": "2026-03-01 18:00:00+08:00", "api_group_key": "sk-client-secret"}
    usual |= {"provider": "codex", "endpoint": "POST /v1/responses", "auth_index": "u1"}
    usual |= {"model": "m", "failed": 0, "latency_ms": 900, "source": "sk-upstream-secret"}
    usual |= {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
    with closing(sqlite3.connect(path)) as db, db:
        db.executescript(TABLES)
        for table, number, fields in rows:
            row = usual | {"id": number, "request_id": f"r{number}"} | fields
            marks = ", ".join("?" * len(row))
            db.execute(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({marks})", [*row.values()])
    return path


def test_calls_names_and_prices_come_over_once(books, cli, tmp_path):
    cached = {"model": "k", "provider": "claude", "cache_read_tokens": 60}
    path = keeper_file(
        tmp_path / "app #1.db",
        ("usage_events_archive", 1, cached),
        ("usage_events_archive", 2, {}),
        ("usage_events", 2, {}),
        ("usage_events", 3, {"request_id": "r2"}),
        ("usage_events", 4, {"model": "x", "model_alias": "k", "service_tier": "priority"}),
        ("usage_events", 5, {"api_group_key": "codex", "failed": 1, "timestamp": "2026-03-01"}),
        ("usage_events", 6, {"input_tokens": -1}),
    )

    first, again = (cli("import", path, "--format", "keeper") for _ in range(2))

    assert ("5 added" in first.out, "0 added" in again.out) == (True, True)
    assert ("row 6: input_tokens" in first.err, "rule on endpoint" in first.err) == (True, True)
    # (40 x 1.1 + 60 x 0.1 + 10 x 4) x 2; (100 x 1.1 + 10 x 4) x 2 x 2; the price set here for m.
    assert [books.amount(model=model) for model in "kxm"] == [180, 600, 900]
    books.send(call("elsewhere", org_id="acme", model="k", input_tokens=1))
    assert books.totals(org_id="acme")["unpriced"] == 1
    assert pick(books.totals(account=""), "requests failed") == (1, 1)
    names = {(entry["id"], entry["name"]) for entry in books.all("/v1/directory")}
    assert names == {(sha256(b"sk-client-secret").hexdigest(), "Ana"), ("u1", "relay")}
    assert "secret" not in str(books.stored_json())


@pytest.mark.parametrize("engine", ["sqlite"])
def test_a_call_that_was_also_fetched_live_is_billed_once(books, cli, tmp_path):
    (tmp_path / "live").write_text(json.dumps(record("r1", "10:00:00.12345678")))
    stored = {"timestamp": "2026-03-01T18:00:00.123456780+08:00"}
    path = keeper_file(tmp_path / "app.db", ("usage_events", 1, stored))

    cli("import", "live", "--format", "cpa")

    assert ("1 already there" in cli("import", path, "--format", "keeper").out) is True
    assert (books.amount(), books.diagnostics()["conflicts"]) == (300, 0)


@pytest.mark.parametrize("engine", ["sqlite"])
def test_a_file_that_would_be_misread_is_refused(cli, tmp_path):
    with closing(sqlite3.connect(keeper_file(tmp_path / "old.db"))) as db, db:
        db.execute("DELETE FROM schema_migrations WHERE version LIKE '%gemini%'")
    (tmp_path / "text").write_text("no database " * 100)

    assert "upgrade Keeper" in cli("import", "old.db", "--format", "keeper").err
    assert "cannot be read as Keeper's" in cli("import", "text", "--format", "keeper").err


@pytest.mark.parametrize("engine", ["sqlite"])
def test_an_old_row_of_claudes_has_its_cache_beside_its_input(books, cli, tmp_path):
    old = {"provider": "claude", "model": "claude-opus-4-7", "cache_read_tokens": 150_000}
    old |= {"input_tokens": 2, "output_tokens": 400, "total_tokens": 402}

    cli("import", keeper_file(tmp_path / "app.db", ("usage_events", 1, old)), "--format", "keeper")

    assert pick(books.totals(), "amount_micros measured") == (85_010, 1)
