"""Everything that the second version of the format adds to the first."""

from typing import Any

from alembic import op
from sqlalchemy import (
    Column,
    MetaData,
    PrimaryKeyConstraint,
    Table,
    bindparam,
    func,
    select,
    text,
    type_coerce,
)
from sqlalchemy.types import TypeEngine

from meterbook.storage.interning import digest_of
from meterbook.storage.types import BYTES, FLAG, INT, TEXT
from meterbook.storage.upgrade_progress import report_step

revision = "0002"
down_revision = "0001"

_ROLLUPS = ("money_overview", "request_health", "usage_activity", "identity_stats", "latency_stats")
_LAST_ODS_ID = "SELECT coalesce(max(ods_id), 0) FROM usage_event_keys"


def upgrade() -> None:
    _use_the_glossarys_words()
    _add_columns("attribute_sets", TEXT, "exchange_rate price_context doubt")
    _add_columns("attribute_sets", TEXT, "borrowed set_aside import_id")
    _digest_again("attribute_sets", "attribute_no")
    _add_witnesses()
    _add_imports()
    _add_the_months_end()
    _add_keys_and_budgets()
    _add_alerts()
    _add_larger_installations()
    _add_indexes()
    _add_columns("usage_event_ods", INT, "batch_no")
    _table("raw_batches", "batch_no", _of(INT, "batch_no last_ods_id"), _of(BYTES, "content"))
    _add_columns("log_head", INT, "ahead_ms")
    _add_columns("usage_fact_dwd", TEXT, "units_json kinds_json")
    for table in ("projection_events", "money_overview", "usage_activity", "identity_stats"):
        _add_columns(table, INT, "approximate")
    for table in ("projection_events", "money_overview"):
        _add_columns(table, INT, "input_micros cache_read_micros cache_write_micros output_micros")
        _add_columns(table, INT, "unit_micros saved_micros")
    _add_columns("installation", TEXT, "provider_multipliers_json catalogue_sha256")
    _add_columns("installation", INT, "released_ods_id")
    op.execute(f"UPDATE installation SET released_ods_id = ({_LAST_ODS_ID})")
    _table("catalogues", "sha256", _of(TEXT, "sha256 content"), _of(INT, "stored_ms checked_ms"))
    _table(
        "unread_inputs",
        "org_id kind name",
        _of(TEXT, "org_id kind name"),
        _of(INT, "count last_seen_ms"),
    )
    _table(
        "key_digests",
        "org_id key",
        _of(TEXT, "org_id key digest"),
        _of(INT, "since_ms"),
        _of(FLAG, "is_trusted"),
    )
    op.create_index("key_digests_by_digest", "key_digests", ["digest"])


def _add_keys_and_budgets() -> None:
    _add_columns("installation", INT, "policy_no")
    _add_columns("tokens", TEXT, "team")
    texts = _of(TEXT, "key_id org_id token_sha256 account_id name terms_json")
    _table("issued_keys", "key_id", texts, _of(INT, "created_ms expires_ms revoked_ms"))
    op.create_index("issued_keys_by_digest", "issued_keys", ["token_sha256"])
    _table("budgets", "org_id budget_id", _of(TEXT, "org_id budget_id budget_json"))
    _table(
        "proxy_streams",
        "org_id source_id",
        _of(TEXT, "org_id source_id"),
        _of(INT, "projected_seq"),
    )
    _table("proxy_holdings", "org_id proxy_id", _of(TEXT, "org_id proxy_id holding_json"))
    texts = _of(TEXT, "org_id actor action subject details_json")
    _table("audit_trail", "audit_no", _serial("audit_no"), texts, _of(INT, "at_ms"))
    op.create_index("audit_by_org", "audit_trail", ["org_id", "audit_no"])


def _add_larger_installations() -> None:
    texts, numbers = (
        _of(TEXT, "table_name state lines_json problem"),
        _of(INT, "last_seq moved_micros at_ms"),
    )
    _table("clickhouse_loads", "load_no", _serial("load_no"), texts, numbers)
    op.create_index("loads_by_state", "clickhouse_loads", ["state", "load_no"])
    texts, numbers = _of(TEXT, "ods_ids keys touched head"), _of(INT, "token needs_no")
    _table("page_claims", "claim_no", _serial("claim_no"), numbers, texts, _of(FLAG, "is_done"))
    _add_columns("usage_dwd_projector_tasks", INT, "lock_microseconds_total")


def _add_alerts() -> None:
    _table("channels", "org_id channel_id", _of(TEXT, "org_id channel_id channel_json"))
    texts = _of(TEXT, "org_id alert_id type data_json")
    _table("alerts", "alert_no", _serial("alert_no"), texts, _of(INT, "created_ms"))
    op.create_index("alerts_by_id", "alerts", ["alert_id"], unique=True)
    op.create_index("alerts_by_org", "alerts", ["org_id", "alert_no"])
    texts = _of(TEXT, "channel_id org_id state problem")
    _table("deliveries", "alert_no channel_id", _of(INT, "alert_no tries tried_ms next_ms"), texts)
    op.create_index("deliveries_by_state", "deliveries", ["state", "next_ms"])
    op.create_index("deliveries_by_channel", "deliveries", ["org_id", "channel_id", "tried_ms"])


def _add_witnesses() -> None:
    _add_columns("label_sets", TEXT, "source client unit")
    _digest_again(
        "label_sets", "label_no", last="billing_scope user_usage_scope error_class http_status"
    )
    _table("tag_sets", "tag_no", _of(INT, "tag_no"), _of(TEXT, "digest session tags"))
    op.create_index("tag_sets_by_digest", "tag_sets", ["digest"], unique=True)
    op.execute(f"INSERT INTO tag_sets VALUES (0, '{digest_of(('', ''))}', '', '')")
    _add_columns("projection_events", INT, "tag_no")
    _add_columns("usage_fact_dwd", INT, "summed_calls prompt_tokens_each tag_no response_key")
    _add_columns("usage_fact_dwd", TEXT, "response_id")
    op.create_index("tag_sets_by_session", "tag_sets", ["session"])


def _add_indexes() -> None:
    facts, request_day = "usage_fact_dwd", "CAST(request_ms / 86400000 AS BIGINT)"
    event_day = "CAST((request_ms + event_offset_ms) / 86400000 AS BIGINT)"
    op.drop_index("facts_by_request_id")
    for name, table, columns, condition in (
        (
            "facts_by_request_id",
            facts,
            f"{request_day},request_digest,request_no",
            "request_digest <> 0",
        ),
        ("facts_by_response", facts, f"{event_day},response_key", "response_key <> 0"),
        ("facts_by_tags", facts, "tag_no", "tag_no <> 0"),
        ("facts_by_labels", facts, "label_no,request_ms", ""),
        ("facts_without_amount", facts, "org_no,request_ms,request_no", "settled_micros = 0"),
        ("ledger_changes", "ledger_entries", "account_id,fact_id", "kind <> 'charge'"),
    ):
        report_step(f"Making the index {name}")
        where, parts = text(condition) if condition else None, [*map(text, columns.split(","))]
        op.create_index(name, table, parts, sqlite_where=where, postgresql_where=where)
    _table("fact_days", "day_no", _of(INT, "day_no last_request_no"))
    op.execute(
        f"INSERT INTO fact_days SELECT day_no, max(request_no) FROM ("
        f"SELECT {request_day} AS day_no, max(request_no) AS request_no FROM {facts} GROUP BY 1"
        f" UNION ALL SELECT DISTINCT {event_day}, 0 FROM {facts}) AS days GROUP BY 1"
    )


def _add_imports() -> None:
    texts, counts = "org_id import_id state summary_json", "began_ms added repeated"
    _table("imports", "import_no", _serial("import_no"), _of(TEXT, texts), _of(INT, counts))
    op.create_index("imports_by_id", "imports", ["import_id", "org_id"], unique=True)
    _table("import_rows", "import_no ods_id", _of(INT, "import_no ods_id"))
    op.create_index("import_rows_by_event", "import_rows", ["ods_id"])
    _table("undone_events", "ods_id", _of(INT, "ods_id"))


def _add_the_months_end() -> None:
    numbers = _of(INT, "end_ms closed_ms event_seq entry_no directory_no spend_micros")
    _table("closings", "org_id month", _of(TEXT, "org_id month timezone"), numbers)
    amounts = _of(INT, "day_ms amount_micros rounding_micros")
    _table(
        "bill_lines",
        "org_id provider name day_ms label",
        _of(TEXT, "org_id provider name label"),
        amounts,
    )


def _use_the_glossarys_words() -> None:
    for table in _ROLLUPS:
        _rename_column(table, "cut", "grouping_no")
    _rename_column("log_head", "turn", "lock_count")
    _rename_column("usage_fact_dwd", "ruling_no", "attribute_no")
    # The table is small. It is copied because SQLite cannot rename a key or an index.
    _table(
        "attribute_sets",
        "attribute_no",
        _of(INT, "attribute_no"),
        _of(TEXT, "digest reported_account"),
        _of(FLAG, "generate had_usage sampled"),
        _of(TEXT, "priced_by"),
        _of(INT, "card_id"),
        _of(TEXT, "quality anomaly_type anomaly_reason"),
        _of(TEXT, "completion_source quality_status control_event_id"),
    )
    op.execute("INSERT INTO attribute_sets SELECT * FROM rulings")
    op.create_index("attribute_sets_by_digest", "attribute_sets", ["digest"], unique=True)
    op.drop_table("rulings")


def _rename_column(table: str, old: str, new: str) -> None:
    op.execute(f"ALTER TABLE {table} RENAME COLUMN {old} TO {new}")


def _add_columns(table: str, kind: TypeEngine[Any], names: str) -> None:
    """Rows that are already there get an empty text, or zero. No table is rewritten."""
    default = "" if kind is TEXT else "0"
    for name in names.split():
        if op.get_bind().dialect.name == "sqlite":
            report_step(f"Adding {name} to {table}")  # SQLite reads every row, to check its types
        op.add_column(table, Column(name, kind, nullable=False, server_default=default))


def _digest_again(name: str, number: str, last: str = "") -> None:
    """A row of an interned table is found by a digest of all its other columns, in their order.

    In that order, the columns named by `last` come after those that have just been added.
    """
    connection = op.get_bind()
    table = Table(name, MetaData(), autoload_with=connection)
    flags = ("generate", "had_usage", "sampled")
    in_order = sorted(list(table.c)[2:], key=lambda column: column.name in last.split())
    columns = [type_coerce(c, FLAG) if c.name in flags else c for c in in_order]
    change = table.update().where(table.c[number] == bindparam("number"))
    done, count = 0, connection.scalar(select(func.max(table.c[number])))
    while rows := connection.execute(
        select(table.c[number], *columns)
        .where(table.c[number] > done)
        .order_by(number)
        .limit(5_000)
    ).all():
        report_step(f"Converting {name}", done / count)
        connection.execute(change, [{"number": r[0], "digest": digest_of(r[1:])} for r in rows])
        done = rows[-1][0]


def _of(kind: TypeEngine[Any], names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False, autoincrement=False) for name in names.split()]


def _serial(name: str) -> list[Column[Any]]:
    return [Column(name, INT, nullable=False, autoincrement=True)]


def _table(name: str, key: str, *groups: list[Column[Any]]) -> None:
    op.create_table(
        name,
        *(column for group in groups for column in group),
        PrimaryKeyConstraint(*key.split(), name=f"{name}_pkey"),
        sqlite_strict=True,
        sqlite_with_rowid=" " not in key,
        sqlite_autoincrement=groups[0][0].autoincrement is True,
    )
