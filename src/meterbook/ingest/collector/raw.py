"""Reads raw events back, as they were received."""

from collections.abc import Collection
from decimal import Decimal

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace
from sqlalchemy import select

from meterbook.core.events.decoding import decode_checked
from meterbook.core.events.event import UsageEvent
from meterbook.core.execution import Execution
from meterbook.core.provider_ids import sees_provider_ids, without_ids
from meterbook.core.scope import Scope
from meterbook.storage.event_keys import keys_of
from meterbook.storage.raw_events import stored_events
from meterbook.storage.schema import reported_amounts
from meterbook.storage.transaction import Transaction

_WITHOUT_IDS = {*UsageEvent.__struct_fields__} - {"response_id", "error_message"}


class _Path(Struct):
    request_path: str | None = None


def on_one_line(json: str) -> str:
    return msgspec.json.encode(msgspec.json.decode(json, type=dict[str, Raw])).decode()


def raw_events(tx: Transaction, ods_ids: Collection[int]) -> dict[int, str]:
    return {ods_id: on_one_line(stored) for ods_id, stored in stored_events(tx, ods_ids).items()}


def raw_events_of(tx: Transaction, executions: Collection[Execution]) -> dict[int, str]:
    """By `fact_id`, the JSON of the revision that each execution stands at, if it is kept."""
    return {fact_id: on_one_line(stored) for fact_id, stored in _stored_of(tx, executions).items()}


def events_of(tx: Transaction, executions: Collection[Execution]) -> dict[int, UsageEvent]:
    """The same, decoded. Of one that was deleted, only an amount in another currency is left."""
    fact_ids = ods_ids_of(tx, executions)
    found = {fact_ids[n]: decode_checked(json) for n, json in stored_events(tx, fact_ids).items()}
    blank = UsageEvent(event_id="", org_id="", event_time=0, request_status="")
    left = select(reported_amounts).where(tx.one_of(reported_amounts.c.ods_id, fact_ids))
    for ods_id, amount, currency in tx.rows(left):
        found[fact_ids[ods_id]] = replace(blank, billable_amount=Decimal(amount), currency=currency)
    return found


def shown_to(scope: Scope, json: str | None, without: Collection[str] = ()) -> Raw:
    """A raw event for a reader. A provider's id can be in a message, or in any unknown field."""
    if json is None or sees_provider_ids(scope):
        return Raw(json or "null")
    fields: dict[str, object] = {
        name: value
        for name, value in msgspec.json.decode(json, type=dict[str, Raw]).items()
        if name in _WITHOUT_IDS and name not in without
    }
    if path := msgspec.json.decode(json, type=_Path).request_path:
        fields["request_path"] = without_ids(path)
    return Raw(msgspec.json.encode(fields))


def _stored_of(tx: Transaction, executions: Collection[Execution]) -> dict[int, str]:
    fact_ids = ods_ids_of(tx, executions)
    return {fact_ids[ods_id]: raw for ods_id, raw in stored_events(tx, fact_ids).items()}


def ods_ids_of(tx: Transaction, executions: Collection[Execution]) -> dict[int, int]:
    """The `ods_id` of the revision that each execution stands at, and the execution's own id."""
    if not executions:
        return {}
    standing = [e for e in executions if e.set_aside != "undone"]
    keys = keys_of(tx, {(e.org_id, e.event_id) for e in standing})
    fact_ids = {
        key.ods_id: e.fact_id
        for e in standing
        for key in keys.get((e.org_id, e.event_id), ())
        if key.revision == e.revision
    }
    # The keys of an undone execution may now be another's, so only its first event can be found.
    return fact_ids | {e.fact_id: e.fact_id for e in executions if e.set_aside == "undone"}
