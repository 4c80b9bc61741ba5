"""Reads raw events back, as they were received."""

from collections.abc import Collection

import msgspec
from msgspec import Raw, Struct

from meterbook.core.events.decoding import decode_checked
from meterbook.core.events.event import UsageEvent
from meterbook.core.execution import Execution
from meterbook.core.provider_ids import sees_provider_ids, without_ids
from meterbook.core.scope import Scope
from meterbook.storage.event_keys import keys_of
from meterbook.storage.raw_events import stored_events
from meterbook.storage.transaction import Transaction

_WITHOUT_IDS = {*UsageEvent.__struct_fields__} - {"response_id", "error_message"}


class _Path(Struct):
    request_path: str | None = None


def on_one_line(json: str) -> str:
    return msgspec.json.encode(msgspec.json.decode(json, type=dict[str, Raw])).decode()


def raw_events(tx: Transaction, ods_ids: Collection[int]) -> dict[int, str]:
    return {ods_id: on_one_line(stored) for ods_id, stored in stored_events(tx, ods_ids).items()}


def raw_events_of(tx: Transaction, executions: Collection[Execution]) -> dict[int, str]:
    """By `fact_id`, the JSON of the revision that each execution stands at."""
    return {fact_id: on_one_line(stored) for fact_id, stored in _stored_of(tx, executions).items()}


def events_of(tx: Transaction, executions: Collection[Execution]) -> dict[int, UsageEvent]:
    """The same as `raw_events_of`, decoded."""
    return {key: decode_checked(stored) for key, stored in _stored_of(tx, executions).items()}


def shown_to(scope: Scope, json: str, without: Collection[str] = ()) -> Raw:
    """A raw event for a reader. A provider's id can be in a message, or in any unknown field."""
    if sees_provider_ids(scope):
        return Raw(json)
    fields: dict[str, object] = {
        name: value
        for name, value in msgspec.json.decode(json, type=dict[str, Raw]).items()
        if name in _WITHOUT_IDS and name not in without
    }
    if path := msgspec.json.decode(json, type=_Path).request_path:
        fields["request_path"] = without_ids(path)
    return Raw(msgspec.json.encode(fields))


def _stored_of(tx: Transaction, executions: Collection[Execution]) -> dict[int, str]:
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
    fact_ids |= {e.fact_id: e.fact_id for e in executions if e.set_aside == "undone"}
    return {fact_ids[ods_id]: raw for ods_id, raw in stored_events(tx, fact_ids).items()}
