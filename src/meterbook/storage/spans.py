"""OpenTelemetry's recent spans, and the calls that wait for one. Every node reads the same."""

from collections.abc import Collection, Sequence

from sqlalchemy import delete, select

from meterbook.storage.schema import awaited_spans, recent_spans
from meterbook.storage.transaction import Row, Transaction

_span, _awaited = recent_spans.c, awaited_spans.c


def begin_batch(tx: Transaction, now_ms: int) -> None:
    """Batches take turns. Or a call and its parent could come at once, and miss each other."""
    tx.keep_writers_out([recent_spans])
    for table in (recent_spans, awaited_spans):
        tx.execute(delete(table).where(table.c.forget_ms < now_ms))


def load_spans(tx: Transaction, org_id: str, spans: Collection[str]) -> dict[str, str]:
    """The JSON of those that are remembered."""
    named = _span.org_id == org_id, tx.one_of(_span.span, spans)
    return dict(map(tuple, tx.rows(select(_span.span, _span.span_json).where(*named))))


def store_spans(tx: Transaction, recent: Sequence[Row], awaited: Sequence[Row]) -> None:
    tx.replace(recent_spans, recent)
    tx.replace(awaited_spans, awaited)


def calls_awaiting(tx: Transaction, org_id: str, spans: Collection[str]) -> list[str]:
    named = _awaited.org_id == org_id, tx.one_of(_awaited.span, spans)
    return sorted(set(tx.values(select(_awaited.call_span).where(*named))))
