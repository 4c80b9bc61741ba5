"""Everything that the second version of the format adds to the first."""

from typing import Any

from alembic import op
from sqlalchemy import Column, PrimaryKeyConstraint
from sqlalchemy.types import TypeEngine

from meterbook.storage.types import FLAG, INT, TEXT

revision = "0002"
down_revision = "0001"

_ROLLUPS = ("money_overview", "request_health", "usage_activity", "identity_stats", "latency_stats")


def upgrade() -> None:
    _use_the_glossarys_words()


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


def _of(kind: TypeEngine[Any], names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False, autoincrement=False) for name in names.split()]


def _table(name: str, key: str, *groups: list[Column[Any]]) -> None:
    op.create_table(
        name,
        *(column for group in groups for column in group),
        PrimaryKeyConstraint(*key.split(), name=f"{name}_pkey"),
        sqlite_strict=True,
        sqlite_with_rowid=" " not in key,
    )
