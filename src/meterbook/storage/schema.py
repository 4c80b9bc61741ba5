"""The current schema. A test shows that the migrations give exactly this.

Times are UTC milliseconds. Rows are written in bulk as tuples, in the order of these columns.
"""

from typing import Any

from sqlalchemy import Column, Index, MetaData, PrimaryKeyConstraint, Table, text
from sqlalchemy.event import listen
from sqlalchemy.schema import SchemaItem
from sqlalchemy.types import TypeEngine

from meterbook.core.dimensions import LABELS, TAG_LABELS
from meterbook.core.measures import (
    ACTIVITY_MEASURES,
    HEALTH_MEASURES,
    IDENTITY_MEASURES,
    MEASURES,
    SUMMED_MEASURES,
)
from meterbook.storage.hints import IS_REVISION, NO_AMOUNT, NOTABLE
from meterbook.storage.row import BookRow
from meterbook.storage.types import BYTES, FLAG, INT, TEXT

metadata = MetaData()

ROLLUP_VALUES_MAX = 5


def _of(kind: TypeEngine[Any], *names: str, null: bool = False) -> list[Column[Any]]:
    return [Column(name, kind, nullable=null, autoincrement=False) for name in names]


def _added(kind: TypeEngine[Any], *names: str) -> list[Column[Any]]:
    """Columns that a migration added to a table which could already have rows."""
    default = "" if kind is TEXT else "0"
    return [
        Column(name, kind, nullable=False, server_default=default, autoincrement=False)
        for name in names
    ]


def _table(name: str, key: list[str], *items: SchemaItem) -> Table:
    return Table(
        name,
        metadata,
        *items,
        PrimaryKeyConstraint(*key, name=f"{name}_pkey"),
        sqlite_strict=True,
        # A table without row ids is stored once, in the order of its key.
        sqlite_with_rowid=len(key) == 1,
        sqlite_autoincrement=any(isinstance(i, Column) and i.autoincrement for i in items),
    )


def _interned(name: str, number: str, *columns: Column[Any]) -> Table:
    by_digest = Index(f"{name}_by_digest", "digest", unique=True)
    return _table(name, [number], *_of(INT, number), *_of(TEXT, "digest"), *columns, by_digest)


def _partial(name: str, *columns: str, where: str, unique: bool = False) -> Index:
    def add_condition(*_: object, **__: object) -> None:
        """Not sooner, or every command on SQLite would load PostgreSQL's dialect."""
        index.dialect_options["postgresql"]["where"] = text(where)

    index = Index(name, *columns, unique=unique, sqlite_where=text(where))
    listen(metadata, "before_create", add_condition)
    return index


def _rollup(name: str, *figures: Column[Any]) -> Table:
    return _table(
        name,
        ["generation", "org_id", "grouping_no", "grain", "bucket_ms", "values_digest"],
        *_of(INT, "generation"),
        *_of(TEXT, "org_id"),
        *_of(INT, "grouping_no", "grain", "bucket_ms"),
        # The values themselves can be too long for a PostgreSQL index.
        *_of(INT, "values_digest"),
        *_of(TEXT, *(f"value_{n}" for n in range(ROLLUP_VALUES_MAX))),
        *figures,
    )


def _quotas(name: str, key: list[str]) -> Table:
    columns = (*_of(TEXT, "org_id", "upstream"), *_of(INT, "observed_ms"), *_of(TEXT, "state_json"))
    return _table(name, key, *columns)


installation = _table(
    "installation",
    ["id"],
    *_of(INT, "id"),
    *_of(TEXT, "books_id", "currency", "timezone", "unknown_keys", "catalogue_multiplier"),
    *_of(TEXT, "segment_folder"),
    *_of(TEXT, "catalogue_exchange_rate", null=True),
    # Raised by a health check, to learn whether a write can be committed.
    *_of(INT, "probes"),
    # Set only in books of sample data.
    *_of(INT, "demo_began_ms", null=True),
    *_added(TEXT, "provider_multipliers_json", "catalogue_sha256"),
    # Raised whenever a key or a budget changes.
    *_added(INT, "policy_no"),
    # How many raw events have been deleted, by an erasure or for their age.
    *_added(INT, "deleted_events"),
)

tokens = _table(
    "tokens",
    ["token_id"],
    *_of(TEXT, "token_id", "token_sha256", "role", "org_id", "account_id", "key", "label"),
    *_of(INT, "created_ms"),
    *_of(INT, "revoked_ms", null=True),
    *_added(TEXT, "team"),
    # `account_id` is its person, and `made_by` the person who made it. Each has an org of their
    # own here, because a service token is of no org and can make tokens for any.
    *_added(TEXT, "account_org", "made_by_org", "made_by"),
    Index("tokens_by_digest", "token_sha256", unique=True),
)

sessions = _table(
    "sessions",
    ["secret_sha256"],
    *_of(TEXT, "secret_sha256", "kind", "grant_json"),
    *_of(INT, "expires_ms"),
)

# Keys are kept for ever. A raw event leaves the database when it is archived, but its key stays.
event_keys = _table(
    "raw_event_keys",
    ["digest_high", "digest_low", "revision"],
    *_of(INT, "digest_high", "digest_low", "revision", "ods_id", "fingerprint"),
    # Whether the fingerprint leaves out the event's units, and how many calls it sums.
    *_of(FLAG, "ignores_extras"),
    _partial("keys_of_revisions", "digest_high", where=IS_REVISION.text),
)

# The raw events whose keys an undo has freed, so that the same events can be stored again.
bequests = _table("bequests", ["fact_id"], *_of(INT, "fact_id", "heir_high", "heir_low"))
undone_events = _table("undone_events", ["ods_id"], *_of(INT, "ods_id"))

imports = _table(
    "imports",
    ["import_no"],
    Column("import_no", INT, nullable=False, autoincrement=True),
    *_of(TEXT, "org_id", "import_id", "state", "summary_json"),
    *_of(INT, "began_ms", "added", "repeated"),
    Index("imports_by_id", "import_id", "org_id", unique=True),
)

# Which imports hold each raw event. One that no row names is there for good.
import_rows = _table(
    "import_rows",
    ["import_no", "ods_id"],
    *_of(INT, "import_no", "ods_id"),
    Index("import_rows_by_event", "ods_id"),
)

# The JSON of events that arrived together, compressed together. No two batches' ids overlap.
raw_batches = _table(
    "raw_event_batches",
    ["last_ods_id"],
    Column("last_ods_id", INT, nullable=False, autoincrement=True),
    # No event in it has an `event_time` before `earliest_ms`.
    *_of(INT, "first_ods_id", "collector_time", "earliest_ms", "events"),
    *_of(BYTES, "content"),
)

# Each row is a run of events that wait for their first try.
queue = _table(
    "raw_event_queue",
    ["last_ods_id"],
    *_of(INT, "last_ods_id", "first_ods_id"),
    *_of(TEXT, "org_id"),
    *_of(INT, "collector_time", "size_bytes"),
)

failures = _table(
    "raw_event_failures",
    ["ods_id"],
    *_of(INT, "ods_id"),
    *_of(TEXT, "org_id"),
    *_of(INT, "collector_time", "size_bytes"),
    *_of(TEXT, "event_id"),
    *_of(INT, "revision", "event_time"),
    *_of(TEXT, "status"),
    *_of(INT, "failures", "retry_ms"),
    *_of(TEXT, "error_code", "error_message"),
    Index("failures_by_status", "status", "ods_id", "org_id"),
)

conflicts = _table(
    "usage_event_conflicts",
    ["ods_id", "fingerprint"],
    *_of(INT, "ods_id", "fingerprint"),
    *_of(TEXT, "org_id", "event_id"),
    *_of(INT, "revision", "first_seen_ms"),
    *_of(TEXT, "raw_event_json"),
    *_of(INT, "copies"),
)

senders = _table(
    "senders",
    ["source_id", "org_id"],
    *_of(TEXT, "source_id", "org_id"),
    *_of(INT, "last_seen_ms"),
    *_of(TEXT, "state_json"),
)

# The digest of the token that each key of a proxy's file was last used with.
key_digests = _table(
    "key_digests",
    ["org_id", "key"],
    *_of(TEXT, "org_id", "key", "digest"),
    *_of(INT, "since_ms"),
    *_of(FLAG, "is_trusted"),
    Index("key_digests_by_digest", "digest"),
)

control_events = _table(
    "managed_key_control_events",
    ["control_no"],
    Column("control_no", INT, nullable=False, autoincrement=True),
    *_of(TEXT, "org_id", "event_id", "virtual_key_id", "change_type"),
    *_of(INT, "effective_from"),
    *_of(INT, "effective_to", null=True),
    *_of(TEXT, "account_id", "seat_id", "binding_id", "credential_id", "provider_id"),
    *_of(TEXT, "virtual_key_revision", "raw_event_json"),
    Index("control_events_by_id", "org_id", "event_id", unique=True),
    Index("control_events_by_key", "org_id", "virtual_key_id"),
    Index("control_events_by_start", "effective_from"),
    Index("control_events_by_end", "effective_to"),
)

prices = _table(
    "prices",
    ["price_no"],
    *_of(INT, "price_no"),
    *_of(TEXT, "model", "provider", "tier"),
    *_of(INT, "effective_from", "created_ms"),
    *_of(TEXT, "price_json"),
    Index("prices_by_model", "model"),
)

markups = _table(
    "markups", ["org_id", "markup_id"], *_of(TEXT, "org_id", "markup_id", "markup_json")
)

# Every price catalogue that was ever stored. Only the one in use keeps its content.
catalogues = _table(
    "catalogues", ["sha256"], *_of(TEXT, "sha256", "content"), *_of(INT, "stored_ms", "checked_ms")
)

# What senders sent that the books did not take, counted by name.
unread = _table(
    "unread_inputs",
    ["org_id", "kind", "name"],
    *_of(TEXT, "org_id", "kind", "name"),
    *_of(INT, "count", "last_seen_ms"),
)

rate_cards = _table("rate_cards", ["card_id"], *_of(INT, "card_id"), *_of(TEXT, "card_json"))

orgs = _table(
    "orgs",
    ["org_no"],
    *_of(INT, "org_no"),
    *_of(TEXT, "org_id"),
    Index("orgs_by_id", "org_id", unique=True),
)

# Executions and lines of the log repeat few combinations of text, so each is stored once.
label_sets = _interned("label_sets", "label_no", *_of(TEXT, "org_id", *LABELS))

# Number 0 is the row with no session and no tags.
tag_sets = _interned("tag_sets", "tag_no", *_of(TEXT, *TAG_LABELS))
Index("tag_sets_by_session", tag_sets.c.session)

attribute_sets = _interned(
    "attribute_sets",
    "attribute_no",
    *_of(TEXT, "reported_account"),
    *_of(FLAG, "generate", "had_usage", "sampled"),
    *_of(TEXT, "priced_by"),
    *_of(INT, "card_id"),
    *_of(TEXT, "quality", "anomaly_type", "anomaly_reason"),
    *_of(TEXT, "completion_source", "quality_status", "control_event_id"),
    *_added(TEXT, "exchange_rate", "price_context", "doubt", "borrowed", "set_aside", "import_id"),
    *_added(TEXT, "markup"),
)

# See `row.py`. The views `usage_fact_dwd`, `ledger_entries` and `projection_events` spell it out.
book_rows = _table(
    "book_rows",
    ["event_seq", "line_no"],
    *(
        column
        for name, kind in BookRow.__annotations__.items()
        for column in _of(INT if kind is int else TEXT, name)
    ),
    Index("rows_by_execution", "fact_id"),
    Index("rows_by_time", "org_no", "request_ms", "request_no"),
    Index("rows_by_labels", "label_no", "request_ms"),
    _partial("rows_by_tags", "tag_no", where="tag_no <> 0"),
    _partial("rows_without_amount", "org_no", "request_ms", "request_no", where=NO_AMOUNT.text),
    _partial("rows_notable", "org_no", "review", "exclusion", "fact_id", where=NOTABLE.text),
    _partial("rows_by_given_id", "org_no", "given_id", where="given_id <> ''", unique=True),
)

# Where the entries are that were booked together. It spares each of them two indexes.
bookings = _table(
    "bookings",
    ["org_no", "booked_ms", "first_entry_no"],
    *_of(INT, "org_no", "booked_ms", "first_entry_no", "last_entry_no", "first_seq", "last_seq"),
    Index("bookings_by_entry", "org_no", "last_entry_no"),
)

# See `id_runs.py`. The times are the first and the last of the run's calls.
id_runs = _table(
    "id_runs",
    ["run_no"],
    *_of(INT, "run_no"),
    *_of(TEXT, "source"),
    *_of(INT, "size", "first_ms", "last_ms", "digest"),
    *_of(BYTES, "id_keys", "fact_ids"),
)

balances = _table(
    "balances",
    ["org_id", "account_id"],
    *_of(TEXT, "org_id", "account_id"),
    *_of(INT, "balance_micros"),
)

log_head = _table(
    "log_head",
    ["id"],
    *_of(INT, "id", "event_seq", "entry_no", "request_no", "booked_ms"),
    *_of(INT, "lock_count"),
    *_added(INT, "ahead_ms"),
    *_added(TEXT, "used_measures"),
    *_added(INT, "erasures"),
)

# A line of the log as a segment and ClickHouse have it: numbers, and then its labels spelled out.
LINE_NUMBERS = (
    *("event_seq", "line_no", "fact_id", "sample_rank", "occurred_ms", "booked_ms"),
    *("org_no", "label_no", "tag_no", *MEASURES),
)
LINE_TEXTS = ("org_id", *LABELS, *TAG_LABELS)

dimension_values = _table(
    "dimension_values", ["org_id", "dimension", "value"], *_of(TEXT, "org_id", "dimension", "value")
)

projector_tasks = _table(
    "usage_dwd_projector_tasks",
    ["task_name"],
    *_of(TEXT, "task_name"),
    *_of(INT, "last_scanned_ods_id"),
    *_of(INT, "last_scanned_at", "last_success_at", "last_error_at", null=True),
    *_of(TEXT, "last_error_message", null=True),
    *_of(INT, "projected_total", "retry_total", "dead_letter_total"),
    *_of(INT, "scan_total", "scan_microseconds_total"),
    *_added(INT, "lock_microseconds_total"),
)

checkpoints = _table(
    "rollup_checkpoints",
    ["name"],
    *_of(TEXT, "name"),
    *_of(INT, "seq", "version", "generation"),
    *_of(INT, "last_success_ms", "last_error_ms", null=True),
    *_of(TEXT, "last_error", null=True),
    # The generation that the last rebuild filled, and when that rebuild last showed life.
    *_of(INT, "shadow_generation", "shadow_seen_ms"),
    # Before this time, the rollup has only days.
    *_added(INT, "hours_from_ms"),
)

money_overview = _rollup("money_overview", *_of(INT, *SUMMED_MEASURES))
request_health = _rollup("request_health", *_of(INT, *HEALTH_MEASURES))
activity = _rollup("usage_activity", *_of(INT, *ACTIVITY_MEASURES))
identity = _rollup("identity_stats", *_of(INT, *IDENTITY_MEASURES))
latency = _rollup("latency_stats", *_of(TEXT, "sketch_json"))

# Copies of parts of the log, as Parquet files.
segments = _table(
    "log_segments",
    ["first_seq"],
    *_of(INT, "first_seq", "last_seq"),
    *_of(TEXT, "file_name", "sha256"),
    *_of(INT, "size_bytes", "min_occurred_ms", "max_occurred_ms", "min_booked_ms", "max_booked_ms"),
)

# Each attempt to copy some of the log to ClickHouse. Its lines there carry its number, and count
# only once it is `done`. The sums are of all the loads that are done, up to this one.
clickhouse_loads = _table(
    "clickhouse_loads",
    ["load_no"],
    Column("load_no", INT, nullable=False, autoincrement=True),
    *_of(TEXT, "table_name", "state", "lines_json", "problem"),
    *_of(INT, "last_seq", "moved_micros", "at_ms"),
    Index("loads_by_state", "state", "load_no"),
)

raw_archives = _table(
    "raw_archives",
    ["file_name"],
    *_of(TEXT, "file_name", "sha256"),
    *_of(INT, "size_bytes", "first_ods_id", "last_ods_id"),
    # How many of its events have left the database.
    *_of(INT, "events"),
    # The upgrade has yet to write it again, and until then it cannot be read.
    *_added(INT, "is_unconverted"),
    # No event in it is from before this time.
    *_added(INT, "earliest_ms"),
)

# What a deleted raw event reported in another currency. A repricing may yet convert it.
reported_amounts = _table(
    "reported_amounts", ["ods_id"], *_of(INT, "ods_id"), *_of(TEXT, "amount", "currency")
)

# The accounts that have been erased, and those of their keys whose ids were names.
erasures = _table(
    "erasures",
    ["digest"],
    *_of(TEXT, "digest", "org_id", "anonymous_id"),
    # Whether text in `book_rows` was changed. On PostgreSQL, that table is then written anew too.
    *_of(FLAG, "changed_rows"),
    Index("erasures_by_org", "org_id"),
)

# Where backups were made, so that an erasure can name those that still hold the person.
backups = _table("backups", ["place"], *_of(TEXT, "place"))

directory = _table(
    "directory",
    ["change_no"],
    Column("change_no", INT, nullable=False, autoincrement=True),
    *_of(TEXT, "org_id", "kind", "id", "name", "team"),
    *_of(FLAG, "deleted"),
    *_of(INT, "changed_ms"),
    Index("directory_by_id", "org_id", "kind", "id"),
)

# A closing closes `month` and all before it. The books only grow, so the three last numbers that
# it records fix those months' statements for ever.
closings = _table(
    "closings",
    ["org_id", "month"],
    *_of(TEXT, "org_id", "month", "timezone"),
    *_of(INT, "end_ms", "closed_ms", "event_seq", "entry_no", "directory_no"),
    # All the org's spend on the statements up to this one. `verify` checks it.
    *_of(INT, "spend_micros"),
    # Its statements were given out with each balance opening under the team that it moved to.
    *_added(INT, "hides_moves"),
)

# `closed_month` is empty, except in the copy that each closing keeps.
fixed_costs = _table(
    "fixed_costs",
    ["org_id", "closed_month", "cost_id"],
    *_of(TEXT, "org_id", "closed_month", "cost_id", "cost_json"),
)

# A provider's bill, by UTC day and by whatever it calls a model. It is in no total.
bill_lines = _table(
    "bill_lines",
    ["org_id", "provider", "name", "day_ms", "label"],
    *_of(TEXT, "org_id", "provider", "name"),
    *_of(INT, "day_ms"),
    *_of(TEXT, "label"),
    *_of(INT, "amount_micros", "rounding_micros"),
)

quota_history = _quotas("quota_snapshots", ["org_id", "upstream", "observed_ms"])
latest_quotas = _quotas("quota_latest", ["org_id", "upstream"])

# `account_id` is whom a key was first issued to. `books/owners/keys.py` says whose it is now.
issued_keys = _table(
    "issued_keys",
    ["key_id"],
    *_of(TEXT, "key_id", "org_id", "token_sha256", "account_id", "name", "terms_json"),
    *_of(INT, "created_ms"),
    # These two are 0 for never.
    *_of(INT, "expires_ms", "revoked_ms"),
    # The token before the last rotation, if that had an overlap.
    *_added(TEXT, "old_token_sha256"),
    *_added(INT, "old_token_ends_ms"),
    # A key that its owner made shares the cap and the terms of the one that an admin gave them.
    *_added(INT, "is_self_made"),
    *_added(TEXT, "given_id"),
    Index("issued_keys_by_digest", "token_sha256"),
    Index("issued_keys_by_overlap", "old_token_ends_ms"),
    Index("issued_keys_by_given", "given_id"),
)

budgets = _table(
    "budgets", ["org_id", "budget_id"], *_of(TEXT, "org_id", "budget_id", "budget_json")
)

# The number of the last event that has been projected, of each stream of a proxy.
proxy_streams = _table(
    "proxy_streams",
    ["org_id", "source_id"],
    *_of(TEXT, "org_id", "source_id"),
    *_of(INT, "projected_seq"),
)

# What each proxy may be using of an org's budgets.
proxy_holdings = _table(
    "proxy_holdings", ["org_id", "proxy_id"], *_of(TEXT, "org_id", "proxy_id", "holding_json")
)

# The most that an execution can have cost, while its cost is not known. It is in no total.
holds = _table(
    "holds",
    ["fact_id"],
    *_of(INT, "fact_id", "request_ms", "micros", "released_ms"),
    Index("holds_by_time", "request_ms"),
)

# Who made each file, batch or other object at a provider. Its name is a digest of its id.
provider_objects = _table(
    "provider_objects",
    ["org_id", "name"],
    *_of(TEXT, "org_id", "name", "object_json"),
    *_of(FLAG, "is_unfinished"),
    *_of(INT, "forget_ms"),
    Index("objects_by_age", "is_unfinished", "forget_ms"),
)

# OpenTelemetry's spans, for the calls beneath them. A `span` is its trace's id and its own.
recent_spans = _table(
    "recent_spans",
    ["org_id", "span"],
    *_of(TEXT, "org_id", "span", "span_json"),
    *_of(INT, "forget_ms"),
    Index("recent_spans_by_age", "forget_ms"),
)

# For a span, the spans of the calls beneath it that came before it.
awaited_spans = _table(
    "awaited_spans",
    ["org_id", "span", "call_span"],
    *_of(TEXT, "org_id", "span", "call_span"),
    *_of(INT, "forget_ms"),
    Index("awaited_spans_by_age", "forget_ms"),
)

channels = _table(
    "channels", ["org_id", "channel_id"], *_of(TEXT, "org_id", "channel_id", "channel_json")
)

alerts = _table(
    "alerts",
    ["alert_no"],
    Column("alert_no", INT, nullable=False, autoincrement=True),
    *_of(TEXT, "org_id", "alert_id", "type", "data_json"),
    *_of(INT, "created_ms"),
    Index("alerts_by_id", "alert_id", unique=True),
    Index("alerts_by_org", "org_id", "alert_no"),
)

deliveries = _table(
    "deliveries",
    ["alert_no", "channel_id"],
    *_of(INT, "alert_no"),
    *_of(TEXT, "channel_id", "org_id", "state", "problem"),
    *_of(INT, "tries", "tried_ms", "next_ms"),
    Index("deliveries_by_state", "state", "next_ms"),
    Index("deliveries_by_channel", "org_id", "channel_id", "tried_ms"),
)

# Its org is empty for a change to the whole installation.
audit = _table(
    "audit_trail",
    ["audit_no"],
    Column("audit_no", INT, nullable=False, autoincrement=True),
    *_of(TEXT, "org_id", "actor", "action", "subject", "details_json"),
    *_of(INT, "at_ms"),
    Index("audit_by_org", "org_id", "audit_no"),
)
