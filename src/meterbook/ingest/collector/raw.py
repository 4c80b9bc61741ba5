"""Reads raw events back, as they were received."""

from collections.abc import Collection

from sqlalchemy import select

from meterbook.core.execution import Execution
from meterbook.ingest.collector.stored_form import spell_out
from meterbook.storage.raw_events import stored_events
from meterbook.storage.schema import event_keys
from meterbook.storage.transaction import Transaction


def raw_events(tx: Transaction, ods_ids: Collection[int]) -> dict[int, str]:
    return {ods_id: spell_out(stored) for ods_id, stored in stored_events(tx, ods_ids).items()}


def raw_events_of(tx: Transaction, executions: Collection[Execution]) -> dict[int, str]:
    """By `fact_id`, the revision that each execution stands at."""
    if not executions:
        return {}
    by_key = {(e.org_id, e.event_id, e.revision): e.fact_id for e in executions}
    current = select(event_keys).where(tx.among(list(event_keys.primary_key.columns), by_key))
    fact_ids = {row.ods_id: by_key[row[:3]] for row in tx.rows(current)}
    return {fact_ids[ods_id]: raw for ods_id, raw in raw_events(tx, fact_ids).items()}
