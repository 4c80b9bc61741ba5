"""An execution as it is stored: a row of `usage_fact_dwd`, its labels and its attributes."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, and_, case, select

from meterbook.core.digests import digest64
from meterbook.core.dimensions import DIMENSIONS, Dimensions
from meterbook.core.events.event import SOURCES
from meterbook.core.events.usage import Usage
from meterbook.core.execution import Execution, Verdict, labels_of
from meterbook.core.units import Units, read_units
from meterbook.storage.hints import unindexed
from meterbook.storage.labels import with_tags
from meterbook.storage.numbering import Numbering
from meterbook.storage.schema import attribute_sets, facts, label_sets, tag_sets
from meterbook.storage.transaction import Row

# `unindexed` and the outer joins keep the facts as the outer loop.
HAS_LABELS = label_sets.c.label_no == unindexed(facts.c.label_no)
EXECUTIONS = (
    with_tags(facts, facts)
    .outerjoin(label_sets, HAS_LABELS)
    .outerjoin(attribute_sets, attribute_sets.c.attribute_no == unindexed(facts.c.attribute_no))
)
EVENT_TIME = facts.c.request_ms + facts.c.event_offset_ms
NET_MICROS = case(
    (
        and_(facts.c.exclusion == "", facts.c.settled_micros > facts.c.refunded_micros),
        facts.c.settled_micros - facts.c.refunded_micros,
    ),
    else_=0,
)

_USAGE_AT = len(DIMENSIONS)
_VERDICT_AT = _USAGE_AT + len(Usage._fields)
_UNITS_AT = _USAGE_AT + Usage._fields.index("units")
_OWN_AT = _VERDICT_AT + len(Verdict._fields)
_NAMES = (*DIMENSIONS, *Usage._fields, *Verdict._fields, *Execution.__struct_fields__[3:])
_COLUMNS: dict[str, ColumnElement[Any]] = {
    **{column.name: column for column in (*label_sets.c, *attribute_sets.c, *tag_sets.c, *facts.c)},
    "units": facts.c.units_json,
    "event_time": EVENT_TIME.label("event_time"),
    "occurred_ms": (facts.c.request_ms + facts.c.occurred_offset_ms).label("occurred_ms"),
}
SELECT_EXECUTIONS = select(*(_COLUMNS[name] for name in _NAMES)).select_from(EXECUTIONS)

KEYS_PER_RESPONSE = 16
KEYS_PER_REQUEST_ID = 2**24
_RANKS = {source: rank for rank, source in enumerate(SOURCES, 1)}
_encode = msgspec.json.Encoder().encode


def from_row(row: Sequence[Any]) -> Execution:
    """From a row of `SELECT_EXECUTIONS`."""
    return Execution(
        Dimensions._make(row[:_USAGE_AT]),
        Usage._make(
            (
                *row[_USAGE_AT:_UNITS_AT],
                _units_in(row[_UNITS_AT]),
                *row[_UNITS_AT + 1 : _VERDICT_AT],
            )
        ),
        Verdict._make(row[_VERDICT_AT:_OWN_AT]),
        *row[_OWN_AT:],
    )


# A page asks for each key twice: to find other witnesses, and to store it.
@lru_cache(maxsize=4_096)
def response_key(org_id: str, response_id: str, source: str = "") -> int:
    """The keys of one response lie together. With no source, this is just below them all."""
    return digest64((org_id, response_id)) & -KEYS_PER_RESPONSE | _RANKS.get(source, 0)


def request_key(org_id: str, request_id: str, *sender: str) -> int:
    """The keys of one id lie together, and the reported account and the key tell them apart.

    With no sender, this is the first of them. No request can be joined under that one.
    """
    first = digest64((org_id, request_id)) & -KEYS_PER_REQUEST_ID
    return first + _sender_no(sender) if sender else first


@lru_cache(maxsize=20_000)
def _sender_no(sender: tuple[str, ...]) -> int:
    return 1 + digest64(sender) % (KEYS_PER_REQUEST_ID - 1)


def _units_in(as_json: str) -> Units:
    return (read_units(msgspec.json.decode(as_json)) or ()) if as_json else ()


def to_rows(executions: Sequence[Execution], numbering: Numbering) -> list[Row]:
    """Rows of `usage_fact_dwd`."""
    attribute_nos = numbering.attributes.numbers
    return [
        (
            e.fact_id,
            org_no,
            label_no,
            attribute_nos[attributes_of(e)],
            e.event_id,
            e.request_id,
            e.revision,
            e.request_no,
            e.request_ms,
            e.request_digest,
            e.event_time - e.request_ms,
            e.occurred_ms - e.request_ms,
            e.exclusion,
            e.review,
            e.claim_json,
            e.error_code,
            e.ttft_ms,
            e.latency_ms,
            e.settled_micros,
            e.refunded_micros,
            e.change_no,
            e.last_seq,
            *e.usage[:7],
            _encode(dict(e.usage.units)).decode() if e.usage.units else "",
            e.usage.summed_calls,
            e.usage.prompt_tokens_each,
            tag_no,
            e.response_id,
            response_key(e.org_id, e.response_id, e.dimensions.source) if e.response_id else 0,
            e.kinds_json,
        )
        for e in executions
        for org_no, label_no, tag_no in [numbering.numbers[labels_of(e)]]
    ]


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
    )
