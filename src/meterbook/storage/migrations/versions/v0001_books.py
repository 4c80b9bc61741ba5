"""The first schema."""

from typing import Any

from alembic import op
from sqlalchemy import Column, PrimaryKeyConstraint, text
from sqlalchemy.types import TypeEngine

from meterbook.db.types import FLAG, INT, TEXT

revision = "0001"
down_revision = None

_REQUESTS = (
    "requests success failed canceled rejected measured partial unmeasured inconsistent unpriced"
)
_USER_REQUESTS = "user_requests user_success user_failed user_canceled user_rejected user_pending"
_USAGE = (
    "executions input_tokens cache_read_tokens cache_write_tokens output_tokens reasoning_tokens "
    "charge_micros late_settlement_micros correction_micros refund_micros late_settlements "
    "corrections refunds"
)
_SAMPLES = "samples ttft_ms latency_ms"


def upgrade() -> None:
    _table(
        "installation",
        "id",
        _of(INT, "id"),
        _of(TEXT, "books_id currency timezone unknown_keys catalogue_multiplier segment_folder"),
        _of(TEXT, "catalogue_exchange_rate", null=True),
        _of(INT, "probes"),
        _of(INT, "demo_began_ms", null=True),
    )
    _table(
        "tokens",
        "token_id",
        _of(TEXT, "token_id token_sha256 role org_id account_id key label"),
        _of(INT, "created_ms"),
        _of(INT, "revoked_ms", null=True),
    )
    _index("tokens_by_digest", "tokens", "token_sha256", unique=True)
    _table(
        "sessions",
        "secret_sha256",
        _of(TEXT, "secret_sha256 kind grant_json"),
        _of(INT, "expires_ms"),
    )
    _table(
        "usage_event_keys",
        "org_id event_id revision",
        _of(TEXT, "org_id event_id"),
        _of(INT, "revision ods_id fingerprint"),
    )
    _table(
        "usage_event_ods",
        "ods_id",
        _of(INT, "ods_id", serial=True),
        _of(TEXT, "org_id event_id"),
        _of(INT, "revision event_time collector_time raw_size"),
        _of(TEXT, "dwd_status"),
        _of(INT, "dwd_retry_count dwd_next_retry_at"),
        _of(TEXT, "dwd_last_error_code dwd_last_error_msg raw_event_json"),
    )
    _index(
        "ods_unprojected",
        "usage_event_ods",
        "dwd_status ods_id org_id",
        where="dwd_status <> 'projected'",
    )
    _table(
        "usage_event_conflicts",
        "ods_id fingerprint",
        _of(INT, "ods_id fingerprint"),
        _of(TEXT, "org_id event_id"),
        _of(INT, "revision first_seen_ms"),
        _of(TEXT, "raw_event_json"),
        _of(INT, "copies"),
    )
    _table(
        "senders",
        "source_id org_id",
        _of(TEXT, "source_id org_id"),
        _of(INT, "last_seen_ms"),
        _of(TEXT, "state_json"),
    )
    _table(
        "managed_key_control_events",
        "control_no",
        _of(INT, "control_no", serial=True),
        _of(TEXT, "org_id event_id virtual_key_id change_type"),
        _of(INT, "effective_from"),
        _of(INT, "effective_to", null=True),
        _of(
            TEXT,
            "account_id seat_id binding_id credential_id provider_id virtual_key_revision "
            "raw_event_json",
        ),
    )
    _index("control_events_by_id", "managed_key_control_events", "org_id event_id", unique=True)
    _index("control_events_by_key", "managed_key_control_events", "org_id virtual_key_id")
    _table(
        "prices",
        "price_no",
        _of(INT, "price_no"),
        _of(TEXT, "model provider tier"),
        _of(INT, "effective_from created_ms"),
        _of(TEXT, "price_json"),
    )
    _index("prices_by_model", "prices", "model")
    _table("rate_cards", "card_id", _of(INT, "card_id"), _of(TEXT, "card_json"))
    _table(
        "label_sets",
        "label_no",
        _of(INT, "label_no"),
        _of(
            TEXT,
            "digest org_id account seat key model alias project plan provider upstream protocol "
            "tier endpoint outcome billing_scope user_usage_scope error_class http_status",
        ),
    )
    _index("label_sets_by_digest", "label_sets", "digest", unique=True)
    _table(
        "rulings",
        "ruling_no",
        _of(INT, "ruling_no"),
        _of(TEXT, "digest reported_account"),
        _of(FLAG, "generate had_usage sampled"),
        _of(TEXT, "priced_by"),
        _of(INT, "card_id"),
        _of(
            TEXT,
            "quality anomaly_type anomaly_reason completion_source quality_status control_event_id",
        ),
    )
    _index("rulings_by_digest", "rulings", "digest", unique=True)
    _table(
        "usage_fact_dwd",
        "fact_id",
        _of(INT, "fact_id org_no label_no ruling_no"),
        _of(TEXT, "event_id request_id"),
        _of(INT, "revision request_no request_ms request_digest"),
        _of(INT, "event_offset_ms occurred_offset_ms"),
        _of(TEXT, "exclusion review claim_json error_code"),
        _of(INT, "ttft_ms latency_ms settled_micros refunded_micros change_no last_seq"),
        _of(
            INT,
            "input_tokens cache_read_tokens cache_write_tokens output_tokens reasoning_tokens "
            "cache_write_1h_tokens web_searches",
        ),
    )
    _index("facts_by_request", "usage_fact_dwd", "org_no request_ms request_no")
    _index(
        "facts_by_request_id",
        "usage_fact_dwd",
        "request_digest request_no",
        where="request_digest <> 0",
    )
    _index(
        "facts_notable",
        "usage_fact_dwd",
        "org_no review exclusion fact_id",
        where="(exclusion <> '' OR review <> '')",
    )
    _table(
        "ledger_entries",
        "entry_no",
        _of(INT, "entry_no org_no"),
        _of(TEXT, "kind account_id"),
        _of(INT, "fact_id spend_delta_micros balance_delta_micros occurred_ms booked_ms"),
        _of(TEXT, "given_id reason"),
    )
    _index("ledger_by_booked", "ledger_entries", "org_no booked_ms")
    _index("ledger_by_fact", "ledger_entries", "fact_id")
    _index(
        "ledger_by_given_id",
        "ledger_entries",
        "org_no given_id",
        unique=True,
        where="given_id <> ''",
    )
    _index("ledger_by_occurred", "ledger_entries", "org_no occurred_ms")
    _table(
        "balances", "org_id account_id", _of(TEXT, "org_id account_id"), _of(INT, "balance_micros")
    )
    _table(
        "log_head", "id", _of(INT, "id event_seq entry_no request_no booked_ms turn measures_used")
    )
    _table(
        "projection_events",
        "event_seq line_no",
        _of(INT, "event_seq line_no format_version"),
        _of(TEXT, "cause"),
        _of(INT, "fact_id change_no revision supersedes_seq sample_rank"),
        _of(INT, "occurred_ms booked_ms org_no label_no"),
        _of(INT, f"{_REQUESTS} {_USER_REQUESTS} {_USAGE} {_SAMPLES}"),
    )
    _index("log_by_occurred", "projection_events", "org_no occurred_ms")
    _table("orgs", "org_no", _of(INT, "org_no"), _of(TEXT, "org_id"))
    _index("orgs_by_id", "orgs", "org_id", unique=True)
    _table("dimension_values", "org_id dimension value", _of(TEXT, "org_id dimension value"))
    _table(
        "usage_dwd_projector_tasks",
        "task_name",
        _of(TEXT, "task_name"),
        _of(INT, "last_scanned_ods_id"),
        _of(INT, "last_scanned_at last_success_at last_error_at", null=True),
        _of(TEXT, "last_error_message", null=True),
        _of(
            INT, "projected_total retry_total dead_letter_total scan_total scan_microseconds_total"
        ),
    )
    _table(
        "rollup_checkpoints",
        "name",
        _of(TEXT, "name"),
        _of(INT, "seq version generation"),
        _of(INT, "last_success_ms last_error_ms", null=True),
        _of(TEXT, "last_error", null=True),
        _of(INT, "shadow_generation shadow_seen_ms"),
    )
    _rollup("money_overview", _of(INT, f"{_REQUESTS} {_USER_REQUESTS} {_USAGE}"))
    _rollup("request_health", _of(INT, f"{_REQUESTS} executions"))
    _rollup("usage_activity", _of(INT, f"{_REQUESTS} {_USER_REQUESTS} {_USAGE}"))
    _rollup("identity_stats", _of(INT, f"{_REQUESTS} {_USAGE} {_SAMPLES} last_used_ms"))
    _rollup("latency_stats", _of(TEXT, "sketch_json"))
    _table(
        "log_segments",
        "first_seq",
        _of(INT, "first_seq last_seq"),
        _of(TEXT, "file_name sha256 state"),
        _of(INT, "size_bytes min_occurred_ms max_occurred_ms min_booked_ms max_booked_ms"),
    )
    _table(
        "raw_archives",
        "file_name",
        _of(TEXT, "file_name sha256"),
        _of(INT, "size_bytes first_ods_id last_ods_id events"),
    )
    _table(
        "directory",
        "change_no",
        _of(INT, "change_no", serial=True),
        _of(TEXT, "org_id kind id name team"),
        _of(FLAG, "deleted"),
        _of(INT, "changed_ms"),
    )
    _index("directory_by_id", "directory", "org_id kind id")
    _table(
        "quota_snapshots",
        "org_id upstream observed_ms",
        _of(TEXT, "org_id upstream"),
        _of(INT, "observed_ms"),
        _of(TEXT, "state_json"),
    )
    _table(
        "quota_latest",
        "org_id upstream",
        _of(TEXT, "org_id upstream"),
        _of(INT, "observed_ms"),
        _of(TEXT, "state_json"),
    )
    _make_ledger_immutable()


def _make_ledger_immutable() -> None:
    refusal = "'the ledger is immutable'"
    if op.get_bind().dialect.name == "sqlite":
        for action in ("update", "delete"):
            op.execute(
                f"CREATE TRIGGER ledger_refuses_{action} BEFORE {action} ON ledger_entries "
                f"BEGIN SELECT RAISE(ABORT, {refusal}); END"
            )
    else:
        op.execute(
            "CREATE FUNCTION ledger_refuses() RETURNS trigger LANGUAGE plpgsql "
            f"AS $$ BEGIN RAISE EXCEPTION {refusal}; END $$"
        )
        op.execute(
            "CREATE TRIGGER ledger_refuses_changes BEFORE UPDATE OR DELETE OR TRUNCATE "
            "ON ledger_entries FOR EACH STATEMENT EXECUTE FUNCTION ledger_refuses()"
        )


def _of(
    kind: TypeEngine[Any], names: str, null: bool = False, serial: bool = False
) -> list[Column[Any]]:
    return [Column(name, kind, nullable=null, autoincrement=serial) for name in names.split()]


def _table(name: str, key: str, *groups: list[Column[Any]]) -> None:
    columns = [column for group in groups for column in group]
    op.create_table(
        name,
        *columns,
        PrimaryKeyConstraint(*key.split(), name=f"{name}_pkey"),
        sqlite_strict=True,
        sqlite_with_rowid=" " not in key,
        sqlite_autoincrement=any(column.autoincrement for column in columns),
    )


def _rollup(name: str, figures: list[Column[Any]]) -> None:
    _table(
        name,
        "generation org_id cut grain bucket_ms values_digest",
        _of(INT, "generation"),
        _of(TEXT, "org_id"),
        _of(INT, "cut grain bucket_ms values_digest"),
        _of(TEXT, "value_0 value_1 value_2 value_3 value_4"),
        figures,
    )


def _index(name: str, table: str, columns: str, unique: bool = False, where: str = "") -> None:
    only = text(where) if where else None
    op.create_index(
        name, table, columns.split(), unique=unique, sqlite_where=only, postgresql_where=only
    )
