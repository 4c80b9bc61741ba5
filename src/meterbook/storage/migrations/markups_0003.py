"""The part of migration 0003 that keeps a cost beside each amount."""

from meterbook.storage.migrations.versions.v0002_books import _add_columns, _of, _table
from meterbook.storage.types import INT, TEXT


def add_markups() -> None:
    """`ops/upgrading/costs.py` fills the attribute, and gives each set its new digest."""
    _table("markups", "org_id markup_id", _of(TEXT, "org_id markup_id markup_json"))
    _table("bequests", "fact_id", _of(INT, "fact_id heir_high heir_low"))
    _add_columns("attribute_sets", TEXT, "markup")
    for rollup in ("money_overview", "usage_activity", "identity_stats"):
        _add_columns(rollup, INT, "markup_micros")
