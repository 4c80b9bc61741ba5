"""Reads an execution from its current row, with its labels and its attributes."""

from collections.abc import Sequence
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, FromClause, and_, case, literal_column, select

from meterbook.core.dimensions import DIMENSIONS, Dimensions
from meterbook.core.events.usage import Usage
from meterbook.core.execution import Execution, Verdict
from meterbook.core.units import Units, read_units
from meterbook.storage.hints import unindexed
from meterbook.storage.labels import with_tags
from meterbook.storage.schema import attribute_sets, book_rows, label_sets, tag_sets
from meterbook.storage.transaction import Row, Transaction

_row = book_rows.c


def is_current(rows: FromClause) -> ColumnElement[bool]:
    return unindexed(rows.c.is_current) > literal_column("0")


IS_CURRENT = is_current(book_rows)
# `unindexed` and the outer joins keep the rows as the outer loop.
HAS_LABELS = label_sets.c.label_no == unindexed(_row.label_no)
EXECUTIONS = (
    with_tags(book_rows, book_rows)
    .outerjoin(label_sets, HAS_LABELS)
    .outerjoin(attribute_sets, attribute_sets.c.attribute_no == unindexed(_row.attribute_no))
)
EVENT_TIME = _row.request_ms + _row.event_offset_ms
PROMPT_TOKENS = _row.input_tokens + _row.cache_read_tokens + _row.cache_write_tokens
NET_MICROS = case(
    (
        and_(_row.exclusion == "", _row.amount_micros > _row.refunded_micros),
        _row.amount_micros - _row.refunded_micros,
    ),
    else_=0,
)

_USAGE_AT = len(DIMENSIONS)
_VERDICT_AT = _USAGE_AT + len(Usage._fields)
_UNITS_AT = _USAGE_AT + Usage._fields.index("units")
_OWN_AT = _VERDICT_AT + len(Verdict._fields)
_NAMES = (*DIMENSIONS, *Usage._fields, *Verdict._fields, *Execution.__struct_fields__[3:])
_COLUMNS: dict[str, ColumnElement[Any]] = {
    **{column.name: column for column in (*label_sets.c, *attribute_sets.c, *tag_sets.c, *_row)},
    "units": _row.units_json,
    "settled_micros": _row.amount_micros,
    "event_time": EVENT_TIME.label("event_time"),
    "occurred_ms": (_row.request_ms + _row.occurred_offset_ms).label("occurred_ms"),
}
SELECT_EXECUTIONS = (
    select(*(_COLUMNS[name] for name in _NAMES)).select_from(EXECUTIONS).where(IS_CURRENT)
)


def from_row(row: Sequence[Any]) -> Execution:
    """From a row of `SELECT_EXECUTIONS`."""
    return Execution(
        Dimensions._make(row[:_USAGE_AT]),
        Usage._make(
            (
                *row[_USAGE_AT:_UNITS_AT],
                units_in(row[_UNITS_AT]),
                *row[_UNITS_AT + 1 : _VERDICT_AT],
            )
        ),
        Verdict._make(row[_VERDICT_AT:_OWN_AT]),
        *row[_OWN_AT:],
    )


def units_in(as_json: str) -> Units:
    return (read_units(msgspec.json.decode(as_json)) or ()) if as_json else ()


def has_markups(tx: Transaction) -> bool:
    """Whether any call was ever marked up. Until then, pages and tables show one figure."""
    return tx.row(select(attribute_sets).where(attribute_sets.c.markup != "").limit(1)) is not None


def attributes_of(e: Execution) -> Row:
    verdict = e.verdict
    return (
        e.reported_account,
        e.generate,
        e.had_usage,
        e.sampled,
        e.priced_by,
        e.card_id,
        e.usage.quality,
        verdict.anomaly_type,
        verdict.anomaly_reason,
        verdict.completion_source,
        verdict.quality_status,
        verdict.control_event_id,
        e.exchange_rate,
        e.price_context,
        e.doubt,
        e.borrowed,
        e.set_aside,
        e.import_id,
        e.markup,
    )
