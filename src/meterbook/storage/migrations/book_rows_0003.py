"""The part of migration 0003 that makes the one table of rows, and its three views.

The three tables that it replaces are renamed. `ops/upgrading/rows.py` empties and drops them.
"""

from alembic import op
from sqlalchemy import text

from meterbook.storage.migrations.versions.v0002_books import _add_columns, _of, _table
from meterbook.storage.types import BYTES, INT, TEXT

_REPLACED = {
    "usage_fact_dwd": "old_facts",
    "ledger_entries": "old_entries",
    "projection_events": "old_lines",
}

_NUMBERS = """event_seq line_no org_no label_no tag_no booked_ms fact_id request_ms measures weight
    amount_micros markup_micros input_tokens cache_read_tokens cache_write_tokens output_tokens
    reasoning_tokens input_micros cache_read_micros cache_write_micros output_micros saved_micros
    ttft_ms latency_ms sample_rank cause entry_no kind is_current request_no attribute_no revision
    event_offset_ms occurred_offset_ms refunded_micros cache_write_1h_tokens web_searches
    summed_calls prompt_tokens_each"""
_TEXTS = """exclusion review event_id request_id response_id error_code claim_json units_json
    kinds_json given_id reason"""
# The first is cleared by a later state. The others are, or name, text that an erasure may remove.
_MUTABLE = """is_current tag_no attribute_no event_id request_id response_id error_code claim_json
    given_id reason"""
_INDEXES = {
    "rows_by_execution": ("fact_id", ""),
    "rows_by_time": ("org_no request_ms request_no", ""),
    "rows_by_labels": ("label_no request_ms", ""),
    "rows_by_tags": ("tag_no", "tag_no <> 0"),
    "rows_without_amount": ("org_no request_ms request_no", "amount_micros = 0"),
    "rows_notable": (
        "org_no review exclusion fact_id",
        "is_current = 1 AND (exclusion <> '' OR review <> '')",
    ),
    "rows_by_given_id": ("org_no given_id", "given_id <> ''"),
}
_BITS = """requests success measured user_requests user_success executions samples charge_micros
    usage failed user_failed unmeasured canceled user_canceled user_pending partial unpriced
    approximate rejected user_rejected inconsistent late_settlement_micros late_settlements
    correction_micros corrections refund_micros refunds unit_micros"""
_USAGE = """markup_micros input_tokens cache_read_tokens cache_write_tokens output_tokens
    reasoning_tokens input_micros cache_read_micros cache_write_micros output_micros saved_micros"""
_LABELS = """org_id account seat key model alias project plan provider upstream protocol tier
    endpoint outcome source client unit billing_scope user_usage_scope error_class http_status"""


def add_book_rows() -> None:
    is_new = op.get_bind().scalar(text("SELECT count(*) FROM log_head")) == 0
    for name, new_name in _REPLACED.items():
        op.execute(f"DROP TABLE {name}" if is_new else f"ALTER TABLE {name} RENAME TO {new_name}")
    for name in ("fact_days", "page_claims"):
        op.drop_table(name)
    _table("book_rows", "event_seq line_no", _of(INT, _NUMBERS), _of(TEXT, _TEXTS))
    for name, (columns, condition) in _INDEXES.items():
        where, unique = text(condition) if condition else None, name == "rows_by_given_id"
        op.create_index(
            name,
            "book_rows",
            columns.split(),
            unique=unique,
            sqlite_where=where,
            postgresql_where=where,
        )
    spans = "org_no booked_ms first_entry_no last_entry_no first_seq last_seq"
    _table("bookings", "org_no booked_ms first_entry_no", _of(INT, spans))
    op.create_index("bookings_by_entry", "bookings", ["org_no", "last_entry_no"])
    heads = (_of(INT, "run_no"), _of(TEXT, "source"), _of(INT, "size first_ms last_ms digest"))
    _table("id_runs", "run_no", *heads, _of(BYTES, "id_keys fact_ids"))
    _add_columns("log_head", INT, "erasures")
    # The archived lines go back into the database, and all segments are sealed anew.
    if not is_new:
        op.execute("CREATE TABLE old_segments AS SELECT * FROM log_segments")
    op.execute("DELETE FROM log_segments")
    op.execute("ALTER TABLE log_segments DROP COLUMN state")
    _make_rows_immutable()
    for name, definition in _views().items():
        op.execute(f"CREATE VIEW {name} AS {definition}")


def _make_rows_immutable() -> None:
    fixed = [name for name in f"{_NUMBERS} {_TEXTS}".split() if name not in _MUTABLE.split()]
    updating = f"UPDATE OF {', '.join(fixed)}"
    if op.get_bind().dialect.name == "sqlite":
        for name, action in (("update", updating), ("delete", "DELETE")):
            op.execute(
                f"CREATE TRIGGER rows_refuse_{name} BEFORE {action} ON book_rows "
                "BEGIN SELECT RAISE(ABORT, 'the ledger is immutable'); END"
            )
    else:
        op.execute(
            f"CREATE TRIGGER rows_refuse_changes BEFORE {updating} OR DELETE OR TRUNCATE "
            "ON book_rows FOR EACH STATEMENT EXECUTE FUNCTION ledger_refuses()"
        )


def _views() -> dict[str, str]:
    def named(column: str, names: str) -> str:
        cases = " ".join(f"WHEN {n} THEN '{name}'" for n, name in enumerate(names.split()))
        return f"CASE r.{column} {cases} END AS {column}"

    def of(table: str, names: str) -> str:
        return ", ".join(f"{table}.{name}" for name in names.split())

    bits = {name: f"(r.measures >> {n} & 1)" for n, name in enumerate(_BITS.split())}
    measures = [
        *(
            f"r.{'amount_micros' if name.endswith('_micros') else 'weight'} * {bit} AS {name}"
            for name, bit in bits.items()
            if name != "usage"
        ),
        *(f"r.{name} * {bits['usage']} AS {name}" for name in _USAGE.split()),
        *(f"r.{name} * {bits['samples']} AS {name}" for name in ("ttft_ms", "latency_ms")),
    ]
    causes = "new revision refund pricing review set_back upgrade witness undo posting"
    kinds = "charge late_settlement correction refund topup adjustment"
    labels = f"{of('r', 'org_no label_no tag_no')}, {of('l', _LABELS)}, t.session, t.tags"
    labelled = "FROM book_rows r LEFT JOIN label_sets l ON l.label_no = r.label_no"
    tagged = f"{labelled} LEFT JOIN tag_sets t ON t.tag_no = r.tag_no"
    own = """fact_id event_id request_id response_id revision request_no request_ms exclusion review
        error_code ttft_ms latency_ms refunded_micros input_tokens cache_read_tokens
        cache_write_tokens output_tokens reasoning_tokens cache_write_1h_tokens web_searches
        units_json summed_calls"""
    attributes = """attribute_no reported_account priced_by card_id quality doubt anomaly_type
        anomaly_reason completion_source quality_status control_event_id import_id markup"""
    return {
        "usage_fact_dwd": f"""SELECT {of("r", own)}, r.amount_micros AS settled_micros,
            r.amount_micros - r.markup_micros AS cost_micros,
            r.request_ms + r.event_offset_ms AS event_ms, {labels}, {of("a", attributes)}
            {tagged} LEFT JOIN attribute_sets a ON a.attribute_no = r.attribute_no
            WHERE r.is_current = 1""",
        "ledger_entries": f"""SELECT r.entry_no, r.org_no, l.org_id, {named("kind", kinds)},
            l.account AS account_id, r.fact_id,
            CASE r.fact_id WHEN 0 THEN 0 ELSE r.amount_micros END AS spend_delta_micros,
            CASE r.fact_id WHEN 0 THEN 0 ELSE r.amount_micros - r.markup_micros END AS cost_micros,
            -r.amount_micros AS balance_delta_micros, r.request_ms AS occurred_ms, r.booked_ms,
            r.given_id, r.reason {labelled} WHERE r.entry_no <> 0""",
        "projection_events": f"""SELECT r.event_seq, r.line_no, {named("cause", causes)}, r.fact_id,
            r.revision, coalesce((SELECT max(p.event_seq) FROM book_rows p
                WHERE p.fact_id = r.fact_id AND p.event_seq < r.event_seq), 0) AS supersedes_seq,
            r.request_ms AS occurred_ms, r.booked_ms, {labels}, {", ".join(measures)}
            {tagged} WHERE r.measures <> 0""",
    }
